"""What making inputs can know about one operator, and the table that `ops/` fills with it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxforge.operators import OperatorTable
from onnxforge.operators.table import LATEST
from onnxforge.testdata.columns import Column
from onnxforge.testdata.operand_site import OperandSite
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import RangeRule, Requests, ValueRange


@dataclass(frozen=True)
class OperandRules:
    """What an operator needs of its operands, beyond their types. Every part is optional."""

    ranges: Mapping[int, RangeRule] = field(default_factory=dict)
    """By operand, the values that it can take."""
    through: Callable[[TraceStep, ValueRange], Requests] | None = None
    """The ranges of its operands that keep a computed result within a range.

    Operands whose values it only moves need none: the registry's traits name those.
    """
    choices: Mapping[int, Callable[[OperandSite], Sequence[float]]] = field(default_factory=dict)
    """By operand, the items of a shape or of axes. Each may rely on those listed before it."""
    prepare: Callable[[TraceStep], None] | None = None
    """Chooses operands that no single input holds, before `choices`."""
    categories: Callable[[TraceStep], Sequence[int | str]] | None = None
    """The only values that its first operand may hold."""
    columns: Callable[[TraceStep, int | None], Iterable[Column]] | None = None
    """Where it copies a column of its output from."""


OPERAND_RULES: OperatorTable[OperandRules] = OperatorTable()


def define(
    names: str, *, domain: str = "", since: int = -LATEST, until: int = LATEST, **parts: Any
) -> None:
    """State the rules of one or more operators. `parts` are fields of `OperandRules`."""
    OPERAND_RULES.add(names, OperandRules(**parts), domain=domain, since=since, until=until)

"""What inference can know about one operator, and the table that `ops/` fills with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from onnxforge.inference.attribute_values import Allowed
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import Folder
from onnxforge.inference.control import ControlFlow
from onnxforge.inference.equivalents import Equivalent
from onnxforge.inference.facts import Shape, ValueFacts
from onnxforge.inference.problems import Inference, Problem
from onnxforge.inference.rows import Row
from onnxforge.operators import OperatorTable

if TYPE_CHECKING:
    from onnxforge.model import Model

Refiner = Callable[[Call, Sequence[ValueFacts]], Sequence[ValueFacts]]


@dataclass(frozen=True, slots=True)
class OperatorRules:
    """What holds of an operator beyond its schema. Every part is optional."""

    # The checks. Each trusts the ones before it, and all that follows trusts them all.

    #: Two facts of the schema that onnx's bindings do not expose.
    takes_any_attribute: bool = False
    one_or_all_outputs: bool = False
    #: What each attribute, or each of its items, may be.
    attributes: Mapping[str, Allowed] = field(default_factory=dict)
    #: What it asks of its operands.
    rows: Sequence[Row] = ()
    #: Demands that range over any number of inputs or axes. Only the first problem counts.
    check: Callable[[Call], Iterator[Problem]] | None = None

    #: What the spec does not forbid, but runtimes fail on or differ on. It makes only a warning.
    doubts: Callable[[Call], str | None] | None = None

    # The outputs. onnx infers them, unless one of these two is given.

    infer: Callable[[Call, Model | None], Inference] | None = None
    control_flow: ControlFlow | None = None

    #: For an operator of onnxruntime, a standard one that judges and gives the same shapes.
    equivalent: Callable[[Call], Equivalent] | None = None

    # What onnx leaves open, such as sizes that follow from symbols, in the order of use.

    #: All outputs, given those that onnx inferred.
    outputs: Refiner | None = None
    #: The shape of the first output.
    shape: Callable[[Call], Shape | None] | None = None
    #: The items of the first output, if it is small.
    fold: Folder | None = None
    #: When the items of the inputs bear on the result. Models often give a layer a small constant
    #: of its own at every use, and such nodes can share one cached result.
    reads_contents: Literal["always", "if all are known", "never"] = "always"
    #: The first output of a node with faulty attributes, given its first input.
    recover: Callable[[ValueFacts], ValueFacts] | None = None

    # Where onnx's inference is wrong.

    #: By input, a form of it on which onnx does not crash, exhaust memory or refuse a sound node.
    adapters: Mapping[int, Callable[[Call, ValueFacts], ValueFacts]] = field(default_factory=dict)
    #: The axes for which runtimes compute another size than onnx. They stay unknown.
    contested_axes: Callable[[Call], Iterator[int]] | None = None
    #: Whether onnx is not asked at all, and `shape` alone gives the shape.
    bypasses_onnx: Callable[[Call], bool] | None = None
    #: Whether some version of onnx forgets the default of an attribute.
    needs_defaults: bool = False
    #: Whether onnx's inference of a whole model, which nothing adapts, gets a sound node wrong.
    misjudged: Callable[[Call], bool] | None = None

    def ignores_contents(self, inputs: Sequence[ValueFacts | None]) -> bool:
        """Whether a node's result is the same whatever these inputs hold."""
        if self.reads_contents == "if all are known":
            return any(value is None or value.contents is None for value in inputs)
        return self.reads_contents == "never"


OPERATOR_RULES: OperatorTable[OperatorRules] = OperatorTable()


def define(names: str, *rows: Row, domain: str = "", **parts: Any) -> None:
    """State the rules of one or more operators. `parts` are fields of `OperatorRules`."""
    OPERATOR_RULES.add(names, OperatorRules(rows=rows, **parts), domain=domain)

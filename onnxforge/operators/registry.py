"""The traits of operators: what several packages need to know beyond the schema.

`families/` states them, once for each operator.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from onnxforge.operators.roles import NO_ROLE, Role
from onnxforge.operators.schemas import find_operator
from onnxforge.operators.table import LATEST, OperatorKey, OperatorTable

#: In every standard operator that has one of these attributes, it is the dtype of an output.
OUTPUT_DTYPE_ATTRIBUTES = frozenset(
    {"to", "dtype", "output_dtype", "output_datatype", "output_type"}
)
#: Those, and the attributes that are the dtype to compute in.
DTYPE_ATTRIBUTES = OUTPUT_DTYPE_ATTRIBUTES | {"precision", "softmax_precision", "stash_type"}


class Passes(enum.Enum):
    """How the values of an input reach the operator's outputs."""

    NO = enum.auto()  # they are consumed
    UNREAD = enum.auto()  # only the shape or the type is looked at
    IN_PLACE = enum.auto()  # each keeps its place, and may change its dtype
    IN_ORDER = enum.auto()  # they keep their flat order, under another shape
    TRANSPOSED = enum.auto()
    MOVED = enum.auto()  # they are rearranged, repeated or selected
    ALTERED = enum.auto()  # as MOVED, but some are masked, overwritten or read as other bits
    QUANTIZED = enum.auto()
    DEQUANTIZED = enum.auto()
    SHIFTED = enum.auto()  # they are added to, multiplied or unpacked, each by itself


KEEPS_ORDER = (Passes.IN_PLACE, Passes.IN_ORDER)
KEEPS_VALUES = (*KEEPS_ORDER, Passes.TRANSPOSED, Passes.MOVED)


@dataclass(frozen=True)
class OperandTraits:
    """What an operator does with one input.

    Negative axes count from the end. `zero_point` and `scale` are the positions of the inputs
    that quantize this one, and `channel_axis` is the axis along which they run as vectors.
    """

    role: Role = NO_ROLE
    passes: Passes = Passes.NO
    summed_axis: int | None = None
    transposed_by: str | None = None  # the attribute that swaps the last two axes
    zero_point: int | None = None
    scale: int | None = None
    channel_axis: int = 0
    rotated_by: str | None = None  # the attribute that first moves axis 0 to the second last place


DATA = OperandTraits(Role.OTHER)


@dataclass(frozen=True)
class Wiring:
    """How the inputs and outputs of a node line up with those of its subgraphs."""

    bodies: tuple[str, ...] = ()
    #: The inputs before this one steer the node, and those from here on are passed to a body.
    first_passed_input: int = 0
    #: How many outputs a body has before those of the node: a Loop's condition.
    extra_outputs: int = 0


@dataclass(frozen=True)
class Traits:
    """The inputs of an operator by position, and the attributes that hold learned values."""

    operands: tuple[OperandTraits, ...] = ()
    rest: OperandTraits = DATA
    attributes: Mapping[str, Role] = field(default_factory=dict)
    wiring: Wiring = Wiring()
    #: Inference reads its small operands as values whatever their dtype, as it does any shape.
    reads_values: bool = False

    def operand(self, position: int) -> OperandTraits:
        """The input at a position."""
        return self.operands[position] if position < len(self.operands) else self.rest


#: Stands for the operators that have a schema and no row, such as activations.
PLAIN = Traits()
#: Stands for the operators that nothing is known of.
CUSTOM = Traits(rest=OperandTraits(Role.CUSTOM))

TRAITS: OperatorTable[Traits] = OperatorTable()


def define(
    names: str,
    *operands: OperandTraits,
    rest: OperandTraits = DATA,
    domain: str = "",
    learned: Mapping[Role, str] | None = None,
    wiring: Wiring = PLAIN.wiring,
    reads_values: bool = False,
) -> None:
    """State the traits of operators: of each input in order, and of the `rest` of them.

    `learned` names the attributes that hold weights. Some have a twin that holds a tensor.
    """
    attributes = {
        name + suffix: role
        for role, listed in (learned or {}).items()
        for name in listed.split()
        for suffix in ("", "_as_tensor")
    }
    TRAITS.add(names, Traits(operands, rest, attributes, wiring, reads_values), domain=domain)


@lru_cache(maxsize=4096)
def traits(key: OperatorKey) -> Traits:
    """The traits of any operator."""
    return TRAITS.get(key) or (PLAIN if find_operator(key.name, key.domain, LATEST) else CUSTOM)

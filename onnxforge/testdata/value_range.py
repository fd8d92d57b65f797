"""The range of values that an operator can take for an operand."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from onnxforge.testdata.trace import TracedValue, TraceStep


@dataclass(frozen=True)
class ValueRange:
    """The values that will do. Both ends are included."""

    low: float = -math.inf
    high: float = math.inf
    full: bool = False
    """Whether to take the highest value everywhere, as for lengths and trip counts."""
    distinct: bool = False
    """Whether a repeated value makes the result depend on the order of writing."""
    last_axis: tuple[int, ...] = ()
    """For tuples of indices: the size of the axis that each item indexes."""
    rounded: bool = False
    """Whether fractions are cut off, so that small floats would all become 0."""

    def meet(self, other: "ValueRange") -> "ValueRange":
        """Return what satisfies both, or this range alone if nothing does."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:
            return self
        full, distinct = self.full or other.full, self.distinct or other.distinct
        last_axis, rounded = self.last_axis or other.last_axis, self.rounded or other.rounded
        return ValueRange(low, high, full, distinct, last_axis, rounded)

    def between(self, low: float, high: float) -> "ValueRange":
        """Return the range of an operand that is turned into these values by arithmetic."""
        return replace(self, low=low, high=high, last_axis=())


POSITIVE = ValueRange(low=0.1)
SMALL = ValueRange(1, 3)
ZERO = ValueRange(0, 0)

RangeRule = ValueRange | Callable[[TraceStep], ValueRange]
Requests = Iterator[tuple[TracedValue, ValueRange]]


def below(size: int | None) -> ValueRange:
    """The indices of an axis of this size."""
    return ValueRange(0, max((size or 1) - 1, 0))


def index_into(operand: int, axis: int) -> RangeRule:
    """The operand indexes this axis of another."""
    return lambda step: below(step.size(operand, axis))


def keeps_range(count: int | None = None) -> Callable[[TraceStep, ValueRange], Requests]:
    """The result stays within the range of the first `count` operands, or of all of them."""
    return lambda step, need: ((operand, need) for operand in step.inputs[:count])


def keeps_sign(count: int | None = None) -> Callable[[TraceStep, ValueRange], Requests]:
    """The result is positive if the first `count` operands are, or all of them."""

    def through(step: TraceStep, need: ValueRange) -> Requests:
        if need.low >= 0:
            signed = ValueRange(low=need.low) if need.high == math.inf else ZERO
            yield from ((operand, signed) for operand in step.inputs[:count])

    return through

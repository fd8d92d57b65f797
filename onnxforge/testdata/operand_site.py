"""An operand that describes shapes or axes, and ways to choose it that several families share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from onnx import TensorProto

from onnxforge.inference import Shape
from onnxforge.operators import KEEPS_ORDER, traits
from onnxforge.testdata.trace import TracedValue, TraceStep

_MAX_ITEMS = 1024
_MAX_SEARCHED_RANK = 8
SMALL_SIZE = 2


@dataclass(frozen=True)
class OperandSite:
    """An operand to choose: its node, and how many items it has."""

    step: TraceStep
    count: int

    @property
    def data(self) -> list[int]:
        """The shape of the first operand, with 1 for an unknown size."""
        return [size if isinstance(size, int) else 1 for size in self.step.operand(0).shape or ()]

    def wanted(self, output: int = 0) -> Shape | None:
        """Return the declared shape of an output."""
        outputs = self.step.outputs
        return outputs[output].declared.shape if output < len(outputs) else None

    def wanted_size(self, axis: int, default: int, output: int = 0) -> int:
        """Return the declared size of an output along an axis, or `default`."""
        shape = self.wanted(output) or ()
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else default

    def size(self, axis: int, default: int = 1) -> int:
        """Return the size of the first operand along an axis, or `default`."""
        size = self.step.size(0, axis)
        return default if size is None else size

    def growth(self, axis: int) -> int:
        """Return by how much the output is declared to be longer than the first operand."""
        return self.wanted_size(axis, self.size(axis)) - self.size(axis)

    def axes(self, operand: int | None = None, count: int | None = None) -> list[int]:
        """Return the axes that the node works on: as it is told, or else those that change."""
        count = self.count if count is None else count
        if operand is None or not self.step.has(operand):
            return self.step.integers("axes") or list(range(count))
        told = self.step.numbers(operand)
        if told is not None:
            return [int(axis) for axis in told]
        every = range(max(len(self.data), count))
        return sorted(sorted(every, key=lambda axis: not self.growth(axis))[:count])

    def fits(self, shape: Sequence[int]) -> bool:
        """Tell whether the output may have this shape."""
        wanted = self.wanted()
        return wanted is None or (
            len(wanted) == len(shape)
            and all(self.wanted_size(axis, size) == size for axis, size in enumerate(shape))
        )


def every_item(value: float) -> Callable[[OperandSite], list[float]]:
    """Choose one value for all items."""
    return lambda site: [value] * site.count


def declared_size(axis: int, default: int) -> Callable[[OperandSite], list[int]]:
    """Choose the size that the output declares on an axis."""
    return lambda site: [site.wanted_size(axis, default)]


def same_shape(site: OperandSite) -> list[int]:
    """Choose the last sizes that the output declares, or else those of the first operand."""
    return [site.wanted_size(axis, site.size(axis)) for axis in range(-site.count, 0)]


def split_sizes(site: OperandSite) -> list[int]:
    """Choose the sizes of the parts as they are declared, or else evenly."""
    axis = site.step.integer("axis", 0)
    share, extra = divmod(site.size(axis, site.count), site.count or 1)
    even = [share + (part < extra) for part in range(site.count)]
    declared = [site.wanted_size(axis, size, output=part) for part, size in enumerate(even)]
    return declared if sum(declared) == sum(even) else even


def first_fitting_axes(
    site: OperandSite, rank: int, result: Callable[[Sequence[int]], Sequence[int] | None]
) -> list[int]:
    """Return the last axes for which `result` is a shape that the output may have."""
    if rank <= _MAX_SEARCHED_RANK:
        for axes in combinations(reversed(range(rank)), site.count):
            shape = result(axes)
            if shape is not None and site.fits(shape):
                return sorted(axes)
    return list(range(site.count))


def settle(route: Sequence[TracedValue], values: Sequence[float]) -> None:
    """Give these items to a free input, and to the values that repeat it."""
    route[-1].free, route[-1].chosen = False, values
    for traced in route:
        whole = traced.value.dtype in (TensorProto.INT32, TensorProto.INT64)
        traced.value = traced.value._replace(contents=tuple(map(int if whole else float, values)))


def route_from_input(operand: TracedValue) -> list[TracedValue]:
    """Return the values from `operand` back to the free input that it repeats, or []."""
    route = [operand]
    while not route[-1].free:
        producer = route[-1].producer
        if producer is None or traits(producer.key).operand(0).passes not in KEEPS_ORDER:
            return []
        if not producer.inputs or producer.inputs[0] in route:
            return []
        route.append(producer.inputs[0])
    return route


def item_count(traced: TracedValue) -> int | None:
    """Return how many items a value has, if that is known and small."""
    shape = traced.value.shape
    sizes = [size for size in shape or () if isinstance(size, int)]
    if shape is None or len(sizes) < len(shape) or math.prod(sizes) > _MAX_ITEMS:
        return None
    return math.prod(sizes)

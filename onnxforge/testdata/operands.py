"""Chooses the operands that describe shapes and axes, where a model takes them as inputs.

Their items depend on each other and on the data's shape, so no range can describe them. Each is
worked out from the shape that the node's output declares, or else so that it changes little.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from onnx import TensorProto

from onnxforge.inference import Shape
from onnxforge.testdata.trace import Step, Wire

# These leave the flat order of their first operand's items as it is.
_RELAYS = frozenset({"Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_MAX_ITEMS = 1024
_MAX_SEARCHED_RANK = 8
_SMALL_SIZE = 2
_WINDOW = 8


@dataclass(frozen=True)
class _Site:
    """An operand to choose: its node, and how many items it has."""

    step: Step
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


def _output_shape(site: _Site) -> list[int]:
    return [site.wanted_size(axis, _SMALL_SIZE) for axis in range(site.count)]


def _same_shape(site: _Site) -> list[int]:
    return [site.wanted_size(axis, site.size(axis)) for axis in range(-site.count, 0)]


def _expanded(site: _Site) -> list[int]:
    """Only a size of 1 can be expanded, whatever the output declares."""
    pairs = zip(range(-site.count, 0), _same_shape(site), strict=True)
    return [wanted if site.size(axis) == 1 else site.size(axis) for axis, wanted in pairs]


def _resized(site: _Site) -> list[int]:
    return [site.wanted_size(axis, site.size(axis)) for axis in site.axes()]


def _scales(site: _Site) -> list[float]:
    scales = []
    for axis in site.axes():
        size = site.size(axis) or 1
        wanted = site.wanted_size(axis, size)
        # The output's size is rounded down, so aim between it and the next.
        scales.append(wanted // size if wanted % size == 0 else (wanted + 0.25) / size)
    return scales


def _reshaped(site: _Site) -> list[int]:
    sizes = [site.wanted_size(axis, -1) for axis in range(site.count)]
    if sizes and set(sizes) == {-1}:
        leading = site.data[: site.count - 1]
        sizes[: len(leading)] = leading
    unknown = [axis for axis, size in enumerate(sizes) if size == -1]
    for axis in unknown[:-1]:
        sizes[axis] = 1
    return sizes


def _repeats(site: _Site) -> list[int]:
    sizes = (site.size(axis) or 1 for axis in range(site.count))
    return [site.wanted_size(axis, 2 * size) // size for axis, size in enumerate(sizes)]


def _pads(site: _Site) -> list[int]:
    added = [site.growth(axis) for axis in site.axes(3, site.count // 2)]
    return [total // 2 for total in added] + [total - total // 2 for total in added]


def _slice_starts(site: _Site) -> list[int]:
    steps = site.step.numbers(4) or [1] * site.count
    ends = site.step.numbers(2) or [None] * site.count
    starts = []
    for axis, step, end in zip(site.axes(3), steps, ends, strict=False):
        stop = None if end is None else min(end + site.size(axis) * (end < 0), site.size(axis))
        if step < 0 or stop is None:
            starts.append(-1 if step < 0 else 0)
        else:
            starts.append(max(stop - step * site.wanted_size(axis, stop), 0))
    return starts


def _slice_ends(site: _Site) -> list[int]:
    steps = site.step.numbers(4) or [1] * site.count
    starts = site.step.numbers(1) or [0] * site.count
    ends = []
    for axis, step, start in zip(site.axes(3), steps, starts, strict=False):
        size = site.size(axis, 2**31 - 1)
        end = start + size * (start < 0) + step * site.wanted_size(axis, size)
        ends.append(-size - 1 if end < 0 else min(end, size))
    return ends


def _first_fitting_axes(
    site: _Site, rank: int, result: Callable[[Sequence[int]], Sequence[int] | None]
) -> list[int]:
    """Return the last axes for which `result` is a shape that the output may have."""
    if rank <= _MAX_SEARCHED_RANK:
        for axes in combinations(reversed(range(rank)), site.count):
            shape = result(axes)
            if shape is not None and site.fits(shape):
                return sorted(axes)
    return list(range(site.count))


def _reduced_axes(site: _Site) -> list[int]:
    def result(axes: Sequence[int]) -> list[int]:
        if site.step.integer("keepdims", 1):
            return [1 if axis in axes else size for axis, size in enumerate(site.data)]
        return [size for axis, size in enumerate(site.data) if axis not in axes]

    return _first_fitting_axes(site, len(site.data), result)


def _squeezed_axes(site: _Site) -> list[int]:
    def result(axes: Sequence[int]) -> list[int] | None:
        if any(site.data[axis] != 1 for axis in axes):
            return None
        return [size for axis, size in enumerate(site.data) if axis not in axes]

    return _first_fitting_axes(site, len(site.data), result)


def _inserted_axes(site: _Site) -> list[int]:
    rank = len(site.data) + site.count

    def result(axes: Sequence[int]) -> list[int]:
        sizes = iter(site.data)
        return [1 if axis in axes else next(sizes) for axis in range(rank)]

    return _first_fitting_axes(site, rank, result)


def _split(site: _Site) -> list[int]:
    axis = site.step.integer("axis", 0)
    share, extra = divmod(site.size(axis, site.count), site.count or 1)
    even = [share + (part < extra) for part in range(site.count)]
    declared = [site.wanted_size(axis, size, output=part) for part, size in enumerate(even)]
    return declared if sum(declared) == sum(even) else even


def _sequence_split(site: _Site) -> list[int]:
    return [1] if site.step.operand(1).shape == () else _split(site)


def _top_count(site: _Site) -> list[int]:
    axis = site.step.integer("axis", -1)
    return [site.wanted_size(axis, min(site.size(axis), _SMALL_SIZE))]


def _range_start(site: _Site) -> list[float]:
    limit, delta = site.step.numbers(1), site.step.numbers(2) or [1]
    return [limit[0] - delta[0] * site.wanted_size(0, 3)] if limit else [0]


def _range_limit(site: _Site) -> list[float]:
    start, delta = site.step.numbers(0) or [0], site.step.numbers(2) or [1]
    return [start[0] + delta[0] * site.wanted_size(0, 3)]


def _block_shape(site: _Site) -> list[int]:
    """Return a block for Col2Im that holds a channel's share of a column, as square as can be."""
    items = site.size(1) // (site.wanted_size(1, 1) or 1)
    side = round(items ** (1 / (site.count or 1)))
    if side**site.count == items:
        return [side] * site.count
    return [1] * (site.count - 1) + [items]


def _signal_axis(site: _Site) -> list[int]:
    axes = range(len(site.data) - 2, 0, -1)
    return [next((axis for axis in axes if site.growth(axis)), -2)]


def _transform_length(site: _Site) -> list[int]:
    axis = int((site.step.numbers(2) or [site.step.integer("axis", 1)])[0])
    return [site.size(axis)]


def _frame_length(site: _Site) -> list[int]:
    bins = site.wanted_size(2, 0)
    declared = 2 * (bins - 1) if site.step.integer("onesided", 1) else bins
    return [site.step.size(2, 0) or (declared if declared > 0 else min(site.size(1), _WINDOW))]


def _frame_step(site: _Site) -> list[int]:
    length = (site.step.numbers(3) or _frame_length(site))[0]
    return [max((site.size(1) - length) // max(site.wanted_size(1, 2) - 1, 1), 1)]


def _each(value: float) -> Callable[[_Site], list[float]]:
    return lambda site: [value] * site.count


def _declared(axis: int, default: int) -> Callable[[_Site], list[int]]:
    return lambda site: [site.wanted_size(axis, default)]


def _grid_size(site: _Site) -> list[int]:
    spatial = (site.wanted_size(axis, _SMALL_SIZE) for axis in range(1, site.count - 1))
    return [site.size(0), 1, *spatial]


def _kept_items(site: _Site) -> list[bool]:
    kept = site.wanted_size(site.step.integer("axis", 0), (site.count + 1) // 2)
    return [index < kept for index in range(site.count)]


def _crop_region(site: _Site) -> list[int]:
    return [0] * (site.count // 2) + [1] * (site.count // 2)


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

# By operator and operand. An operand may rely on those that are listed before it.
_CHOICES: dict[str, dict[int, Callable[[_Site], Sequence[float]]]] = {
    "AffineGrid": {1: _grid_size},
    "BlackmanWindow": {0: _declared(0, _WINDOW)},
    "CenterCropPad": {1: _resized},
    "Col2Im": {1: _same_shape, 2: _block_shape},
    "Compress": {1: _kept_items},
    "ConstantOfShape": {0: _output_shape},
    "CumProd": {1: _each(0)},
    "CumSum": {1: _each(0)},
    "DFT": {2: _signal_axis, 1: _transform_length},
    "Expand": {1: _expanded},
    "HammingWindow": {0: _declared(0, _WINDOW)},
    "HannWindow": {0: _declared(0, _WINDOW)},
    "MaxUnpool": {2: _same_shape},
    "MelWeightMatrix": {
        0: _declared(1, _WINDOW),
        1: lambda site: [2 * (site.wanted_size(0, _WINDOW + 1) - 1)],
        2: _each(16000),
        3: _each(0),
        4: _each(4000),
    },
    "OneHot": {
        1: lambda site: [site.wanted_size(site.step.integer("axis", -1), 10)],
        2: lambda site: [0, 1],
    },
    "Pad": {3: lambda site: site.axes(3), 1: _pads},
    "Range": {2: _each(1), 0: _range_start, 1: _range_limit},
    "Reshape": {1: _reshaped},
    "Resize": {1: _crop_region, 2: _scales, 3: _resized},
    "STFT": {3: _frame_length, 1: _frame_step},
    "Slice": {3: lambda site: site.axes(3), 4: _each(1), 1: _slice_starts, 2: _slice_ends},
    "Split": {1: _split},
    "SplitToSequence": {1: _sequence_split},
    "Squeeze": {1: _squeezed_axes},
    "Tile": {1: _repeats},
    "TopK": {1: _top_count},
    "Unpack": {1: _declared(-1, 1)},
    "Unsqueeze": {1: _inserted_axes},
    "Upsample": {1: _scales},
    **{f"Reduce{name}": {1: _reduced_axes} for name in _REDUCTIONS},
}

# Operators whose operands stood elsewhere up to the given opset.
_EARLIER_CHOICES = {"Resize": (10, _CHOICES["Upsample"])}


def choose_operands(step: Step) -> None:
    """Give values to those operands of the step that come straight from a free input."""
    if step.operator == "Reshape" and step.has(1):
        _choose_joined_shape(step)
    choices = _CHOICES.get(step.operator)
    if choices is None:
        return
    last_opset, earlier = _EARLIER_CHOICES.get(step.operator, (0, choices))
    for index, choose in (earlier if step.opset <= last_opset else choices).items():
        route = _route_from_input(step.inputs[index]) if step.has(index) else []
        count = _item_count(route[-1]) if route else None
        if count is None:
            continue
        values = choose(_Site(step, count))
        if len(values) != count:
            step.misfit = True
            continue
        _settle(route, values)


def _settle(route: Sequence[Wire], values: Sequence[float]) -> None:
    route[-1].free, route[-1].chosen = False, values
    for wire in route:
        whole = wire.value.dtype in (TensorProto.INT32, TensorProto.INT64)
        wire.value = wire.value._replace(contents=tuple(map(int if whole else float, values)))


def _choose_joined_shape(step: Step) -> None:
    """Choose the free parts of a shape that a Concat joins: all 1, but for one -1."""
    target = step.inputs[1]
    if target.producer is None or target.producer.operator != "Concat":
        return
    parts = target.producer.inputs
    routes = [route for part in parts if (route := _route_from_input(part))]
    has_rest = any(-1 in (part.value.contents or ()) for part in parts)
    for route in reversed(routes):
        if route[-1].free and (count := _item_count(route[-1])):
            _settle(route, [1] * (count - 1) + [1 if has_rest else -1])
            has_rest = True


def _route_from_input(operand: Wire) -> list[Wire]:
    """Return the wires from `operand` back to the free input that it repeats, or []."""
    route = [operand]
    while not route[-1].free:
        producer = route[-1].producer
        if producer is None or producer.operator not in _RELAYS or not producer.inputs:
            return []
        if producer.inputs[0] in route:
            return []
        route.append(producer.inputs[0])
    return route


def _item_count(wire: Wire) -> int | None:
    shape = wire.value.shape
    sizes = [size for size in shape or () if isinstance(size, int)]
    if shape is None or len(sizes) < len(shape) or math.prod(sizes) > _MAX_ITEMS:
        return None
    return math.prod(sizes)

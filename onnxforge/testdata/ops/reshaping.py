"""Operators that change a shape."""

from collections.abc import Sequence

from onnxforge.testdata.operand_site import (
    OperandSite,
    first_fitting_axes,
    item_count,
    route_from_input,
    same_shape,
    settle,
)
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import ValueRange


def _reshaped(site: OperandSite) -> list[int]:
    sizes = [site.wanted_size(axis, -1) for axis in range(site.count)]
    if sizes and set(sizes) == {-1}:
        leading = site.data[: site.count - 1]
        sizes[: len(leading)] = leading
    unknown = [axis for axis, size in enumerate(sizes) if size == -1]
    for axis in unknown[:-1]:
        sizes[axis] = 1
    return sizes


def _choose_joined_shape(step: TraceStep) -> None:
    """Choose the free parts of a shape that a Concat joins: all 1, but for one -1."""
    producer = step.inputs[1].producer if step.has(1) else None
    if producer is None or not producer.key.is_standard("Concat"):
        return
    parts = producer.inputs
    routes = [route for part in parts if (route := route_from_input(part))]
    has_rest = any(-1 in (part.value.contents or ()) for part in parts)
    for route in reversed(routes):
        if route[-1].free and (count := item_count(route[-1])):
            settle(route, [1] * (count - 1) + [1 if has_rest else -1])
            has_rest = True


def _squeezed_axes(site: OperandSite) -> list[int]:
    def result(axes: Sequence[int]) -> list[int] | None:
        if any(site.data[axis] != 1 for axis in axes):
            return None
        return [size for axis, size in enumerate(site.data) if axis not in axes]

    return first_fitting_axes(site, len(site.data), result)


def _inserted_axes(site: OperandSite) -> list[int]:
    rank = len(site.data) + site.count

    def result(axes: Sequence[int]) -> list[int]:
        sizes = iter(site.data)
        return [1 if axis in axes else next(sizes) for axis in range(rank)]

    return first_fitting_axes(site, rank, result)


def _expanded(site: OperandSite) -> list[int]:
    """Only a size of 1 can be expanded, whatever the output declares."""
    pairs = zip(range(-site.count, 0), same_shape(site), strict=True)
    return [wanted if site.size(axis) == 1 else site.size(axis) for axis, wanted in pairs]


define(
    "Reshape", ranges={1: ValueRange(1, 1)}, choices={1: _reshaped}, prepare=_choose_joined_shape
)
define("Squeeze", choices={1: _squeezed_axes})
define("Unsqueeze", choices={1: _inserted_axes})
define("Expand", ranges={1: ValueRange(1, 1)}, choices={1: _expanded})

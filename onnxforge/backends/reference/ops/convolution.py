"""Operators that slide a window over a tensor: convolutions and pools."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    along,
    integers,
    kernel,
    refuse_nan,
)
from onnxforge.backends.reference.ops.reductions import lowest


@dataclass(frozen=True)
class SlidingWindow:
    """How a window slides along one spatial axis."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    @property
    def positions(self) -> Array:
        """Where each element of each window lies in the unpadded input: [steps, size]."""
        starts = np.arange(self.steps) * self.stride - self.before
        return starts[:, None] + np.arange(self.size) * self.dilation

    @property
    def inside(self) -> Array:
        """Which of `positions` are not padding."""
        return (self.positions >= 0) & (self.positions < self.length)

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        reach = (self.steps - 1) * self.stride + (self.size - 1) * self.dilation + 1
        return reach - self.before - self.length

    def taken(self, offset: int) -> slice:
        """The element at `offset` of every window, in the padded input."""
        start = offset * self.dilation
        return slice(start, start + self.steps * self.stride, self.stride)


def _per_axis(node: KernelNode, name: str, default: int, count: int) -> list[int]:
    values: list[int] = node.get(name) or [default] * count
    if len(values) != count:
        raise ValueError(f"'{name}' has {len(values)} values, not {count}")
    return values


def windows(node: KernelNode, lengths: Sequence[int], sizes: Sequence[int]) -> list[SlidingWindow]:
    """Return the window of each spatial axis, from the node's attributes."""
    rank, mode = len(lengths), node.get("auto_pad", "NOTSET")
    strides, dilations = _per_axis(node, "strides", 1, rank), _per_axis(node, "dilations", 1, rank)
    pads = _per_axis(node, "pads", 0, 2 * rank)
    result = []
    for axis, (length, size) in enumerate(zip(lengths, sizes, strict=True)):
        stride, extent = strides[axis], (size - 1) * dilations[axis] + 1
        before, after = (0, 0) if mode == "VALID" else pads[axis::rank]
        if mode.startswith("SAME"):
            steps = -(-length // stride)
            total = max(0, (steps - 1) * stride + extent - length)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        else:
            room = length + before + after - extent
            steps = room // stride + 1
            # The extra window of `ceil_mode` may not start in the padding.
            if node.get("ceil_mode") and room % stride and steps * stride < length + before:
                if mode == "VALID":
                    raise NotImplementedError("the spec gives two sizes for VALID with ceil_mode")
                steps += 1
        if steps < 1 and length:
            raise ValueError("its window is larger than its padded input")
        result.append(SlidingWindow(length, size, stride, dilations[axis], before, after, steps))
    return result


def _offsets(axes: Sequence[SlidingWindow]) -> Iterator[tuple[Any, Any]]:
    """For each offset in the window: its index in a weight, and in the padded input."""
    for offset in itertools.product(*(range(axis.size) for axis in axes)):
        yield (
            (..., *offset),
            (..., *(axis.taken(at) for axis, at in zip(axes, offset, strict=True))),
        )


def _padded(x: Array, axes: Sequence[SlidingWindow], fill: Any = 0) -> Array:
    lengths = [axis.before + axis.length + max(axis.overhang, 0) for axis in axes]
    if lengths == list(x.shape[2:]):
        return x
    padded = np.full((*x.shape[:2], *lengths), fill, x.dtype)
    padded[_interior(axes)] = x
    return padded


def _interior(axes: Sequence[SlidingWindow]) -> tuple[Any, ...]:
    return (..., *(slice(axis.before, axis.before + axis.length) for axis in axes))


@kernel("Conv", wide=True)
def convolve(node: KernelNode, x: Array, weight: Array, bias: Array | None = None) -> Any:
    """Return the convolution that the node's attributes describe."""
    axes, groups = windows(node, x.shape[2:], weight.shape[2:]), node.get("group", 1)
    maps, channels = weight.shape[:2]
    if x.shape[1] != channels * groups:
        raise ValueError(f"its input has {x.shape[1]} channels, not {channels * groups}")
    shape = [axis.steps for axis in axes]
    padded, count = _padded(x, axes), math.prod(shape)
    total = np.zeros((len(x), groups, maps // groups, count), x.dtype)
    for offset, index in _offsets(axes):
        taps = np.ascontiguousarray(weight[offset]).reshape(groups, -1, channels)
        columns = np.ascontiguousarray(padded[index]).reshape(len(x), groups, channels, count)
        total += taps * columns if channels == 1 else taps @ columns
    result = total.reshape(len(x), maps, *shape)
    return result if bias is None else result + along(bias, 1, x.ndim)


@kernel("ConvTranspose", wide=True)
def _transposed(node: KernelNode, x: Array, weight: Array, bias: Array | None = None) -> Any:
    axes, groups = transposed_windows(node, x.shape[2:], weight.shape[2:]), node["group"]
    maps, channels = weight.shape[1] * groups, len(weight) // groups
    columns = x.reshape(len(x), groups, channels, math.prod(x.shape[2:]))
    padded = _padded(np.zeros((len(x), maps, *(axis.length for axis in axes))), axes)
    for offset, index in _offsets(axes):
        taps = weight[offset].reshape(groups, channels, -1).swapaxes(1, 2)
        padded[index] += (taps @ columns).reshape(len(x), maps, *x.shape[2:])
    result = padded[_interior(axes)]
    return result if bias is None else result + along(bias, 1, x.ndim)


def transposed_windows(
    node: KernelNode, lengths: Sequence[int], sizes: Sequence[int]
) -> list[SlidingWindow]:
    """Return the windows of the convolution that a ConvTranspose undoes."""
    rank, mode = len(lengths), node["auto_pad"]
    strides, dilations = _per_axis(node, "strides", 1, rank), _per_axis(node, "dilations", 1, rank)
    pads, extras = _per_axis(node, "pads", 0, 2 * rank), _per_axis(node, "output_padding", 0, rank)
    given = node.get("output_shape", [])[-rank:]
    result = []
    for axis, (steps, size) in enumerate(zip(lengths, sizes, strict=True)):
        full = strides[axis] * (steps - 1) + extras[axis] + (size - 1) * dilations[axis] + 1
        before, after = pads[axis::rank]
        if given or mode.startswith("SAME"):
            total = full - (given[axis] if given else steps * strides[axis])
            if total < 0 and (not given or (total < -1 or mode == "SAME_UPPER")):
                raise NotImplementedError("the spec does not say where negative padding goes")
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        length = full - before - after
        result.append(
            SlidingWindow(length, size, strides[axis], dilations[axis], before, after, steps)
        )
    return result


@kernel("Col2Im", wide=True)
def _columns_to_image(node: KernelNode, x: Array, image: Array, block: Array) -> Any:
    axes = windows(node, integers(image), integers(block))
    channels = x.shape[1] // math.prod(integers(block))
    columns = x.reshape(len(x), channels, *integers(block), *(axis.steps for axis in axes))
    by_window = np.moveaxis(columns, range(-len(axes), 0), range(len(axes)))
    padded = _padded(np.zeros((len(x), channels, *integers(image)), x.dtype), axes)
    for offset, index in _offsets(axes):
        padded[index] += by_window[offset].transpose(-2, -1, *range(len(axes)))
    return padded[_interior(axes)]


def _pool_windows(node: KernelNode, x: Array, needs_values: bool) -> list[SlidingWindow]:
    axes = windows(node, x.shape[2:], node["kernel_shape"])
    if needs_values and not all(axis.inside.any(1).all() for axis in axes):
        raise NotImplementedError("a window holds only padding, and has no defined result")
    return axes


def _window_sums(x: Array, axes: Sequence[SlidingWindow]) -> Any:
    padded = _padded(x, axes)
    return sum(padded[index] for _, index in _offsets(axes))


@kernel("AveragePool", wide=True)
def _average_pool(node: KernelNode, x: Array) -> Any:
    with_pads = node.get("count_include_pad")
    axes = _pool_windows(node, x, needs_values=not with_pads)
    counted = [
        axis.positions < axis.length + axis.after if with_pads else axis.inside for axis in axes
    ]
    return _window_sums(x, axes) / reduce(np.multiply.outer, [mask.sum(1) for mask in counted])


@kernel("LpPool", wide=True)
def _lp_pool(node: KernelNode, x: Array) -> Any:
    axes = _pool_windows(node, x, needs_values=False)
    return _window_sums(np.abs(x) ** node["p"], axes) ** (1 / node["p"])


@kernel("MaxPool", wide=True)
def _max_pool(node: KernelNode, x: Array) -> Any:
    axes = _pool_windows(node, x, needs_values=True)
    refuse_nan(x)
    padded = _padded(x, axes, lowest(x.dtype))
    largest = reduce(np.maximum, (padded[index] for _, index in _offsets(axes)))
    if not node.wants(1):
        return largest
    area = math.prod(x.shape[2:])
    within = np.arange(area).reshape(x.shape[2:], order="F" if node["storage_order"] else "C")
    numbers = _padded(
        np.add.outer(np.arange(len(x) * x.shape[1]) * area, within).reshape(x.shape), axes, -1
    )
    indices = np.full(largest.shape, -1)
    for _, index in _offsets(axes):
        is_largest = padded[index] == largest
        indices = np.where((indices < 0) & is_largest, numbers[index], indices)
    return largest, indices


@kernel("GlobalAveragePool GlobalMaxPool GlobalLpPool", wide=True)
def _global_pool(node: KernelNode, x: Array) -> Any:
    axes = tuple(range(2, x.ndim))
    if node.op_type == "GlobalMaxPool":
        refuse_nan(x)
        return x.max(axes, keepdims=True)
    if node.op_type == "GlobalLpPool":
        return (np.abs(x) ** node["p"]).sum(axes, keepdims=True) ** (1 / node["p"])
    return x.sum(axes, keepdims=True) / math.prod(x.shape[2:])


@kernel("MaxUnpool")
def _unpool(node: KernelNode, x: Array, indices: Array, given: Array | None = None) -> Array:
    rank = x.ndim - 2
    strides, pads = _per_axis(node, "strides", 1, rank), _per_axis(node, "pads", 0, 2 * rank)
    shape = list(x.shape[:2])
    for axis, size in enumerate(node["kernel_shape"]):
        shape.append((x.shape[2 + axis] - 1) * strides[axis] + size - sum(pads[axis::rank]))
    result = np.zeros(shape if given is None else integers(given), x.dtype)
    result.reshape(-1)[indices.ravel()] = x.ravel()
    return result

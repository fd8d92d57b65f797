"""Operators that make tensors, or move their elements by shape alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    axis_in,
    integer,
    integers,
    is_float,
    kernel,
)
from onnxforge.tensors.dtypes import dtype_of

_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


@kernel("Constant")
def _constant(node: KernelNode) -> Any:
    ((name, value),) = node.attributes.items()
    kind = name.removeprefix("value_").removesuffix("s")
    return np.array(value, _CONSTANT_DTYPES[kind]) if kind in _CONSTANT_DTYPES else value


@kernel("ConstantOfShape")
def _constant_of_shape(node: KernelNode, shape: Array) -> Array:
    value = node.get("value", np.zeros(1, np.float32))
    return np.full(integers(shape), value.reshape(()), value.dtype)


@kernel("EyeLike")
def _eye(node: KernelNode, x: Array) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, node["k"]).astype(dtype_of(node.get("dtype", x.dtype)).numpy)


@kernel("Range", wide=True)
def _range(node: KernelNode, *inputs: Array) -> Any:
    start, limit, delta = (value.item() for value in inputs)
    if not delta:
        raise ValueError("its delta is zero")
    count = (
        math.ceil((limit - start) / delta) if is_float(inputs[0]) else -((start - limit) // delta)
    )
    return start + np.arange(max(count, 0)) * delta


@kernel("Shape")
def _shape(node: KernelNode, x: Array) -> Array:
    return np.array(x.shape[node.get("start") : node.get("end")], np.int64)


@kernel("Size")
def _size(node: KernelNode, x: Array) -> int:
    return x.size


@kernel("Reshape")
def _reshape(node: KernelNode, x: Array, shape: Array | None = None) -> Array:
    sizes = integers(node.get("shape", shape))
    if min(sizes, default=0) < -1:
        raise ValueError(f"{sizes} is no shape")
    if not node.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@kernel("Flatten")
def _flatten(node: KernelNode, x: Array) -> Array:
    axis = x.ndim if node["axis"] == x.ndim else axis_in(x.ndim, node["axis"])
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def _squeeze(node: KernelNode, x: Array, given: Array | None = None) -> Array:
    axes = node.get("axes", given)
    if axes is not None and not np.size(axes) and 1 in x.shape:
        raise NotImplementedError("an empty list of axes may mean all axes or none")
    return x.squeeze(tuple({axis_in(x.ndim, axis) for axis in integers(axes)}) or None)


@kernel("Unsqueeze")
def _unsqueeze(node: KernelNode, x: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(x, integers(node.get("axes", axes)))


@kernel("Transpose")
def _transpose(node: KernelNode, x: Array) -> Array:
    return x.transpose(node.get("perm"))


@kernel("Expand")
def _expand(node: KernelNode, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape)))).copy()


@kernel("Tile")
def _tile(node: KernelNode, x: Array, repeats: Array, axis: Array | None = None) -> Array:
    if axis is not None:  # Opset 1 repeats along one axis.
        return np.concatenate([x] * integer(repeats), integer(axis))
    if repeats.size != x.ndim:
        raise ValueError(f"it has {repeats.size} repeats for rank {x.ndim}")
    return np.tile(x, integers(repeats))


@kernel("Concat")
def _concat(node: KernelNode, *inputs: Array) -> Array:
    return np.concatenate(inputs, node.get("axis", 1))


@kernel("Split")
def _split(node: KernelNode, x: Array, given: Array | None = None) -> tuple[Array, ...]:
    axis, count = axis_in(x.ndim, node.get("axis", 0)), len(node.outputs)
    length, sizes = x.shape[axis], integers(node.get("split", given))
    if not sizes:
        size = -(-length // count)
        sizes = [size] * (count - 1) + [length - size * (count - 1) if node.opset >= 18 else size]
    if sum(sizes) != length or len(sizes) != count or min(sizes) < 0:
        raise ValueError(f"{length} elements cannot be split into {sizes} for {count} outputs")
    return tuple(np.split(x, np.cumsum(sizes)[:-1], axis))


@kernel("Slice")
def _slice(node: KernelNode, x: Array, *given: Array | None) -> Array:
    operands = given or [node["starts"], node["ends"], node.get("axes")]
    starts, ends, axes, steps = map(integers, [*operands, None, None][:4])
    index: Any = [slice(None)] * x.ndim + [...]
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        # Going backwards, a start before the first element is the first element.
        index[axis_in(x.ndim, axis)] = slice(max(start, -x.shape[axis]), end, step)
    return np.asarray(x[tuple(index)])


@kernel("Pad")
def _pad(node: KernelNode, x: Array, given: Any = None, value: Any = None, axes: Any = None) -> Any:
    pads = integers(node.get("pads", node.get("paddings", given)))
    chosen = list(range(x.ndim)) if axes is None else integers(axes)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"it has {len(pads)} pads for {len(chosen)} axes")
    if value is None or not value.size:
        value = np.array("" if x.dtype == object else node.get("value", 0)).astype(x.dtype)
    for number, axis in enumerate(chosen):
        x = _pad_axis(x, axis_in(x.ndim, axis), pads[number :: len(chosen)], node["mode"], value)
    return x


def _pad_axis(x: Array, axis: int, pads: Sequence[int], mode: Any, value: Array) -> Any:
    (before, after), length = pads, x.shape[axis]
    if before + length + after < 0:
        raise ValueError("it removes more than there is")
    if mode != "constant":
        # Elements are removed first, and those that stay are the ones repeated.
        kept = np.arange(max(-before, 0), length - max(-after, 0))
        return x.take(np.pad(kept, (max(before, 0), max(after, 0)), mode), axis)
    sources = np.arange(-before, length + after)
    filler = np.full([*x.shape[:axis], 1, *x.shape[axis + 1 :]], value.reshape(()), x.dtype)
    inside = (sources >= 0) & (sources < length)
    return np.concatenate([x, filler], axis).take(np.where(inside, sources, length), axis)


@kernel("CenterCropPad")
def _center(node: KernelNode, x: Array, shape: Array) -> Array:
    zero = np.array("" if x.dtype == object else 0, x.dtype)
    for axis, size in zip(node.get("axes", range(x.ndim)), integers(shape), strict=True):
        total = size - x.shape[axis]
        before = math.trunc(total / 2)
        x = _pad_axis(x, axis_in(x.ndim, axis), (before, total - before), "constant", zero)
    return x


@kernel("DepthToSpace")
def _depth_to_space(node: KernelNode, x: Array) -> Array:
    (batch, channels, height, width), block = x.shape, node["blocksize"]
    depth = channels // block**2
    if node.get("mode") == "CRD":
        moved = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        moved = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    return moved.reshape(batch, depth, height * block, width * block)


@kernel("SpaceToDepth")
def _space_to_depth(node: KernelNode, x: Array) -> Array:
    (batch, depth, height, width), block = x.shape, node["blocksize"]
    blocks = x.reshape(batch, depth, height // block, block, width // block, block)
    order = (0, 1, 3, 5, 2, 4) if node.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return blocks.transpose(order).reshape(batch, depth * block**2, height // block, width // block)


@kernel("Trilu")
def _triangle(node: KernelNode, x: Array, k: Array | None = None) -> Array:
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    diagonal = 0 if k is None else integer(k)
    kept = above >= diagonal if node["upper"] else above <= diagonal
    return np.where(kept, x, np.array("" if x.dtype == object else 0, x.dtype))

"""Operators that pick or place elements by index or by value."""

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

_COMBINE: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@kernel("Gather")
def _gather(node: KernelNode, x: Array, indices: Array) -> Array:
    return np.asarray(x.take(indices, axis_in(x.ndim, node["axis"])), x.dtype)


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@kernel("GatherElements")
def _gather_elements(node: KernelNode, x: Array, indices: Array) -> Any:
    return x[_element_index(indices, node["axis"])]


@kernel("GatherND")
def _gather_nd(node: KernelNode, x: Array, indices: Array) -> Any:
    grid = np.indices(indices.shape[:-1], sparse=True)
    index: Any = (*grid[: node.get("batch_dims", 0)], *np.moveaxis(indices, -1, 0))
    shape = indices.shape[:-1] + x.shape[len(index) :]
    picked = x[(*index, ...)]
    return np.broadcast_to(picked, shape)


def _scattered(node: KernelNode, x: Array, index: Any, updates: Array) -> Array:
    result, reduction = x.copy(), node.get("reduction", "none")
    index = (*index, ...)
    if reduction == "none":
        result[index] = updates
    elif reduction in _COMBINE:
        _COMBINE[reduction].at(result, index, updates)
    elif reduction == "mean":
        # Python's integers, since the sum may not fit the dtype.
        total, counts = x.astype(x.dtype if is_float(x) else object), np.ones(x.shape, np.int64)
        np.add.at(total, index, updates.astype(total.dtype))
        np.add.at(counts, index, 1)
        result = total / counts if is_float(x) else total // counts.astype(object)
    else:
        raise NotImplementedError(f"it has no reduction '{reduction}'")
    return result


@kernel("Scatter ScatterElements", wide=True)
def _scatter_elements(node: KernelNode, x: Array, indices: Array, updates: Array) -> Array:
    return _scattered(node, x, _element_index(indices, node["axis"]), updates)


@kernel("ScatterND", wide=True)
def _scatter_nd(node: KernelNode, x: Array, indices: Array, updates: Array) -> Array:
    if not indices.shape[-1]:  # Each empty tuple stands for the whole tensor.
        whole = np.zeros(indices.shape[:-1], np.int64)
        return _scattered(node, x[None], (whole,), updates)[0, ...]
    return _scattered(node, x, tuple(np.moveaxis(indices, -1, 0)), updates)


@kernel("TensorScatter")
def _scatter_cache(node: KernelNode, cache: Array, update: Array, starts: Any = None) -> Array:
    axis, result = axis_in(cache.ndim, node["axis"]), cache.copy()
    for batch, start in enumerate(integers(starts) or [0] * len(cache)):
        places = start + np.arange(update.shape[axis])
        if node["mode"] == "circular":
            places %= cache.shape[axis]
        result[batch].swapaxes(0, axis - 1)[places] = update[batch].swapaxes(0, axis - 1)
    return result


@kernel("Compress")
def _compress(node: KernelNode, x: Array, condition: Array) -> Any:
    return np.compress(condition, x, node.get("axis"))


@kernel("NonZero")
def _non_zero(node: KernelNode, x: Array) -> Array:
    return np.argwhere(x.astype(bool)).T


@kernel("OneHot", wide=True)
def _one_hot(node: KernelNode, indices: Array, depth: Array, values: Array) -> Any:
    count, classes = integer(depth), indices.astype(np.int64)
    if node.opset >= 11:
        classes = np.where(classes < 0, classes + count, classes)
    is_hot = np.moveaxis(classes[..., None] == np.arange(count), -1, node["axis"])
    return values[is_hot.astype(np.int64)]


@kernel("ReverseSequence")
def _reverse(node: KernelNode, x: Array, lengths: Array) -> Array:
    result = x.copy()
    source, target = (np.moveaxis(values, node["batch_axis"], 0) for values in (x, result))
    for batch, length in enumerate(integers(lengths)):
        if not 0 <= length <= source.shape[1]:
            raise ValueError(f"the length {length} is out of range")
        target[batch, :length] = source[batch, :length][::-1]
    return result


@kernel("Unique", wide=True)
def _unique(node: KernelNode, x: Array) -> tuple[Array, ...]:
    axis = node.get("axis")
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_in(x.ndim, axis))
    if is_float(x) and np.isnan(x).any():
        raise NotImplementedError("the spec does not say whether NaN equals NaN")
    # As ranks, slices of any dtype can be compared, strings too.
    ranks = np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(first)) if node["sorted"] else np.argsort(first)
    return (
        x.take(first[order], axis),
        first[order],
        np.argsort(order)[inverse.ravel()],
        counts[order],
    )

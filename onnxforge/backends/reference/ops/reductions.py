"""Operators that reduce, accumulate or sort along axes, and the losses."""

import math
from collections.abc import Callable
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
    refuse_nan,
)
from onnxforge.backends.reference.ops.elementwise import truncating_divide


def lowest(dtype: np.dtype[Any]) -> Any:
    """Return the value that no other of this dtype is below."""
    return {"f": -np.inf, "b": False}[dtype.kind] if dtype.kind in "fb" else np.iinfo(dtype).min


def _highest(dtype: np.dtype[Any]) -> Any:
    return {"f": np.inf, "b": True}[dtype.kind] if dtype.kind in "fb" else np.iinfo(dtype).max


def _log_sum_exp(x: Array, axes: tuple[int, ...]) -> Any:
    if not is_float(x):
        raise NotImplementedError("the spec does not say where integers are rounded")
    top = x.max(axes, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(_sum(np.exp(x - top), axes)) + top


def _sum(x: Any, axes: tuple[int, ...]) -> Any:
    return np.sum(x, axes, keepdims=True)


def _mean(x: Array, axes: tuple[int, ...]) -> Any:
    total, count = np.asarray(_sum(x, axes)), math.prod(x.shape[axis] for axis in axes)
    if total.size and not count:
        raise NotImplementedError("the mean of no values is undefined")
    return truncating_divide(total, np.array(count, total.dtype))


_REDUCTIONS: dict[str, Callable[[Array, tuple[int, ...]], Any]] = {
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(np.square(x, dtype=np.float64), axes)),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True, initial=lowest(x.dtype)),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=_highest(x.dtype)),
    "ReduceProd": lambda x, axes: x.prod(axes, keepdims=True),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


@kernel(" ".join(_REDUCTIONS), wide=True)
def _reduce(node: KernelNode, x: Array, given: Array | None = None) -> Any:
    axes = tuple({axis_in(x.ndim, axis) for axis in integers(node.get("axes", given))})
    if not axes and not node.get("noop_with_empty_axes"):
        axes = tuple(range(x.ndim))
    result = np.asarray(_REDUCTIONS[node.op_type](x, axes))
    if not is_float(x) and node.op_type not in ("ReduceMax", "ReduceMin"):
        # Runtimes wrap or saturate, and the spec says neither.
        real, limits = _REDUCTIONS[node.op_type](x.astype(np.float64), axes), np.iinfo(x.dtype)
        if not np.all((real >= limits.min) & (real < limits.max + 1)):
            raise NotImplementedError(f"its result does not fit {x.dtype}")
    return result if node["keepdims"] else result.squeeze(axes)


@kernel("ArgMax ArgMin", wide=True)
def _arg_extreme(node: KernelNode, x: Array) -> Any:
    axis, keepdims = axis_in(x.ndim, node["axis"]), bool(node["keepdims"])
    refuse_nan(x)
    find = np.argmax if node.op_type == "ArgMax" else np.argmin
    if node.get("select_last_index"):
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=keepdims)
    return find(x, axis, keepdims=keepdims)


@kernel("CumSum CumProd", wide=True)
def _accumulate(node: KernelNode, x: Array, axis: Array) -> Any:
    step = -1 if node["reverse"] else 1
    rows = np.moveaxis(x, integer(axis), 0)[::step]
    is_sum = node.op_type == "CumSum"
    if node["exclusive"]:
        rows = np.concatenate([np.full_like(rows[:1], 0 if is_sum else 1), rows[:-1]])
    totals = rows.cumsum(0) if is_sum else rows.cumprod(0)
    return np.moveaxis(totals[::step], 0, integer(axis))


@kernel("LogCumSumExp", wide=True)
def _log_cumulative(node: KernelNode, x: Array) -> Any:
    return np.logaddexp.accumulate(x, node["axis"])


@kernel("TopK", wide=True)
def _top_k(node: KernelNode, x: Array, count: Array | None = None) -> tuple[Array, Array]:
    axis, k = axis_in(x.ndim, node["axis"]), integer(node.get("k", count))
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"it takes {k} of {x.shape[axis]} elements")
    refuse_nan(x)
    if node.get("largest", 1):
        # Sorted backwards, so that of equal values the first stays first.
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)
    else:
        order = np.argsort(x, axis, "stable")
    indices = order.take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def log_softmax(x: Array, axis: int) -> Array:
    """Return the logarithm of the softmax along an axis."""
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    # Leaving the largest term out of the sum keeps the digits of a result near zero.
    is_top = shifted == 0
    rest = np.where(is_top, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return np.asarray(shifted - np.log1p(rest + (is_top.sum(axis, keepdims=True) - 1)))


def softmax(x: Array, axis: int) -> Array:
    """Return the softmax along an axis."""
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Array:
    refuse_nan(x)
    result = np.zeros_like(x)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


@kernel("Softmax LogSoftmax Hardmax", wide=True)
def _softmax(node: KernelNode, x: Array) -> Array:
    apply = {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": _hardmax}[node.op_type]
    axis = axis_in(x.ndim, node["axis"])
    if node.opset >= 13:
        return apply(x, axis)
    # Before opset 13, all axes from `axis` on count as one.
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return apply(rows, 1).reshape(x.shape)


@kernel("NegativeLogLikelihoodLoss", wide=True)
def _likelihood_loss(node: KernelNode, x: Array, target: Array, weight: Any = None) -> Any:
    counts = target != node.get("ignore_index")
    classes = np.where(counts, target, 0)
    if np.any(classes < 0):
        raise ValueError("a target is negative")
    weights = np.where(counts, 1.0 if weight is None else weight[classes], 0)
    picked = np.take_along_axis(x, classes[:, None], 1)[:, 0]
    loss = np.where(counts, -picked * weights, 0)
    if node["reduction"] == "none":
        return loss
    return loss.sum() / (weights.sum() if node["reduction"] == "mean" else 1)


@kernel("SoftmaxCrossEntropyLoss", wide=True)
def _cross_entropy(node: KernelNode, x: Array, target: Array, weight: Any = None) -> Any:
    log_probabilities = log_softmax(x, 1)
    return _likelihood_loss(node, log_probabilities, target, weight), log_probabilities

"""The normalizations, and Dropout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, along, axis_in, kernel
from onnxforge.backends.reference.ops.random import generator
from onnxforge.tensors.dtypes import dtype_of


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    count = math.prod(x.shape[axis] for axis in axes)
    mean = x.sum(tuple(axes), keepdims=True) / count
    return mean, np.square(x - mean).sum(tuple(axes), keepdims=True) / count


def standardize(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    """Return `x` with mean 0 and variance 1 over the axes."""
    mean, variance = _moments(x, axes)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon))


@kernel("BatchNormalization", wide=True)
def _batch(node: KernelNode, x: Array, *parameters: Array) -> Any:
    def spread(values: Array) -> Array:
        return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))

    scale, bias, mean, variance = map(spread, parameters)
    if node.opset < 14 and any(node.outputs[1:]):
        raise NotImplementedError("before opset 14, the outputs of training are not defined")
    if not node.get("training_mode"):
        return (x - mean) / np.sqrt(variance + node["epsilon"]) * scale + bias
    axes, momentum = [0, *range(2, x.ndim)], node["momentum"]
    running = (
        old * momentum + new.ravel() * (1 - momentum)
        for old, new in zip(parameters[2:], _moments(x, axes), strict=True)
    )
    return standardize(x, axes, node["epsilon"]) * scale + bias, *running


@kernel("InstanceNormalization", wide=True)
def _instance(node: KernelNode, x: Array, scale: Array, bias: Array) -> Any:
    result = standardize(x, range(2, x.ndim), node["epsilon"])
    return result * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@kernel("GroupNormalization", wide=True)
def _group(node: KernelNode, x: Array, scale: Array, bias: Array) -> Any:
    groups = node["num_groups"]
    grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    result = standardize(grouped, [2], node["epsilon"]).reshape(x.shape)
    if node.opset < 21:  # There, the scale and the bias are those of a group.
        scale, bias = (values.repeat(x.shape[1] // groups) for values in (scale, bias))
    return result * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@kernel("LayerNormalization", wide=True)
def _layer(node: KernelNode, x: Array, scale: Array, bias: Array | None = None) -> Any:
    mean, variance = _moments(x, range(axis_in(x.ndim, node["axis"]), x.ndim))
    inverse = 1 / np.sqrt(variance + node["epsilon"])
    result = (x - mean) * inverse * scale + (0 if bias is None else bias)
    stash = dtype_of(node["stash_type"]).numpy
    return result, mean.astype(stash), inverse.astype(stash)


@kernel("RMSNormalization", wide=True)
def _root_mean_square(node: KernelNode, x: Array, scale: Array) -> Any:
    mean, _ = _moments(x * x, range(axis_in(x.ndim, node["axis"]), x.ndim))
    return x / np.sqrt(mean + node["epsilon"]) * scale


@kernel("MeanVarianceNormalization", wide=True)
def _mean_variance(node: KernelNode, x: Array) -> Any:
    mean, variance = _moments(x, node["axes"] or range(x.ndim))
    return (x - mean) / (np.sqrt(variance) + node.get("epsilon", 1e-9))


@kernel("LpNormalization", wide=True)
def _lp(node: KernelNode, x: Array) -> Any:
    norm = (np.abs(x) ** node["p"]).sum(node["axis"], keepdims=True) ** (1 / node["p"])
    return np.where(norm == 0, 0, x / norm)


@kernel("LRN", wide=True)
def _local_response(node: KernelNode, x: Array) -> Any:
    size = node["size"]
    widths = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    squares = np.pad(x * x, widths)
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (node["bias"] + node["alpha"] / size * total) ** node["beta"]


@kernel("Dropout", wide=True)
def _dropout(node: KernelNode, x: Array, ratio: Any = None, training: Any = None) -> Any:
    ratio = 0.5 if ratio is None else float(ratio.item())
    if node.opset < 7 and not node["is_test"]:
        raise NotImplementedError("without `is_test` it trains, which runtimes ignore")
    if training is None or not training.item() or ratio == 0:
        if node.opset < 12 and node.wants(1):
            raise NotImplementedError("before opset 12, the mask of inference is not defined")
        return x, np.ones(x.shape, bool)
    mask = generator(node).uniform(size=x.shape) >= ratio
    return x.astype(np.float64) * mask / (1 - ratio), mask

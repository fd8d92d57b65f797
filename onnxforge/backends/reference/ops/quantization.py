"""Casts, and the operators of quantized tensors."""

from typing import Any

import ml_dtypes
import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    along,
    axis_in,
    kernel,
    refuse_nan,
)
from onnxforge.backends.reference.ops.convolution import convolve
from onnxforge.tensors.dtypes import DType, dtype_of


def convert(x: Array, target: DType, saturate: bool = True) -> Array:
    """Return numbers in another dtype."""
    source = dtype_of(x.dtype)
    if source.numpy.kind not in "fiubc" or source.bits < 8 or source.name.startswith("float8"):
        x = x.astype(np.float64 if source.kind == "float" else np.int64)
    if target.kind == "float" and target.bits <= 8:
        x = x.astype(np.float64)
        if saturate or target.bits < 8:
            largest = float(ml_dtypes.finfo(target.numpy).max)  # type: ignore[no-untyped-call]
            x = np.asarray(np.clip(x, -largest, largest))
    if target.kind in ("int", "uint") and target.bits < 8:
        x = x.astype(np.int64)
    return x.astype(target.numpy)


def _limits(dtype: DType) -> tuple[int, int]:
    low = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
    return low, low + 2**dtype.bits - 1


def _to_power_of_two(x: Array, mode: str, saturate: bool) -> Any:
    """Return the float8e8m0 of each magnitude."""
    x = np.abs(x.astype(np.float64))
    fraction, exponent = np.frexp(x)
    rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[mode]
    code = np.where(x == 0, -1, np.where(np.isinf(x), 255, exponent + 126 + rounds_up))
    code = np.clip(code, 0, 254) if saturate else np.where(code < 0, 255, np.minimum(code, 255))
    return np.where(np.isnan(x), 255, code).astype(np.uint8).view(ml_dtypes.float8_e8m0fnu)


@kernel("Cast CastLike")
def _cast(node: KernelNode, x: Array, like: Array | None = None) -> Any:
    source, target = dtype_of(x.dtype), dtype_of(node["to"] if like is None else like.dtype)
    saturate = bool(node.get("saturate", 1))
    if source == target:
        return x
    if target.kind == "string":
        if source.kind not in ("int", "uint"):
            raise NotImplementedError(f"the spec does not say how a {source.name} is spelt")
        return x.astype(np.int64 if source.bits < 8 else x.dtype).astype(str)
    if source.kind == "string":
        parse = int if target.kind in ("int", "uint") else float
        x = np.array([parse(text) for text in x.ravel()]).reshape(x.shape)
    if target.name == "float8e8m0":
        return _to_power_of_two(x, node.get("round_mode", "up"), saturate)
    if source.kind == "float" and target.kind in ("int", "uint") and target.bits >= 8:
        (low, high), whole = _limits(target), np.trunc(x.astype(np.float64))
        if not np.all((whole >= low) & (whole < high + 1)):
            raise NotImplementedError(f"a float outside the range of {target.name} has no result")
    if node.opset < 24 and target.name.endswith("fnuz"):
        x = np.where(np.isinf(x.astype(np.float64)), np.nan, x.astype(np.float64))
    return convert(x, target, saturate)


def _spread(node: KernelNode, values: Array | None, x: Array) -> Any:
    """Shape a scale or a zero point to broadcast against `x`, as float64."""
    if values is None:
        return 0
    values = values.astype(np.float64)
    if values.size == 1:
        return values.reshape(())
    axis = axis_in(x.ndim, node.get("axis", 1))
    if block := node.get("block_size"):
        return values.take(np.arange(x.shape[axis]) // block, axis)
    return along(values, axis, x.ndim)


def saturated(x: Any, target: DType) -> Array:
    """Return whole numbers in an integer dtype, clipped to its range."""
    refuse_nan(x)
    return convert(np.asarray(np.clip(x, *_limits(target))), target)


@kernel("QuantizeLinear")
def quantize(node: KernelNode, x: Array, scale: Array, zero: Array | None = None) -> Array:
    """Return `x` quantized as the node's attributes say."""
    target = dtype_of(node.get("output_dtype") or np.uint8 if zero is None else zero.dtype)
    precision = dtype_of(node.get("precision") or scale.dtype)
    if precision.kind != "float" or precision.bits < 16:
        precision = dtype_of(np.float32 if precision.kind == "float" else np.float64)

    def rounded(values: Any) -> Any:
        return np.asarray(values).astype(precision.numpy).astype(np.float64)

    quotient = rounded(rounded(x) / rounded(_spread(node, scale, x)))
    if target.kind != "float":
        return saturated(np.rint(quotient) + _spread(node, zero, x), target)
    shifted = quotient if zero is None else quotient + _spread(node, zero, x)
    return convert(np.asarray(shifted), target, bool(node.get("saturate", 1)))


@kernel("DequantizeLinear")
def _dequantize(node: KernelNode, x: Array, scale: Array, zero: Array | None = None) -> Any:
    result = (x.astype(np.float64) - _spread(node, zero, x)) * _spread(node, scale, x)
    return np.asarray(result).astype(dtype_of(node.get("output_dtype") or scale.dtype).numpy)


@kernel("DynamicQuantizeLinear")
def quantize_dynamically(node: KernelNode, x: Array) -> tuple[Any, ...]:
    """Return `x` as uint8, with its scale and its zero point."""
    low, high, target = x.min(initial=0), x.max(initial=0), dtype_of(np.uint8)
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero = saturated(np.rint(-low / scale), target)
    return saturated(np.rint(x / scale) + zero, target), scale, zero


def _centered(x: Array, zero: Array | None, axis: int) -> Any:
    """Return `x` less its zero point. Sums of these are exact in float64, which is fast."""
    return x.astype(np.float64) - _by_axis(zero, x, axis)


def _by_axis(values: Array | None, x: Array, axis: int) -> Any:
    if values is None:
        return 0
    values = values.astype(np.float64)
    if values.size == 1:
        return values.reshape(())
    return along(values, axis % x.ndim, x.ndim) if values.ndim == 1 else values


@kernel("MatMulInteger")
def _integer_product(
    node: KernelNode, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None
) -> Any:
    return np.asarray(_centered(a, a_zero, -2) @ _centered(b, b_zero, -1)).astype(np.int64)


@kernel("ConvInteger")
def _integer_convolution(
    node: KernelNode, x: Array, weight: Array, x_zero: Any = None, weight_zero: Any = None
) -> Array:
    result = convolve(node, _centered(x, x_zero, 1), _centered(weight, weight_zero, 0))
    return np.asarray(result, np.int64)


def _requantized(x: Any, scale: Array, zero: Array, axis: int) -> Array:
    x, target = np.asarray(x), dtype_of(zero.dtype)
    quotient = x / _by_axis(scale, x, axis)
    if target.kind == "float":
        return convert(np.asarray(quotient + _by_axis(zero, x, axis)), target)
    return saturated(np.rint(quotient) + _by_axis(zero, x, axis), target)


@kernel("QLinearMatMul")
def _quantized_product(node: KernelNode, *inputs: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    product = _centered(a, a_zero, -2) @ _centered(b, b_zero, -1)
    scales = _by_axis(a_scale, a, -2) * _by_axis(b_scale, b, -1)
    if min(a.ndim, b.ndim) == 1 and np.ndim(scales) > 1:
        scales = scales.squeeze(-2 if a.ndim == 1 else -1)  # The product lacks that axis.
    return _requantized(product * scales, scale, zero, -2)


@kernel("QLinearConv")
def _quantized_convolution(node: KernelNode, *inputs: Array) -> Array:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = inputs
    total = convolve(node, _centered(x, x_zero, 1), _centered(weight, weight_zero, 0), *bias)
    real = total * _by_axis(x_scale, x, 1) * _by_axis(weight_scale, total, 1)
    return _requantized(real, scale, zero, 1)

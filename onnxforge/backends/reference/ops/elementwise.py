"""Operators that work on each element: arithmetic, comparisons, logic and activations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    along,
    axis_in,
    is_float,
    kernel,
    refuse_nan,
)

_erf = np.frompyfunc(math.erf, 1, 1)
_erfc = np.frompyfunc(math.erfc, 1, 1)


def erf(x: Array) -> Array:
    """Return the error function, which numpy lacks."""
    return np.asarray(_erf(x), np.float64)


def sigmoid(x: Array) -> Array:
    """Return the logistic function, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def gelu(x: Array, approximate: str = "none") -> Array:
    """Return GELU, exactly or by its "tanh" formula."""
    if approximate == "tanh":
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * np.asarray(_erfc(-x / math.sqrt(2)), np.float64)


def truncating_divide(a: Array, b: Array) -> Array:
    """Divide floats, or divide integers and round towards zero."""
    if is_float(a):
        return np.asarray(a / b)
    _refuse_zero(a, b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _refuse_zero(a: Array, divisor: Array) -> None:
    if np.size(a) and not np.all(divisor):
        raise ValueError("it divides an integer by zero")


def _power(base: Array, exponent: Array) -> Array:
    if is_float(base) or is_float(exponent):
        real = np.asarray(np.power(base.astype(np.float64), exponent.astype(np.float64)))
        if not is_float(base) and not np.all(np.abs(real) < np.iinfo(base.dtype).max + 1):
            raise NotImplementedError(f"its result does not fit {base.dtype}")
        return real
    exponent = exponent.astype(np.int64)
    if np.any((base == 0) & (exponent < 0)):
        raise ValueError("it raises the integer zero to a negative power")
    whole = np.power(base.astype(np.int64), np.abs(exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


_UNARY: dict[str, Callable[[Array], Any]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "IsNaN": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

_WITH_ATTRIBUTES: dict[str, Callable[[KernelNode, Array], Any]] = {
    "Celu": lambda n, x: np.maximum(x, 0) + np.minimum(0, n["alpha"] * np.expm1(x / n["alpha"])),
    "Elu": lambda n, x: np.where(x < 0, n["alpha"] * np.expm1(x), x),
    "Gelu": lambda n, x: gelu(x, n["approximate"]),
    "HardSigmoid": lambda n, x: np.clip(n["alpha"] * x + n["beta"], 0, 1),
    "LeakyRelu": lambda n, x: np.where(x < 0, n["alpha"] * x, x),
    "Selu": lambda n, x: n["gamma"] * np.where(x > 0, x, n["alpha"] * np.expm1(x)),
    "Swish": lambda n, x: x * sigmoid(n["alpha"] * x),
    "ThresholdedRelu": lambda n, x: np.where(x > n["alpha"], x, 0),
}

_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": truncating_divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Pow": _power,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}


@kernel(" ".join(_UNARY), wide=True)
def _unary(node: KernelNode, x: Array) -> Any:
    return _UNARY[node.op_type](x)


@kernel(" ".join(_WITH_ATTRIBUTES), wide=True)
def _activation(node: KernelNode, x: Array) -> Any:
    return _WITH_ATTRIBUTES[node.op_type](node, x)


@kernel(" ".join(_BINARY), wide=True)
def _binary(node: KernelNode, a: Array, b: Array) -> Any:
    # Before opset 7, `axis` says where the second operand lies within the first.
    if node.get("broadcast") and node.get("axis") is not None and b.size != 1:
        after = a.ndim - axis_in(a.ndim, node["axis"]) - b.ndim
        b = b.reshape(b.shape + (1,) * after)
    return _BINARY[node.op_type](a, b)


@kernel("Sum Mean Max Min", wide=True)
def _variadic(node: KernelNode, *inputs: Array) -> Any:
    combine: Any = {"Max": np.maximum, "Min": np.minimum}.get(node.op_type, np.add)
    result = reduce(combine, inputs)
    return result / len(inputs) if node.op_type == "Mean" else result


@kernel("Mod", wide=True)
def _mod(node: KernelNode, a: Array, b: Array) -> Any:
    if not is_float(a):
        _refuse_zero(a, b)
    return np.fmod(a, b) if node["fmod"] else np.mod(a, b)


@kernel("BitShift")
def _shift(node: KernelNode, x: Array, amount: Array) -> Any:
    is_left = node["direction"] == "LEFT"
    shifts_out = (amount < 0) | (amount >= 8 * x.itemsize)
    amount = np.where(shifts_out, 8 * x.itemsize - 1, amount).astype(x.dtype)
    shifted = x << amount if is_left else x >> amount
    keeps_sign = not is_left and x.dtype.kind == "i"
    return shifted if keeps_sign else np.where(shifts_out, 0, shifted)


@kernel("IsInf", wide=True)
def _is_inf(node: KernelNode, x: Array) -> Any:
    x = x.astype(np.float64, copy=False)
    positive, negative = bool(node["detect_positive"]), bool(node["detect_negative"])
    return (np.isposinf(x) & positive) | (np.isneginf(x) & negative)


@kernel("Shrink", wide=True)
def _shrink(node: KernelNode, x: Array) -> Any:
    limit, bias = node["lambd"], node["bias"]
    return np.where(x < -limit, x + bias, np.where(x > limit, x - bias, 0))


@kernel("PRelu", wide=True)
def _prelu(node: KernelNode, x: Array, slope: Array) -> Any:
    # Before opset 7 there was no broadcasting, and exporters gave a slope for each channel.
    if node.opset < 7 and slope.ndim == 1 and x.ndim > 2 and slope.size == x.shape[1]:
        slope = along(slope, 1, x.ndim)
    return np.where(x < 0, x * slope, x)


@kernel("Clip", wide=True)
def _clip(node: KernelNode, x: Array, low: Any = None, high: Any = None) -> Any:
    if node.opset < 11:
        low, high = node.get("min"), node.get("max")
    elif is_float(x):
        largest = float(ml_dtypes.finfo(node.dtypes[0]).max)  # type: ignore[no-untyped-call]
        low, high = -largest if low is None else low, largest if high is None else high
    refuse_nan(low, high)
    x = x if low is None else np.maximum(x, np.reshape(low, ()))
    return x if high is None else np.minimum(x, np.reshape(high, ()))


@kernel("Where")
def _where(node: KernelNode, condition: Array, x: Array, y: Array) -> Any:
    return np.where(condition, x, y)


@kernel("SwiGLU", wide=True)
def _swiglu(node: KernelNode, a: Array, b: Array) -> Any:
    return a * sigmoid(node["alpha"] * a) * b


@kernel("GeGLU", wide=True)
def _geglu(node: KernelNode, a: Array, b: Array) -> Any:
    return gelu(a, node["approximate"]) * b

"""Pairs of QuantizeLinear and DequantizeLinear around operators, and integer products."""

from typing import Any

import numpy as np

from onnxforge.patterns.stencil import Stencil, pattern

_DTYPES = ("float32", "float16")


def _levels(p: Stencil) -> str:
    return p.choose("levels", "uint8", "int8", "uint16")


def _parameters(p: Stencil, scale: float, offset: int = 0, dtype: str = "") -> tuple[Any, Any]:
    """Return a scale and a zero point. An offset of 0 puts zero in the middle of the range."""
    dtype = dtype or _levels(p)
    zero = np.array(offset + (128 if dtype.startswith("u") else 0), dtype)
    return p.number(scale), None if p.flag("no_zero_point") else p.constant(zero)


def _pair(p: Stencil, x: Any, scale: float = 0.04, offset: int = 0, dtype: str = "") -> Any:
    parameters = _parameters(p, scale, offset, dtype)
    return p.DequantizeLinear(p.QuantizeLinear(x, *parameters), *parameters)


def _quantized_weight(p: Stencil, shape: tuple[int, ...], axis: int) -> Any:
    # Seven bits, because x86 processors without VNNI saturate on larger products.
    levels = p.weight(shape, -60, 60, p.choose("weight", "int8", "uint8"))
    per = p.choose("scale_per", "tensor", "channel", "other_axis")
    if per == "tensor":
        return p.DequantizeLinear(levels, 0.01)
    axis = axis if per == "channel" else 1 - axis
    return p.DequantizeLinear(levels, p.weight([shape[axis]], 0.002, 0.02), axis=axis)


@pattern
def qdq_twice(p: Stencil) -> Any:
    """Two Q/DQ pairs in a row."""
    x = p.share(_pair(p, p.start((3, 8), _DTYPES, any_rank=True), p.choose("first", 0.04, 1.5)))
    scale, offset = p.choose("scale", 0.04, 0.01, 1.5), p.choose("offset", 0, 100, -128)
    return _pair(p, x, scale, offset, "int8" if p.flag("other_type") else "")


@pattern
def clip_quantize(p: Stencil) -> Any:
    """Relu or Clip, then a Q/DQ pair whose range may make it needless."""
    x = p.start((3, 8), _DTYPES, any_rank=True)
    high = p.choose("max", None, 6.0, 1.0)
    y = p.Relu(x) if high is None else p.Clip(x, min=p.choose("min", 0.0, 0.5, None), max=high)
    return _pair(p, p.share(y), p.choose("scale", 0.02, -0.02), p.choose("offset", -128, 0))


@pattern
def qdq_unary(p: Stencil) -> Any:
    """An operator of one operand between Q/DQ pairs."""
    x = p.start((1, 4, 4, 4), _DTYPES)
    scale = p.choose("scale", 0.04, -0.04)
    if not p.flag("float_input"):
        x = _pair(p, x, scale)
    window = {"kernel_shape": [2, 2], "pads": [p.choose("pads", 0, 1)] * 4}
    middles = {
        "transpose": lambda: p.Transpose(x),
        "reshape": lambda: p.Reshape(x, shape=[2, -1]),
        "max_pool": lambda: p.MaxPool(x, **window),
        "average_pool": lambda: p.AveragePool(
            x,
            **window,
            strides=[p.choose("stride", 1, 3)] * 2,
            ceil_mode=p.choose("ceil_mode", None, 1),
            count_include_pad=p.choose("count_pad", None, 1),
            dilations=[2, 2] if p.flag("dilated") else None,
        ),
        "global_pool": lambda: p.GlobalAveragePool(x),
        "sigmoid": lambda: p.Sigmoid(x),
        "leaky": lambda: p.LeakyRelu(x, alpha=p.choose("alpha", 0.25, None)),
        "softmax": lambda: p.Softmax(x, axis=p.choose("axis", -1, 1, None)),
        "reduce_min": lambda: p.ReduceMin(x, axes=[1]),
        "abs": lambda: p.Abs(x),
        "pad": lambda: p.Pad(x, pads=[0, 0, 1, 1] * 2),
        "split": lambda: p.Split(x, split=[1, x.shape[1] - 1], axis=1, outputs=2)[1],
        "resize": lambda: p.Resize(
            x, None, p.constant(np.array([1, 1, 2, 2], "f4")), mode=p.choose("mode", None, "linear")
        ),
    }
    y = p.share(middles[p.choose("op", *middles)]())
    if p.flag("float_output"):
        return y
    return _pair(p, y, p.choose("output_scale", None, 0.004) or scale, p.choose("offset", 0, 50))


@pattern
def qdq_binary(p: Stencil) -> Any:
    """An operator of two operands between Q/DQ pairs."""
    x = p.start((3, 8), _DTYPES, any_rank=True)
    op = p.choose("op", "Add", "Mul", "Concat", "Where")
    other = p.data(x.shape if op == "Concat" else p.along("operand", x))
    left = _pair(p, x)
    right = other if p.flag("float_operand") else _pair(p, other, p.choose("scale", 0.04, 0.1), 9)
    if op == "Where":
        y = p.Where(p.Greater(p.data(x.shape), 0), left, -3 if p.flag("constant") else right)
    else:
        y = p.node(op, left, right, axis=-1 if op == "Concat" else None)
    return _pair(p, p.share(y), 0.1)


@pattern
def qdq_weighted(p: Stencil) -> Any:
    """Conv, MatMul or Gemm with a quantized weight, between Q/DQ pairs."""
    op = p.choose("op", "Conv", "MatMul", "Gemm")
    x = _pair(p, p.start((1, 4, 3, 3) if op == "Conv" else (4, 4), _DTYPES))
    depth = x.shape[1]
    shape = (depth, depth, 1, 1) if op == "Conv" else (depth, depth)
    is_float = p.flag("float_weight")
    weight = p.weight(shape) if is_float else _quantized_weight(p, shape, int(op != "Conv"))
    kind = "none" if op == "MatMul" else p.choose("bias", "int32", "float", "other_scale", "none")
    if kind in ("float", "none"):
        bias = p.weight([depth], -4, 4) if kind == "float" else None
    else:
        levels = p.weight([depth], -2000, 2000, "int32")
        bias = p.DequantizeLinear(levels, 0.04 * 0.01 if kind == "int32" else 0.002)
    attributes: dict[str, Any] = {}
    if op == "Gemm":
        attributes = {"alpha": p.choose("alpha", None, 2.0), "beta": p.choose("beta", None, 0.5)}
        attributes["transB"] = p.choose("trans_b", None, 1)
    y = p.share(p.node(op, x, weight, bias, **attributes))
    if p.flag("relu"):
        y = p.Relu(y)
    return y if p.flag("float_output") else _pair(p, y, 0.08)


@pattern
def dynamic_matmul(p: Stencil) -> Any:
    """MatMulInteger of a dynamically quantized input, scaled back to floats."""
    x = p.start((2, 4, 4), ("float32",), any_rank=True)
    levels, scale, zero = p.DynamicQuantizeLinear(x, outputs=3)
    dtype = p.choose("weight", "int8", "uint8")
    weight = p.weight((x.shape[-1], 4), -60, 60, dtype)
    weight_zero = p.weight([4] if p.flag("zero_per_column") else [], 0, 3, dtype)
    product = p.MatMulInteger(levels, weight, None if p.flag("no_zero") else zero, weight_zero)
    scales = p.Mul(scale, p.weight(p.along("scale", product), 0.005, 0.02))
    y = p.share(p.Mul(p.cast(product, "float32"), scales))
    return y if p.flag("no_bias") else p.Add(y, p.weight(p.along("bias", y), -4, 4))


@pattern
def blocked_matmul(p: Stencil) -> Any:
    """MatMul with a weight that is quantized in blocks."""
    x = p.start((2, 32), _DTYPES)
    depth, block = x.shape[-1], p.choose("block", 16, 32, 8)
    dtype, axis = p.choose("levels", "int4", "uint4", "int8"), p.choose("axis", 0, 1)
    shape = [depth, 4]
    levels = p.weight(shape, 0, 7, dtype)
    shape[axis] = -(-shape[axis] // block)
    zero = p.weight(shape, 0, 7, dtype) if p.flag("zero_point") else None
    weight = p.DequantizeLinear(
        levels, p.weight(shape, 0.05, 0.2), zero, axis=axis, block_size=block
    )
    y = p.MatMul(x, p.share(weight))
    return p.Add(y, p.weight(p.along("bias", y), -9, 9)) if p.flag("biased") else y

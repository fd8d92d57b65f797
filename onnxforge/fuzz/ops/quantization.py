"""Proposers for quantization, and for products of quantized values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxforge.fuzz.draft import DraftValue
from onnxforge.fuzz.ops.convolution import convolution_shapes
from onnxforge.fuzz.ops.matrices import right_factor
from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.fuzz.settings import Refused

# Some processors add pairs of products in 16 bits, as their runtimes document.
_SEVEN_BITS = (-63, 63)


def _scale(p: Proposal, index: int, shape: Sequence[int], most: float = 0.3) -> DraftValue:
    return p.given(p.draft.array(p.dtype(index), shape, most / 15, most))


def _zero_point(p: Proposal, index: int, shape: Sequence[int]) -> DraftValue:
    dtype = p.dtype(index)
    if dtype.kind == "float" or dtype.bits > 16:
        return p.given(p.draft.array(dtype, shape, 0, 0))
    low, high = p.pick((0, 0), (-9, 9), (-128, 255)) if dtype.bits >= 8 else (-8, 15)
    return p.given(p.draft.array(dtype, shape, low, high))


@proposes("DequantizeLinear QuantizeLinear")
def _linear(p: Proposal) -> list[Any]:
    x, each = p.first(), []
    if p.has("axis") and x.rank and p.chance(0.5):
        axis = p.set("axis", p.axis(x.rank))
        each = [x.shape[axis]]
        if x.shape[axis] > 2 and (block := p.vary("block_size", 2)):
            each = list(x.shape)
            each[axis] = -(-x.shape[axis] // block)
    if p.name == "QuantizeLinear":
        if x.dtype.kind != "float":
            raise Refused("the spec leaves the precision of the division open")
        if p.opset >= 19:
            p.bind(1, x.dtype)
        if p.dtype(2).kind == "float":
            p.vary("saturate", 0, 1)
    if p.dtype(1).kind != "float" or p.dtype(1).bits < 16:
        raise Refused("the scale has no such values")
    zero_point = _zero_point(p, 2, each)
    powers = np.asarray(2.0 ** p.draft.numbers.integers(-3, 2, each)).astype(p.dtype(1).numpy)
    scale = p.given(powers) if p.chance(0.35) else _scale(p, 1, each)
    if p.chance(0.75):
        return [x, scale, zero_point]
    if p.name == "QuantizeLinear":
        p.vary("output_dtype", p.dtype(2).number)
    return [x, scale]


@proposes("DynamicQuantizeLinear")
def _dynamic(p: Proposal) -> list[Any]:
    p.outputs = 3
    x = p.first(1)
    if not x.data.any():
        raise Refused("the scale would be zero")
    return [x]


def _factors(p: Proposal, weight_index: int) -> tuple[DraftValue, DraftValue, list[int]]:
    """Return both factors, and the shape of the second one's scale and zero point."""
    if "Conv" in p.name:
        x, shape = convolution_shapes(p)
        each = shape[:1]
    else:
        x = p.first(1, 4)
        shape = right_factor(p, x)
        each = shape[-1:] if len(shape) == 2 else []
    if x.dtype.kind == "float" or p.dtype(weight_index).kind == "float":
        raise Refused("the spec leaves the precision of the sums open")
    return x, p.tensor(weight_index, shape, _SEVEN_BITS), p.pick([], [], each)


@proposes("ConvInteger MatMulInteger")
def _integer_product(p: Proposal) -> list[Any]:
    x, weight, each = _factors(p, 1)
    return [x, weight, p.maybe(_zero_point(p, 2, [])), p.maybe(_zero_point(p, 3, each))]


@proposes("QLinearConv QLinearMatMul")
def _quantized_product(p: Proposal) -> list[Any]:
    x, weight, each = _factors(p, 3)
    if p.chance(0.8):
        p.bind(7, x.dtype)
    operands: list[Any] = [x, _scale(p, 1, []), _zero_point(p, 2, [])]
    operands += [weight, _scale(p, 4, each), _zero_point(p, 5, each)]
    operands += [_scale(p, 6, [], most=4), _zero_point(p, 7, [])]
    if p.name == "QLinearConv":
        operands.append(p.maybe(p.tensor(8, weight.shape[:1], (-300, 300))))
    return operands

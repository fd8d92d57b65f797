"""MatMul and Gemm with their neighbours, and attention."""

import math
from typing import Any

import numpy as np

from onnxforge.patterns.activations import activation
from onnxforge.patterns.normalization import batch_norm
from onnxforge.patterns.stencil import NUMBERS, Stencil, pattern


def _right_operand(p: Stencil, x: Any) -> Any:
    depth = x.shape[-1]
    shapes = {
        "matrix": (depth, 4),
        "vector": (depth,),
        "batch": (2, 1, depth, 4),
        "one": (depth, 1),
    }
    return p.weight(shapes[p.choose("weight", *shapes)], -2, 2)


def _left_operand(p: Stencil, dtypes: tuple[str, ...] = NUMBERS) -> Any:
    return p.start((2, 4, 4)[-p.choose("rank", 2, 1, 3) :], dtypes)


@pattern
def matmul_add(p: Stencil) -> Any:
    """MatMul, then a bias."""
    x = _left_operand(p)
    product = p.share(p.MatMul(x, _right_operand(p, x)))
    y = p.Add(product, product if p.flag("doubled") else p.weight(p.along("bias", product)))
    return activation(p, y) if p.flag("activated") else y


@pattern
def matmul_scale(p: Stencil) -> Any:
    """MatMul with a factor on an operand or on its result."""
    x = _left_operand(p)
    other = p.data((x.shape[-1], 4))
    op, place = p.choose("op", "Mul", "Div"), p.choose("on", "result", "left", "right", "all")
    factor = p.constant(np.full((1,) * p.choose("factor_rank", 0, 1, 4), 3, p.dtype))

    def scaled(value: Any, here: str) -> Any:
        return p.node(op, value, factor) if place in (here, "all") else value

    return scaled(p.share(p.MatMul(scaled(x, "left"), scaled(other, "right"))), "result")


@pattern
def transpose_matmul(p: Stencil) -> Any:
    """MatMul of a transposed operand."""
    x = p.start((3,) * p.choose("rank", 3, 1, 2, 4), NUMBERS)
    axes = list(range(len(x.shape)))
    orders = {
        "last_two": axes[:-2] + axes[-2:][::-1],
        "none": None,
        "same": axes,
        "batch": axes[1:-1] + axes[:1] + axes[1:][-1:],
        "rotated": axes[1:] + axes[:1],
    }
    turned = p.share(p.Transpose(x, perm=orders[p.choose("perm", *orders)]))
    if p.flag("cast"):
        turned = p.cast(turned, "float32")
        p.dtype = turned.dtype
    side = p.choose("side", "left", "right", "both")
    if side == "both":
        return p.MatMul(turned, turned)
    depth = turned.shape[-1 if side == "left" else -2 :][0]
    other = p.data((depth,) * p.choose("other_rank", len(axes), 1, 5))
    return p.MatMul(turned, other) if side == "left" else p.MatMul(other, turned)


def _gemm(p: Stencil, a: Any, b: Any) -> Any:
    bias = p.weight(a.shape[-1:]) if p.flag("bias") else None
    return p.Gemm(
        a,
        b,
        bias,
        alpha=p.choose("gemm_alpha", None, 2.0),
        beta=p.choose("beta", None, 0.5, 0.0),
        transA=p.choose("trans_a", None, 1),
        transB=p.choose("trans_b", None, 1),
    )


@pattern
def transpose_gemm(p: Stencil) -> Any:
    """Gemm with a Transpose before or after it."""
    x = p.start((4, 4))
    place = p.choose("on", "left", "right", "result", "all")
    perm = [0, 1] if p.flag("same_order") else [1, 0]

    def turned(value: Any, here: str) -> Any:
        return p.Transpose(value, perm=perm) if place in (here, "all") else value

    left = turned(x, "left")
    right = left if p.flag("squared") else turned(p.data(x.shape), "right")
    return turned(p.share(_gemm(p, left, right)), "result")


@pattern
def gemm_follower(p: Stencil) -> Any:
    """Gemm, then a Sum or an activation."""
    x = p.start((4, 4))
    y = p.share(_gemm(p, x, p.weight(x.shape)))
    follower = p.choose("follower", "Sum", "Add", "activation")
    if follower == "activation":
        return activation(p, y)
    terms = [p.data(p.along("term", y))]
    return p.node(follower, y, *terms, *([x] if follower == "Sum" and p.flag("three") else []))


@pattern
def matmul_batch_norm(p: Stencil) -> Any:
    """MatMul, then BatchNormalization."""
    x = p.start((4,) * p.choose("rank", 2, 3))
    y = p.share(p.MatMul(x, p.weight((x.shape[-1], 4))))
    between = p.choose("between", None, "reshape", "transpose", "regroup")
    if between == "transpose":
        y = p.Transpose(y)
    elif between is not None:
        y = p.Reshape(y, shape=[-1, 4] if between == "reshape" else [-1, 4, x.shape[0]])
    return batch_norm(p, y)


@pattern
def attention(p: Stencil) -> Any:
    """Self-attention as BERT exports it, from its LayerNormalization to its residual."""
    x = p.start((2, 4, 8))
    batch, length, width = x.shape
    heads = p.choose("heads", 2, 1)
    x = p.LayerNormalization(x, p.weight([width]), p.weight([width]))

    def linear(value: Any) -> Any:
        return p.Add(p.MatMul(value, p.weight([width, width])), p.weight([width]))

    def split(perm: list[int]) -> Any:
        return p.Transpose(p.Reshape(linear(x), shape=[0, 0, heads, width // heads]), perm=perm)

    scores = p.MatMul(split([0, 2, 1, 3]), split([0, 2, 3, 1]))
    scores = p.Div(scores, p.choose("divisor", None, 5) or math.sqrt(width // heads))
    if not p.flag("unmasked"):
        mask = p.data((batch, length), 0, p.choose("mask_max", 1, 2), "int64")
        mask = p.cast(p.Unsqueeze(p.Unsqueeze(mask, axes=[1]), axes=[2]), x.dtype)
        scores = p.Add(scores, p.Mul(p.Sub(1, mask), p.choose("mask_value", -10, -1)))
    weights = p.share(p.Softmax(scores, axis=p.choose("axis", 3, -1, 2)))
    mixed = p.Transpose(p.MatMul(weights, split([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return p.Add(linear(p.Reshape(mixed, shape=[0, 0, width])), x)


@pattern
def scaled_dot_product(p: Stencil) -> Any:
    """Attention on heads that are already split."""
    query = p.start((1, 2, 4, 4))
    key, value = (p.data(query.shape, -1, 1) for _ in range(2))
    scores = p.Mul(p.MatMul(query, p.Transpose(key, perm=[0, 1, 3, 2])), p.choose("scale", 0.5, -1))
    mask = p.choose("mask", "added", "where", "none")
    if mask == "added":
        scores = p.Add(scores, p.data(p.along("bias", scores)))
    elif mask == "where":
        scores = p.Where(p.constant(np.tri(query.shape[2], dtype=bool)), scores, -100)
    return p.MatMul(p.share(p.Softmax(scores, axis=p.choose("axis", -1, 2))), value)


@pattern
def rotary_embedding(p: Stencil) -> Any:
    """Rotary embedding by Slice, Neg and Concat."""
    x = p.start((1, 2, 3, 8))
    cut, width = p.choose("cut", x.shape[-1] // 2, 1), x.shape[-1]
    first = p.Slice(x, starts=[0], ends=[cut], axes=[-1])
    second = p.Slice(x, starts=[cut], ends=[width], axes=[-1])
    halves = (second, p.Neg(first)) if p.flag("other_sign") else (p.Neg(second), first)
    turned = p.share(p.Concat(*halves, axis=-1))
    return p.Add(p.Mul(x, p.data(x.shape[-2:])), p.Mul(turned, p.data(x.shape[-2:])))

"""Matrix products, and attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, is_float, kernel
from onnxforge.backends.reference.ops.reductions import softmax


@kernel("MatMul", wide=True)
def _matmul(node: KernelNode, a: Array, b: Array) -> Any:
    return np.matmul(a, b)


@kernel("Gemm", wide=True)
def _gemm(node: KernelNode, a: Array, b: Array, c: Array | None = None) -> Any:
    if node.opset < 29 and (a.ndim, b.ndim) != (2, 2):
        raise ValueError("its operands must be matrices")
    a = a.swapaxes(-1, -2) if node["transA"] and a.ndim > 1 else a
    product = _scaled(np.asarray(a @ (b.T if node["transB"] else b)), node["alpha"])
    if c is None or node["beta"] == 0:
        return product
    return product + np.broadcast_to(_scaled(c, node["beta"]), product.shape)


def _scaled(x: Array, factor: float) -> Any:
    if is_float(x):
        return x * factor
    if not factor.is_integer():
        raise NotImplementedError("the spec does not say how a fraction of an integer is rounded")
    return x * np.array(int(factor)).astype(x.dtype)


@kernel("Einsum", wide=True)
def _einsum(node: KernelNode, *inputs: Array) -> Any:
    equation = node["equation"].replace(" ", "")
    terms, arrow, output = equation.partition("->")
    optimize = sum(x.size for x in inputs) > 1000
    if arrow and "..." in terms and "..." not in output:
        # numpy refuses to sum over an ellipsis.
        kept = np.einsum(f"{terms}->...{output}", *inputs, optimize=optimize)
        return kept.sum(tuple(range(kept.ndim - len(output))))
    return np.einsum(equation, *inputs, optimize=optimize)


@kernel("Det", wide=True)
def _determinant(node: KernelNode, x: Array) -> Any:
    return np.linalg.det(x)


def split_heads(x: Array, heads: int) -> Array:
    """Turn [batch, length, heads * size] into [batch, heads, length, size]."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    """Turn [batch, heads, length, size] into [batch, length, heads * size]."""
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


@kernel("Attention", since=23, wide=True)
def _attention(
    node: KernelNode,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    is_flat = query.ndim == 3
    if is_flat:
        query = split_heads(query, node["q_num_heads"])
        key, value = (split_heads(x, node["kv_num_heads"]) for x in (key, value))
    offset: Any = 0
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    elif lengths is not None:
        offset = lengths.reshape(-1, 1, 1, 1) - query.shape[2]
    group = query.shape[1] // key.shape[1]
    scale = node.get("scale", query.shape[3] ** -0.5)
    raw = query @ key.repeat(group, 1).swapaxes(2, 3) * scale
    capped = node["softcap"] * np.tanh(raw / node["softcap"]) if node["softcap"] > 0 else raw
    bias = attention_bias(node, mask, lengths, offset, raw.shape)
    biased = capped + bias
    weights = np.where(np.isneginf(bias).all(-1, keepdims=True), 0, softmax(biased, -1))
    result = weights @ value.repeat(group, 1)
    stage = (raw, capped, biased, weights)[node["qk_matmul_output_mode"]]
    return merge_heads(result) if is_flat else result, key, value, stage


def attention_bias(
    node: KernelNode, mask: Array | None, lengths: Array | None, offset: Any, shape: Sequence[int]
) -> Array:
    """Return what Attention adds to its scores: minus infinity where a key is hidden."""
    keys = np.arange(shape[3])
    ahead = keys - (np.arange(shape[2])[:, None] + offset)
    visible = np.ones(ahead.shape, bool)
    if node["is_causal"]:
        visible &= ahead <= 0
    if (left := node.get("left_window_size", -1)) >= 0:
        visible &= ahead >= -left
    if (right := node.get("right_window_size", -1)) >= 0:
        visible &= ahead <= right
    if lengths is not None:
        visible = visible & (keys < lengths.reshape(-1, 1, 1, 1))
    bias = np.where(visible, 0.0, -np.inf)
    if mask is None:
        return bias
    mask = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    if mask.ndim and mask.shape[-1] < shape[3]:
        if mask.shape[-1] == 1:
            raise NotImplementedError("a mask of one key may be broadcast or padded")
        widths = [(0, 0)] * (mask.ndim - 1) + [(0, shape[3] - mask.shape[-1])]
        mask = np.pad(mask, widths, constant_values=-np.inf)
    return np.asarray(bias + mask)


@kernel("RotaryEmbedding", since=23, wide=True)
def _rotary(node: KernelNode, x: Array, cos: Array, sin: Array, positions: Any = None) -> Array:
    heads = split_heads(x, node["num_heads"]) if x.ndim == 3 else x
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    size = node["rotary_embedding_dim"] or heads.shape[3]
    result = rotate(heads, cos[:, None], sin[:, None], size, bool(node["interleaved"]))
    return merge_heads(result) if x.ndim == 3 else result


def rotate(x: Array, cos: Array, sin: Array, size: int, interleaved: bool) -> Array:
    """Rotate the first `size` elements of the last axis, in pairs."""
    half = size // 2
    first = slice(0, size, 2) if interleaved else slice(half)
    second = slice(1, size, 2) if interleaved else slice(half, size)
    cos, sin, result = cos[..., :half], sin[..., :half], x.copy()
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., first] * sin + x[..., second] * cos
    return result

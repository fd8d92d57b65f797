"""The operators of onnxruntime's domain that our architectures write, from its documentation."""

from functools import partial
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, kernel
from onnxforge.backends.reference.ops.elementwise import erf
from onnxforge.backends.reference.ops.matrices import merge_heads, rotate, split_heads

_operator = partial(kernel, domain="com.microsoft", wide=True, like_input=True)
_MASK_FILTER = -10000.0
_EPSILON = 1e-12


def _refuse(node: KernelNode, inputs: tuple[Any, ...], *attributes: str) -> None:
    """Refuse further inputs, and attributes that are not zero, which would change the result."""
    if any(value is not None for value in inputs):
        raise NotImplementedError("the reference does not know all of its optional inputs")
    for name in attributes:
        if node.get(name) not in (None, 0, "NONE"):
            raise NotImplementedError(f"the reference does not know its attribute '{name}'")


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


@_operator("Gelu BiasGelu")
def _gelu(node: KernelNode, x: Array, bias: Array | None = None) -> Array:
    x = _plus(x, bias)
    return np.asarray(x * (1 + erf(x / np.sqrt(2))) / 2)


@_operator("FastGelu")
def _fast_gelu(node: KernelNode, x: Array, bias: Array | None = None) -> Array:
    x = _plus(x, bias)
    return np.asarray(x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2)


@_operator("QuickGelu")
def _quick_gelu(node: KernelNode, x: Array) -> Array:
    return np.asarray(x / (1 + np.exp(-node.get("alpha", 1.702) * x)))


def _normalized(node: KernelNode, x: Array, scale: Array, centred: bool = True) -> Array:
    x = x - x.mean(-1, keepdims=True) if centred else x
    epsilon = node.get("epsilon", _EPSILON)
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * scale)


@_operator("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_norm(node: KernelNode, x: Array, skip: Array, scale: Array, *rest: Any) -> Any:
    if node.wants(1) or node.wants(2):
        raise NotImplementedError("the reference does not give its statistics")
    centred = node.op_type == "SkipLayerNormalization"
    shift, bias = [*([] if centred else [None]), *rest, None, None][:2]
    total = _plus(x + skip, bias)
    return _plus(_normalized(node, total, scale, centred), shift), None, None, total


@_operator("EmbedLayerNormalization", like_input=False)
def _embed(
    node: KernelNode,
    ids: Array,
    segments: Any,
    words: Array,
    places: Array,
    kinds: Any,
    scale: Array,
    shift: Array,
    mask: Any = None,
    positions: Any = None,
) -> Any:
    positions = np.arange(ids.shape[1]) if positions is None else positions
    if any(index is not None and (index < 0).any() for index in (ids, segments, positions)):
        raise ValueError("an index is negative")
    total = _plus(words[ids] + places[positions], None if segments is None else kinds[segments])
    lengths = np.zeros(len(ids)) if mask is None else (mask == 1).sum(axis=1)
    normed, dtype = _normalized(node, total, scale) + shift, node.dtypes[2]
    return normed.astype(dtype), lengths.astype(np.int32), total.astype(dtype)


@_operator("RotaryEmbedding")
def _rotary(node: KernelNode, x: Array, positions: Array, cos: Array, sin: Array) -> Array:
    _refuse(node, (), "is_packed_batching")
    size = node.get("rotary_embedding_dim") or 2 * cos.shape[1]
    heads = split_heads(x, node.get("num_heads") or x.shape[2] // size) if x.ndim == 3 else x
    if positions.size == 1:
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    cos, sin = cos[positions][:, None], sin[positions][:, None]
    turned = rotate(heads, cos, sin, size, bool(node.get("interleaved")))
    return merge_heads(turned) if x.ndim == 3 else turned


def _attend(
    node: KernelNode, query: Array, key: Array, value: Array, bias: Any, sinks: Any = None
) -> Array:
    """From heads to [batch, queries, width]. Groups of query heads share a key head."""
    key, value = (np.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    scores = query @ key.swapaxes(2, 3) * (node.get("scale") or query.shape[3] ** -0.5)
    if cap := node.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    scores = scores + bias
    sink = -np.inf if sinks is None else sinks[:, None, None]
    peak = np.maximum(scores.max(-1, keepdims=True), sink)
    shares = np.exp(scores - peak)
    return merge_heads(shares / (shares.sum(-1, keepdims=True) + np.exp(sink - peak)) @ value)


def _key_bias(node: KernelNode, mask: Array | None, bias: Array | None) -> Any:
    if mask is None:
        return 0 if bias is None else bias
    if mask.ndim != 2:
        raise NotImplementedError("the reference knows only a mask of [batch, keys]")
    hidden = np.where(mask > 0, 0, node.get("mask_filter_value", _MASK_FILTER))
    return _plus(hidden[:, None, None], bias)


@_operator("Attention")
def _packed_attention(
    node: KernelNode,
    x: Array,
    weight: Array,
    offset: Any = None,
    mask: Any = None,
    past: Any = None,
    bias: Any = None,
    *rest: Any,
) -> Array:
    _refuse(node, (past, *rest), "unidirectional", "do_rotary", "past_present_share_buffer")
    widths = node.get("qkv_hidden_sizes") or [weight.shape[1] // 3] * 3
    parts = np.split(_plus(x @ weight, offset), np.cumsum(widths[:2]), axis=2)
    query, key, value = (split_heads(part, node["num_heads"]) for part in parts)
    return _attend(node, query, key, value, _key_bias(node, mask, bias))


@_operator("MultiHeadAttention")
def _multi_head_attention(node: KernelNode, query: Array, *rest: Any) -> Any:
    key, value, offset, mask, bias, past_key, past_value = [*rest, *[None] * 7][:7]
    _refuse(node, (offset, *rest[7:]), "unidirectional")
    if key is None or value is None:
        raise NotImplementedError("the reference does not know packed queries and keys")
    query, key, value = (
        split_heads(x, node["num_heads"]) if x.ndim == 3 else x for x in (query, key, value)
    )
    if past_key is not None:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    return _attend(node, query, key, value, _key_bias(node, mask, bias)), key, value


@_operator("GroupQueryAttention")
def _group_query_attention(
    node: KernelNode,
    query: Array,
    key: Any,
    value: Any,
    past_key: Any,
    past_value: Any,
    last_keys: Array,
    total: Array,
    *rest: Any,
) -> Any:
    cos, sin, positions, bias, sinks = [*rest, *[None] * 5][:5]
    _refuse(
        node,
        (cos, sin, positions, *rest[5:]),
        "do_rotary",
        "sliding_window_cache",
        "k_quant_type",
        "v_quant_type",
    )
    if key is None or node.get("smooth_softmax") == 1 or node.get("causal") == 0:
        raise NotImplementedError("the reference knows only causal attention of separate keys")
    key, value = (split_heads(x, node["kv_num_heads"]) for x in (key, value))
    if past_key is not None:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    keys = key.shape[2]
    if (last_keys != keys - 1).any() or total.item() != keys:
        raise NotImplementedError("the reference knows only a cache whose rows are all full")
    behind = np.arange(keys - query.shape[1], keys)[:, None] - np.arange(keys)
    window = node.get("local_window_size", -1)
    visible = (behind >= 0) & (behind < (window if window > 0 else keys))
    bias = _plus(np.where(visible, 0, -np.inf), bias)
    return _attend(node, split_heads(query, node["num_heads"]), key, value, bias, sinks), key, value


@_operator("MatMulNBits")
def _matmul_bits(
    node: KernelNode,
    x: Array,
    packed: Array,
    scales: Array,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
) -> Array:
    _refuse(node, (groups,), "weight_prepacked")
    if node.get("accuracy_level", 0) > 1:
        raise NotImplementedError("its accuracy_level lets a runtime round the input")
    bits, columns = node.get("bits", 4), node["N"]
    if 8 % bits:
        raise NotImplementedError(f"the reference does not know levels of {bits} bits")

    def unpacked(data: Array) -> Array:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray(data.reshape(columns, -1, 1) >> shifts & 2**bits - 1).reshape(columns, -1)

    scales = scales.reshape(columns, -1, 1)
    if zeros is None:
        zeros = np.full_like(scales, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = unpacked(zeros)[:, : scales.shape[1]].astype(np.float64)
    levels = unpacked(packed).reshape(columns, -1, node["block_size"]) - zeros.reshape(scales.shape)
    return _plus(x @ (levels * scales).reshape(columns, -1)[:, : node["K"]].T, bias)

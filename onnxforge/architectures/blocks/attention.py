"""Attention. Between its projections, values are [batch, heads, tokens, head size]."""

import math

from onnxforge.architectures.blocks.activations import soft_capped
from onnxforge.architectures.blocks.fused_attention import (
    AttentionOperands,
    onnxruntime_attention,
    standard_attention,
)
from onnxforge.architectures.blocks.fusion import made_by
from onnxforge.architectures.blocks.head_layout import (
    SWAP_HEADS_AND_TOKENS,
    merge_heads,
    repeat_heads,
    split_heads,
)
from onnxforge.architectures.blocks.layers import Linear, linear
from onnxforge.architectures.blocks.shapes import length, sizes, width
from onnxforge.architectures.blocks.text_inputs import KeyValue, KeyValueCache, Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# The modules that project the queries, the keys and the values.
Names = tuple[str, str, str]
Heads = tuple[Value, Value, Value]

BERT_NAMES = ("query", "key", "value")
BART_NAMES = ("q_proj", "k_proj", "v_proj")

_FUSED = {"fused": standard_attention, "onnxruntime": onnxruntime_attention}


def key_value_heads(config: Config) -> int:
    """How many heads the keys and values have. Groups of query heads may share one."""
    if config.knows("num_key_value_heads") and config.get("num_key_value_heads") is not None:
        config.quotient("num_attention_heads", "num_key_value_heads")
        return config.size("num_key_value_heads")
    return config.size("num_attention_heads")


def linear_but_keys_unbiased(net: Net, x: Value, size: int) -> Value:
    """`linear`, without a bias in the module of the keys."""
    return linear(net, x, size, bias=not net.prefix.endswith((".key.", ".k_proj.")))


def project_query(net: Net, x: Value, project: Linear = linear) -> Value:
    """The query heads, made by the module `net`."""
    heads = net.config.size("num_attention_heads")
    return split_heads(net, project(net, x, heads * net.config.head_size), heads)


def project_key_value(net: Net, x: Value, names: Names, project: Linear = linear) -> KeyValue:
    """The key and value heads, each made by a module of its own."""
    heads = key_value_heads(net.config)
    size = heads * net.config.head_size
    return KeyValue(*(split_heads(net, project(net[name], x, size), heads) for name in names[1:]))


def project_separate(net: Net, x: Value, names: Names, project: Linear = linear) -> Heads:
    """Queries, keys and values from three modules."""
    return project_query(net[names[0]], x, project), *project_key_value(net, x, names, project)


def project_fused(
    net: Net, x: Value, project: Linear = linear, groups: int = 1, shared_heads: int | None = None
) -> Heads:
    """Queries, keys and values from the one module `net`.

    Its outputs come in `groups` runs, each with its share of the queries, then of the keys, then
    of the values. The keys and values have `shared_heads` heads, if they have fewer.
    """
    heads, size = net.config.size("num_attention_heads"), net.config.head_size
    counts = [heads, shared_heads or heads, shared_heads or heads]
    fused = project(net, x, sum(counts) * size)
    if groups > 1:
        fused = net.g.Reshape(fused, [0, 0, groups, sum(counts) * size // groups])
    parts = net.g.Split(fused, [count * size // groups for count in counts], axis=-1)
    query, key, value = (
        split_heads(net, part, count, size) for part, count in zip(parts, counts, strict=True)
    )
    return query, key, value


def scores(net: Net, query: Value, key: Value, scale: float | None = None) -> Value:
    """Each query's product with each key, times `scale`: by default 1 / sqrt(head size)."""
    g, root = net.g, math.sqrt(width(query))
    key = repeat_heads(net, key, width(query, 1))
    if net.style == "export":
        net.use_style()
        split = made_by(key, "Transpose", perm=SWAP_HEADS_AND_TOKENS)
        keys = (
            g.Transpose(split[0], perm=[0, 2, 3, 1])
            if split
            else g.Transpose(key, perm=[0, 1, 3, 2])
        )
        if scale is None:
            return g.Div(g.MatMul(query, keys), root)
    else:
        keys = g.Transpose(key, perm=[0, 1, 3, 2])
    scale = 1 / root if scale is None else scale
    # Scaling before the product keeps float16 in range.
    return g.MatMul(query if scale == 1 else g.Mul(query, scale), keys)


def weigh(net: Net, logits: Value, value: Value, heads: int, sinks: Value | None = None) -> Value:
    """The values averaged by the softmax of `logits`, with the heads merged."""
    g = net.g
    if sinks is None:
        shares = g.Softmax(logits, axis=3)
    else:
        column = g.Expand(
            g.Reshape(sinks, [-1, 1, 1]), g.Concat(sizes(net, logits, 0, 3), [1], axis=0)
        )
        shares = g.Slice(g.Softmax(g.Concat(logits, column, axis=3), axis=3), [0], [-1], [3])
    mixed, size = g.MatMul(shares, repeat_heads(net, value, heads)), heads * width(value)
    if net.style == "export" and (states := _projected_without_bias(value)) is not None:
        # Optimisers find T5's attention by the batch size that it reads from its input.
        shape = g.Concat(g.Unsqueeze(length(net, states, 0), axes=[0]), [-1], [size], axis=0)
        merged = g.Reshape(g.Transpose(mixed, perm=SWAP_HEADS_AND_TOKENS), shape)
        return g.declare(merged, net.dtype, [mixed.shape[0], mixed.shape[2], size])
    return merge_heads(net, mixed, size)


def _projected_without_bias(heads: Value) -> Value | None:
    """The input of the linear map that these heads were split from, if it has no bias."""
    x = heads
    for op_type in ("Transpose", "Reshape", "MatMul"):
        if not (inputs := made_by(x, op_type)):
            return None
        x = inputs[0]
    return x


def attend(
    net: Net,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    scale: float | None = None,
    *,
    softcap: float | None = None,
    sinks: Value | None = None,
    cache: KeyValueCache | None = None,
) -> Value:
    """Scaled dot-product attention, giving [batch, queries, heads * head size].

    `softcap` bounds the scores by a tanh, before the bias. `sinks` has a further score for each
    head, which takes its share of the softmax and has no value. `cache` is extended by the keys
    and values, and its past ones are attended to as well.
    """
    g = net.g
    parts = AttentionOperands(query, key, value, bias, scale, softcap, sinks, cache)
    if fused := _FUSED.get(net.style):
        with net.scope():
            return fused(net, parts)
    parts = parts.with_past_joined(net)
    with net.scope():
        logits = soft_capped(net, scores(net, query, parts.key, scale), softcap)
        if bias is not None:
            logits = g.Add(logits, bias)
        return weigh(net, logits, parts.value, parts.heads, sinks)


def self_attention(
    net: Net,
    x: Value,
    names: Names,
    bias: Value | None = None,
    cache: KeyValueCache | None = None,
    project: Linear = linear,
    scale: float | None = None,
) -> Value:
    """Attention of `x` to itself and its past, up to but not including the output projection."""
    return attend(net, *project_separate(net, x, names, project), bias, scale, cache=cache)


def cross_attention(
    net: Net,
    x: Value,
    names: Names,
    bias: Value | None,
    text: Text,
    project: Linear = linear,
    scale: float | None = None,
) -> Value:
    """Attention of `x` to the encoder's states, up to but not including the output projection."""
    key, value = text.cache.cross(lambda: project_key_value(net, memory_of(text), names, project))
    return attend(net, project_query(net[names[0]], x, project), key, value, bias, scale)


def memory_of(text: Text) -> Value:
    """The encoder's states, which a step without cached cross-attention must have."""
    if text.memory is None or text.memory.states is None:
        raise ValueError("cross-attention needs the encoder's states or their cache")
    return text.memory.states

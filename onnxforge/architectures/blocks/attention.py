"""Attention. Between its projections, values are [batch, heads, tokens, head size]."""

import math

from onnxforge.architectures.blocks.layers import Linear, linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import KeyValue, KeyValueCache, Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# The modules that project the queries, the keys and the values.
Names = tuple[str, str, str]
Heads = tuple[Value, Value, Value]

BERT_NAMES = ("query", "key", "value")
BART_NAMES = ("q_proj", "k_proj", "v_proj")


def key_value_heads(config: Config) -> int:
    """How many heads the keys and values have. Groups of query heads may share one."""
    if config.knows("num_key_value_heads") and config.get("num_key_value_heads") is not None:
        config.quotient("num_attention_heads", "num_key_value_heads")
        return config.size("num_key_value_heads")
    return config.size("num_attention_heads")


def split_heads(net: Net, x: Value, heads: int, size: int | None = None) -> Value:
    """From [batch, tokens, ...] to heads of `size`, which by default share the last axis."""
    shape = [0, 0, heads, size or width(x) // heads]
    return net.g.Transpose(net.g.Reshape(x, shape), perm=[0, 2, 1, 3])


def merge_heads(net: Net, x: Value, size: int) -> Value:
    """From heads back to [batch, tokens, size]."""
    return net.g.Reshape(net.g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, size])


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
    scale = 1 / math.sqrt(width(query)) if scale is None else scale
    keys = net.g.Transpose(_shared(net, key, width(query, 1)), perm=[0, 1, 3, 2])
    # Scaling before the product keeps float16 in range.
    return net.g.MatMul(query if scale == 1 else net.g.Mul(query, scale), keys)


def weigh(net: Net, logits: Value, value: Value, heads: int) -> Value:
    """The values averaged by the softmax of `logits`, with the heads merged."""
    mixed = net.g.MatMul(net.g.Softmax(logits, axis=3), _shared(net, value, heads))
    return merge_heads(net, mixed, heads * width(value))


def attend(
    net: Net,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    scale: float | None = None,
) -> Value:
    """Scaled dot-product attention, giving [batch, queries, heads * head size]."""
    with net.scope():
        logits = scores(net, query, key, scale)
        if bias is not None:
            logits = net.g.Add(logits, bias)
        return weigh(net, logits, value, width(query, 1))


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
    query, key, value = project_separate(net, x, names, project)
    if cache is not None:
        key, value = cache.extend(net, key, value)
    return attend(net, query, key, value, bias, scale)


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


def _shared(net: Net, x: Value, heads: int) -> Value:
    """Repeat each key or value head for the query heads of its group."""
    own = width(x, 1)
    if own in (1, heads):
        return x
    return net.g.Gather(x, [head * own // heads for head in range(heads)], axis=1)

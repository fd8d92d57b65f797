"""Attention as one node: the standard operator, or one of onnxruntime's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxforge.architectures.blocks.fusion import given
from onnxforge.architectures.blocks.head_layout import as_tokens, merge_heads, repeat_heads
from onnxforge.architectures.blocks.masks import MaskMeaning, meaning_of
from onnxforge.architectures.blocks.shapes import length, sizes, width
from onnxforge.architectures.blocks.text_inputs import KeyValue, KeyValueCache
from onnxforge.architectures.forms.form import MICROSOFT
from onnxforge.architectures.net import Net
from onnxforge.errors import UnsupportedError
from onnxforge.graph import Value

# onnxruntime's GroupQueryAttention takes only heads whose size is a multiple of this.
_GROUPED_HEAD_STEP = 8


@dataclass(frozen=True)
class AttentionOperands:
    """The arguments of `attend`. The keys and values are those of the new tokens."""

    query: Value
    key: Value
    value: Value
    bias: Value | None
    scale: float | None
    softcap: float | None
    sinks: Value | None
    cache: KeyValueCache | None

    @property
    def heads(self) -> int:
        """How many heads the queries have."""
        return width(self.query, 1)

    @property
    def past(self) -> KeyValue | None:
        """The keys and values of earlier tokens, if there are any."""
        return self.cache.next_past() if self.cache else None

    def attributes(self) -> dict[str, Any]:
        """The scale and the cap, where they are not the operators' defaults."""
        numbers = {"scale": self.scale, "softcap": self.softcap}
        return {name: float(number) for name, number in numbers.items() if number is not None}

    def with_past_joined(self, net: Net) -> "AttentionOperands":
        """The same attention, with the cache extended by nodes of its own."""
        if self.cache is None:
            return self
        key, value = self.cache.extend(net, self.key, self.value)
        return replace(self, key=key, value=value, cache=None)


def standard_attention(net: Net, parts: AttentionOperands) -> Value:
    """The operator Attention, which extends the cache itself."""
    net.use_style()
    if parts.past is None or parts.sinks is not None:
        parts = parts.with_past_joined(net)
    if parts.sinks is not None:
        parts = _with_sink_as_key(net, parts, parts.sinks)
    inputs = [parts.query, parts.key, parts.value, _for_each_query(net, parts), *(parts.past or ())]
    count = 3 if parts.past else 1
    mixed, *present = net.g.node("Attention", *given(inputs), outputs=count, **parts.attributes())
    if parts.cache:
        parts.cache.present.append(KeyValue(*present))
    return merge_heads(net, mixed, parts.heads * width(parts.value))


def _with_sink_as_key(net: Net, parts: AttentionOperands, sinks: Value) -> AttentionOperands:
    """A sink is one more key of zeros, with a value of zeros and the sink's score as its bias."""
    g, one_more = net.g, [0, 0, 0, 0, 0, 0, 1, 0]
    rows = sizes(net, parts.query, 0, 3)
    bias = np.zeros((), net.dtype) if parts.bias is None else parts.bias
    bias = g.Expand(bias, g.Concat(rows, sizes(net, parts.key, 2, 3), axis=0))
    column = g.Expand(g.Reshape(sinks, [-1, 1, 1]), g.Concat(rows, [1], axis=0))
    key, value = g.Pad(parts.key, one_more), g.Pad(parts.value, one_more)
    return replace(parts, key=key, value=value, bias=g.Concat(bias, column, axis=3), sinks=None)


def _for_each_query(net: Net, parts: AttentionOperands) -> Value | None:
    """The bias with four axes and a row for each query, which onnxruntime does not broadcast."""
    bias, query = parts.bias, parts.query
    if bias is None or (bias.shape and len(bias.shape) == 4 and bias.shape[2] != 1):
        return bias

    def expand() -> Value:
        return net.g.Expand(bias, net.g.Concat([1, 1], sizes(net, query, 2, 3), [1], axis=0))

    # Layers share the result, if their numbers of queries are known to be the same.
    return net.once(("rows", id(bias), query.shape[2] or id(query)), expand)


def onnxruntime_attention(net: Net, parts: AttentionOperands) -> Value:
    """GroupQueryAttention in a decoder that stands alone, and MultiHeadAttention elsewhere."""
    net.use_style()
    mask, size = meaning_of(net, parts.bias), width(parts.query)
    fits = size % _GROUPED_HEAD_STEP == 0 and size == width(parts.value)
    if mask.is_causal and parts.cache and fits:
        return _grouped(net, parts, mask)
    if parts.softcap is not None or parts.sinks is not None:
        raise UnsupportedError(
            "style=onnxruntime does not apply: soft caps and sinks need GroupQueryAttention, "
            f"which takes heads of a multiple of {_GROUPED_HEAD_STEP} values, not of {size}"
        )
    return _multi_head(net, parts, mask)


def _grouped(net: Net, parts: AttentionOperands, mask: MaskMeaning) -> Value:
    """Every row counts as full, and the bias hides padding: so that may lie on either side."""
    g, past = net.g, parts.past
    tokens = [as_tokens(net, x) for x in (parts.query, parts.key, parts.value)]

    def lengths() -> tuple[Value, Value]:
        total = length(net, tokens[0], 1)
        if past:
            total = g.Add(length(net, past.key, 2), total)
        last = g.Expand(g.Sub(total, 1), sizes(net, tokens[0], 0, 1))
        return g.Cast(last, to=np.int32), g.Cast(total, to=np.int32)

    inputs = [*tokens, *(past or (None, None)), *net.once(("lengths", id(parts.bias)), lengths)]
    inputs += [None, None, None, _for_each_query(net, parts), parts.sinks]
    return _add_node(
        net,
        "GroupQueryAttention",
        inputs,
        parts,
        kv_num_heads=width(parts.key, 1),
        local_window_size=mask.window or -1,
    )


def _multi_head(net: Net, parts: AttentionOperands, mask: MaskMeaning) -> Value:
    is_uniform = width(parts.key, 1) == parts.heads and width(parts.key) == width(parts.value)
    if parts.past is None or not is_uniform:
        parts = parts.with_past_joined(net)
    pair = [repeat_heads(net, x, parts.heads, broadcasts=False) for x in (parts.key, parts.value)]
    # The cache of cross-attention goes in as it is.
    if not is_uniform or parts.key.inputs:
        pair = [as_tokens(net, x) for x in pair]
    inputs: list[Value | None] = [as_tokens(net, parts.query), *pair, None]
    attributes = {}
    if (padding := mask.padding) is not None:
        as_int32 = net.once(("padding", id(padding)), lambda: net.g.Cast(padding, to=np.int32))
        inputs += [as_int32, None]
        attributes["mask_filter_value"] = float(np.finfo(np.float32).min)
    else:
        inputs += [None, _for_each_query(net, parts)]
    return _add_node(net, "MultiHeadAttention", [*inputs, *(parts.past or ())], parts, **attributes)


def _add_node(
    net: Net, op_type: str, inputs: list[Any], parts: AttentionOperands, **attributes: Any
) -> Value:
    """Add an attention of onnxruntime, and put the keys and values that it gives in the cache."""
    g = net.g
    attributes |= {"num_heads": parts.heads, **parts.attributes()}
    count = 3 if parts.cache else 1
    mixed, *present = g.node(op_type, *given(inputs), outputs=count, domain=MICROSOFT, **attributes)
    batch, _, queries, _ = parts.query.shape
    if parts.cache:
        shape = [batch, width(parts.key, 1), None, width(parts.key)]
        parts.cache.present.append(KeyValue(*(g.declare(x, net.dtype, shape) for x in present)))
    return g.declare(mixed, net.dtype, [batch, queries, parts.heads * width(parts.value)])

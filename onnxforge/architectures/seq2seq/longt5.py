"""LongT5: T5 whose encoder attends to nearby tokens, and optionally to sums of blocks of tokens.

The queries are cut into windows, each of which becomes a row of the batch. So memory grows with
the length of a text, and not with its square.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxforge.architectures.architecture import tiny_with
from onnxforge.architectures.blocks.attention import attend
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.layers import linear_unbiased
from onnxforge.architectures.blocks.masks import hide
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.blocks.relative_bias import bias_between, configured_buckets
from onnxforge.architectures.blocks.shapes import length, width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.net import Net, check_table
from onnxforge.architectures.seq2seq import t5
from onnxforge.architectures.tasks import seq2seq
from onnxforge.graph import Value

_LOCAL, _GLOBAL = "LocalSelfAttention", "TransientGlobalSelfAttention"


@dataclass(frozen=True)
class _Windows:
    """Runs of `size` tokens. The queries of one see its keys and those of its two neighbours.

    Attributes:
        queries: The place of each query in the `padded` sequence, [windows, size].
        keys: The same for the keys, [windows, 3 * size].
    """

    size: int
    queries: Value
    keys: Value

    def padded(self, net: Net, x: Value) -> Value:
        """`x` of [batch, tokens, width], with zeros for every place that a window may reach."""
        return net.g.Pad(x, [0, self.size, 0, 0, 2 * self.size - 1, 0])

    def per_query(self, net: Net, numbers: Value) -> Value:
        """From small whole numbers of [batch, tokens] to [batch * windows, size, 1]."""
        return net.g.Reshape(self._numbers_at(net, numbers, self.queries), [-1, self.size, 1])

    def per_key(self, net: Net, numbers: Value) -> Value:
        """From small whole numbers of [batch, tokens] to [batch * windows, 1, 3 * size]."""
        return net.g.Reshape(self._numbers_at(net, numbers, self.keys), [-1, 1, 3 * self.size])

    def _numbers_at(self, net: Net, numbers: Value, places: Value) -> Value:
        return net.g.Gather(self.padded(net, net.g.Unsqueeze(numbers, axes=[2])), places, axis=1)


class _Blocks(NamedTuple):
    """The blocks whose sums are further keys. A text has one for each whole run of tokens.

    Attributes:
        indices: [blocks].
        of_token: The block of each token, or -1 for none, [batch, tokens].
        in_use: 1 for each block up to a text's last, and 0 after it, [batch, blocks].
    """

    indices: Value
    of_token: Value
    in_use: Value


def _windows(net: Net, tokens: Value) -> _Windows:
    g, size = net.g, net.config.integer("local_radius") + 1
    if size < 1:
        net.config.refuse("local_radius", "it must not be negative")
    check_table(size, "tokens in a window")
    starts = g.Unsqueeze(g.Range(0, tokens, size), axes=[1])
    return _Windows(
        size, g.Add(starts, np.arange(size, 2 * size)), g.Add(starts, np.arange(3 * size))
    )


def _blocks(net: Net, mask: Value) -> _Blocks:
    """Tokens that are left over join the last whole block, and padding joins none."""
    g, size, tokens = net.g, net.config.size("global_block_size"), length(net, mask, 1)
    counts = g.Range(1, g.Add(tokens, 1), 1)
    # transformers divides in these steps, whose rounding moves some borders by a token.
    share = np.float32(1) / np.float32(size)
    before = g.Sub(g.Mul(g.Cast(counts, to=np.float32), share), share)
    block = g.Cast(g.Floor(g.Sub(g.Add(before, 1.0), 1.0)), to=np.int64)
    block = g.Sub(g.Mul(g.Add(block, 1), mask), 1)
    ends = g.Cast(g.Equal(g.Mod(counts, size), 0), to=np.int64)
    last = g.Sub(g.ReduceSum(g.Mul(ends, mask), axes=[1], keepdims=1), 1)
    block = g.Where(g.Less(block, last), block, last)
    indices = g.Range(0, g.Div(tokens, size), 1)
    unused = g.Greater(indices, g.ReduceMax(block, axes=[1], keepdims=1))
    return _Blocks(indices, block, g.Cast(g.Not(unused), to=np.int64))


def _local_bias(net: Net, windows: _Windows, mask: Value) -> tuple[Value, Value]:
    """Whether each query sees each key of its windows, and the bias for them."""
    g, size = net.g, windows.size
    queries = g.Unsqueeze(g.Range(np.int64(size), 2 * size, 1), axes=[0, 2])
    keys = g.Range(np.int64(0), 3 * size, 1)
    real = g.Cast(g.Mul(windows.per_query(net, mask), windows.per_key(net, mask)), to=np.bool_)
    visible = g.Unsqueeze(g.And(real, g.Less(g.Abs(g.Sub(keys, queries)), size)), axes=[1])
    bias = bias_between(
        net["relative_attention_bias"], queries, keys, configured_buckets(net.config)
    )
    return visible, hide(net, visible, bias)


def _global_bias(net: Net, windows: _Windows, mask: Value, blocks: _Blocks) -> tuple[Value, Value]:
    """The same for the blocks. Tokens see those in use, and padding sees the others."""
    g = net.g
    texts = g.Range(0, length(net, mask, 0), 1)
    text_of_window = g.Expand(g.Unsqueeze(texts, axes=[1]), g.Gather(g.Shape(windows.keys), [0]))
    in_use = g.Gather(blocks.in_use, g.Reshape(text_of_window, [-1, 1]), axis=0)
    visible = g.Unsqueeze(g.Equal(windows.per_query(net, mask), in_use), axes=[1])
    own = windows.per_query(net, blocks.of_token)
    table = net["global_relative_attention_bias"]
    bias = bias_between(table, own, blocks.indices, configured_buckets(net.config))
    return visible, hide(net, visible, bias)


def _heads_at(net: Net, x: Value, places: Value) -> Value:
    """Project `x` with the module `net`, and give the heads at `places` for each window."""
    g, heads, size = net.g, net.config.size("num_attention_heads"), net.config.head_size
    taken = g.Gather(linear_unbiased(net, x, heads * size), places, axis=1)
    shape = g.Concat([-1], g.Gather(g.Shape(places), [1]), [heads * size], axis=0)
    return split_heads(net, g.Reshape(taken, shape), heads, size)


def _encode(root: Net, text: Text) -> Value:
    g, net = root.g, root["encoder"]
    name = net.config.choice(
        "encoder_attention_type", {"local": _LOCAL, "transient-global": _GLOBAL}
    )
    assert text.mask is not None
    first, tokens = net["block.0.layer.0"][name], length(net, text.ids, 1)
    windows = _windows(net, tokens)
    visible, bias = _local_bias(first, windows, text.mask)
    keys, members = windows.keys, None
    if name == _GLOBAL:
        blocks = _blocks(net, text.mask)
        sees_block, block_bias = _global_bias(first, windows, text.mask, blocks)
        visible, bias = g.Concat(visible, sees_block, axis=3), g.Concat(bias, block_bias, axis=3)
        # The sums follow the padded tokens.
        places = g.Add(blocks.indices, g.Add(tokens, 3 * windows.size - 1))
        shape = g.Concat(g.Gather(g.Shape(keys), [0]), [1], axis=0)
        keys = g.Concat(keys, g.Expand(places, shape), axis=1)
        of_token = g.Unsqueeze(blocks.of_token, axes=[1])
        members = g.Cast(g.Equal(of_token, g.Unsqueeze(blocks.indices, axes=[1])), to=net.dtype)
    # Padding that sees no key weighs all alike. In float16, only a query of zero makes sure of it.
    sees_any = g.ReduceMax(g.Cast(visible, to=net.dtype), axes=[3], keepdims=1)

    def attention(module: Net, x: Value) -> Value:
        padded = sources = windows.padded(module, x)
        if members is not None:
            sums = rms_norm(module["global_input_layer_norm"], g.MatMul(members, x))
            sources = g.Concat(padded, sums, axis=1)
        query = g.Mul(_heads_at(module["q"], padded, windows.queries), sees_any)
        key, value = (_heads_at(module[part], sources, keys) for part in ("k", "v"))
        mixed = attend(module, query, key, value, bias, scale=1)
        shape = g.Concat(g.Gather(g.Shape(x), [0]), [-1, width(mixed)], axis=0)
        return g.Slice(g.Reshape(mixed, shape), [0], g.Unsqueeze(tokens, axes=[0]), [1])

    return t5.layers(net, text, name, attention)


_MODEL = replace(t5.MODEL, encode=partial(seq2seq.encode_text, body=_encode))

LONGT5 = replace(
    t5.T5,
    name="longt5",
    summary="LongT5: T5 whose encoder attends within windows, and may attend to sums of blocks.",
    schema=t5.T5.schema.derive(
        "longt5", local_radius=127, global_block_size=16, encoder_attention_type="local"
    ),
    tiny=tiny_with(t5.T5.tiny, local_radius=3, global_block_size=4),
    tasks={
        **seq2seq.generation("text2text-generation", lambda config: _MODEL),
        **seq2seq.features(_MODEL),
    },
)

ARCHITECTURES = [LONGT5]

"""Layers that carry a state of fixed size from one step to the next, in place of a cache."""

import numpy as np

from onnxforge.architectures.blocks.layers import conv
from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.blocks.shapes import TO_THE_END, sizes, swap_axes, width
from onnxforge.architectures.blocks.text_inputs import LayerState, Text
from onnxforge.architectures.net import Net
from onnxforge.graph import Graph, Value


def without_padding(net: Net, x: Value, text: Text) -> Value:
    """Tokens of [batch, tokens, width], with zeros for those that are padding."""
    g, mask = net.g, text.mask
    if mask is None:
        return x

    def real_tokens() -> Value:
        new = g.Gather(mask, text.query_indices(net), axis=1) if text.cache.past else mask
        return g.Unsqueeze(g.Cast(new, to=net.dtype), axes=[2])

    return g.Mul(x, net.once(("real new tokens", id(mask)), real_tokens))


def causal_conv(net: Net, x: Value, kernel: int, bias: bool, state: LayerState | None) -> Value:
    """Convolve each channel of [batch, tokens, channels] over its last `kernel` tokens.

    The state is the last `kernel` inputs, [batch, channels, kernel], as transformers keeps it.
    """
    g, size = net.g, width(x)
    x, padding = swap_axes(net, x), [kernel - 1, 0]
    if state is not None:
        with net.scope():
            joined = g.Concat(state.past, x, axis=2)
            state.present = g.Slice(joined, [-kernel], [TO_THE_END], [2])
            x, padding = g.Slice(joined, [1], [TO_THE_END], [2]), [0, 0]
    mixed = conv(net, x, (size, size), [kernel], padding=padding, groups=size, bias=bias)
    return swap_axes(net, mixed)


def selective_scan(
    net: Net,
    x: Value,
    *,
    steps: Value,
    rates: Value,
    writes: Value,
    reads: Value,
    state: LayerState | None,
) -> Value:
    """Run a linear recurrence over the tokens, in float32.

    Each channel has a memory of n values. For a token, it decays by `exp(step * rates)`, gains
    `step * x * writes`, and answers with its product with `reads`.

    Args:
        net: The module.
        x: [batch, tokens, channels].
        steps: The time that each token takes in each channel, in the shape of `x`.
        rates: [channels, n], below zero.
        writes: [batch, tokens, n].
        reads: [batch, tokens, n].
        state: The memory, [batch, channels, n]. Without one it starts at zero.
    """
    g = net.g

    def advance(
        b: Graph, memory: Value, step: Value, gain: Value, write: Value, read: Value
    ) -> tuple[Value, Value]:
        decay = b.Exp(b.Mul(b.Unsqueeze(step, axes=[2]), rates))
        written = b.Mul(b.Unsqueeze(gain, axes=[2]), b.Unsqueeze(write, axes=[1]))
        memory = b.Add(b.Mul(memory, decay), written)
        return memory, b.Squeeze(b.MatMul(memory, b.Unsqueeze(read, axes=[2])), axes=[2])

    with net.scope():
        x, steps, rates, writes, reads = (
            cast(net, value, np.float32) for value in (x, steps, rates, writes, reads)
        )
        if state is None:
            shape = g.Concat(sizes(net, x, 0, 1), [width(x), width(rates)], axis=0)
            first = g.Expand(np.zeros((), np.float32), shape)
        else:
            first = cast(net, state.past, np.float32)
        scanned = (steps, g.Mul(steps, x), writes, reads)
        last, answers = g.Scan(
            first,
            *scanned,
            body=advance,
            num_scan_inputs=len(scanned),
            scan_input_axes=[1] * len(scanned),
            scan_output_axes=[1],
        )
        if state is not None:
            state.present = cast(net, last, net.dtype)
        return cast(net, answers, net.dtype)

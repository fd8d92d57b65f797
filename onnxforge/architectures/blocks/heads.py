"""Pieces of the heads that turn hidden states of [batch, tokens, width] into answers."""

import numpy as np

from onnxforge.architectures.blocks.shapes import length
from onnxforge.architectures.net import Net
from onnxforge.graph import Value


def first_token(net: Net, hidden: Value) -> Value:
    """The state of each sequence's first token."""
    return net.g.Gather(hidden, 0, axis=1)


def last_token(net: Net, hidden: Value, where: Value) -> Value:
    """The state of the last token for which `where` holds, or the first token's if none does."""
    g = net.g
    indices = g.Range(0, length(net, where, 1), 1)
    last = g.ReduceMax(g.Mul(indices, g.Cast(where, to=np.int64)), axes=[1], keepdims=1)
    return token_at(net, hidden, last)


def token_at(net: Net, hidden: Value, places: Value) -> Value:
    """The state of one token of each sequence, given `places` of [batch, 1]."""
    g = net.g
    if g.opset >= 12:
        return g.GatherND(hidden, places, batch_dims=1)
    rows = g.Unsqueeze(g.Range(0, length(net, hidden, 0), 1), axes=[1])
    return g.GatherND(hidden, g.Concat(rows, places, axis=1))

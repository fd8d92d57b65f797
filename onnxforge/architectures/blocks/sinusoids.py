"""Fixed position vectors: the sines of some angles, and then their cosines."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.blocks.positions import frequencies
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.net import Net, check_table
from onnxforge.graph import Value


def sinusoids(net: Net, text: Text) -> Value:
    """The vectors of the original transformer, [1, tokens, hidden size]."""
    size = net.config.size("hidden_size")
    speeds = frequencies(size)
    with net.scope():
        waves = _waves(net, text.position_ids(net), speeds, speeds[: size // 2])
        return cast(net, waves, net.dtype)


def sinusoids_without_padding(net: Net, text: Text) -> Value:
    """The vectors of fairseq, [batch, tokens, hidden size].

    Positions count on from the id of padding. Padding is not counted, and its vector is zero.
    """
    g, config = net.g, net.config
    size, padding_id = config.size("hidden_size"), config.integer("pad_token_id")
    half = size // 2
    if half < 2:
        config.refuse("hidden_size", "sinusoidal positions need at least 4")
    check_table(half, "frequencies of position")
    speeds = [exact_math.power(10000, Fraction(-index, half - 1)) for index in range(half)]
    with net.scope():
        padding = g.Equal(text.ids, padding_id)
        skipped = g.CumSum(g.Cast(padding, to=np.int64), np.int64(1))
        positions = g.Sub(g.Add(text.query_indices(net), padding_id + 1), skipped)
        waves = _waves(net, positions, speeds, speeds)
        if size % 2:
            waves = g.Pad(waves, [0, 0, 0, 0, 0, 1])
        return cast(net, g.Where(g.Unsqueeze(padding, axes=[2]), 0.0, waves), net.dtype)


def _waves(net: Net, positions: Value, sines: Sequence[float], cosines: Sequence[float]) -> Value:
    """In float32, since float16 cannot tell the angles of later positions apart."""
    g = net.g
    column = g.Unsqueeze(g.Cast(positions, to=np.float32), axes=[2])
    return g.Concat(
        g.Sin(g.Mul(column, np.array(sines, np.float32))),
        g.Cos(g.Mul(column, np.array(cosines, np.float32))),
        axis=2,
    )

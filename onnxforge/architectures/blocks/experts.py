"""Mixtures of experts: each token is answered by a few of many feed-forwards.

Every expert runs on every token, and one that the token did not choose has a share of zero. So no
shape depends on the data, and each matrix is an ordinary weight that streams and quantizes.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net, check_layers
from onnxforge.graph import Value

# Keeps a sum of scores that all underflowed from dividing by zero.
_LEAST_SUM = 1e-20


def softmax_shares(net: Net, logits: Value, normalise: bool = True) -> Value:
    """`top_shares` of the softmax of a router's logits."""
    with net.scope():
        scores = net.g.Softmax(cast(net, logits, np.float32), axis=2)
    return top_shares(net, scores, normalise)


def top_shares(net: Net, scores: Value, normalise: bool, ranking: Value | None = None) -> Value:
    """Scores of [batch, tokens, experts], with zero for all but `num_experts_per_tok` experts.

    Those are the highest in `ranking`, by default the scores. `normalise` brings their sum to one.
    """
    g, count = net.g, net.config.size("num_experts_per_tok")
    if count > width(scores):
        net.config.refuse("num_experts_per_tok", f"there are only {width(scores)} experts")
    with net.scope():
        shares = g.Mul(scores, among_highest(net, scores if ranking is None else ranking, count))
        if normalise:
            shares = g.Div(shares, g.Add(g.ReduceSum(shares, axes=[2]), _LEAST_SUM))
        return shares


def among_highest(net: Net, scores: Value, count: int) -> Value:
    """One for the `count` highest scores of each token, and zero for the others."""
    g = net.g
    highest, places = g.TopK(scores, [count], axis=2)
    zeros, ones = (
        g.Expand(np.array(fill, np.float32), g.Shape(x)) for fill, x in ((0, scores), (1, highest))
    )
    return g.ScatterElements(zeros, places, ones, axis=2)


def mixture(net: Net, shares: Value, expert: Callable[[int], Value]) -> Value:
    """The sum of what `expert` gives for each index, weighted by the shares."""
    g, count = net.g, width(shares)
    check_layers(count, net.job.limits, "experts")
    with net.scope():
        columns = g.Split(cast(net, shares, net.dtype), [1] * count, axis=2)
    return reduce(g.Add, (g.Mul(expert(index), share) for index, share in enumerate(columns)))

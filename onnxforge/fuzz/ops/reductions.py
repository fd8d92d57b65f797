"""Proposers for the operators that work along axes: reductions, scans, normalizations, losses."""

import math
from typing import Any

import numpy as np

from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.fuzz.settings import Refused

_POSITIVE = (0.1, math.inf)
# The spec gives no result for an empty mean, and only late versions give one for these others.
_NEED_ITEMS = ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSum", "ReduceLogSumExp")


@proposes(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _reduction(p: Proposal) -> list[Any]:
    within = _POSITIVE if p.name == "ReduceLogSum" else None
    x = p.first(empty=p.name not in _NEED_ITEMS, within=within)
    p.vary("keepdims", 0, 0, 1)
    axes = p.axes(x.rank) if x.rank and p.chance(0.8) else None
    if not p.has("axes"):
        p.vary("noop_with_empty_axes", 0, 1)
        axes = p.pick(None, []) if axes is None else axes
    return [x, *p.listed("axes", axes)]


@proposes("ArgMax ArgMin Hardmax LogCumSumExp LogSoftmax LpNormalization Softmax")
def _along_axis(p: Proposal) -> list[Any]:
    x = p.first(1, empty=p.name.endswith("Softmax"))
    p.vary("axis", p.axis(x.rank))
    for name in ("keepdims", "select_last_index", "exclusive", "reverse"):
        p.vary(name, 0, 1)
    p.vary("p", 1, 1, 2)
    return [x]


@proposes("TopK")
def _top(p: Proposal) -> list[Any]:
    x = p.first(1)
    k = p.between(1, x.shape[p.vary("axis", p.axis(x.rank))])
    # Unsorted results may come in any order.
    p.vary("sorted", 1 if k > 1 else 0)
    p.vary("largest", 0, 0, 1)
    p.outputs = 2
    return [x, *p.listed("k", k if p.has("k") else [k])]


@proposes("CumProd CumSum")
def _cumulative(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    p.vary("exclusive", 0, 1, 1)
    p.vary("reverse", 0, 1, 1)
    return [x, p.integers(p.axis(x.rank), 1)]


@proposes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(p: Proposal) -> list[Any]:
    x = p.first(2)
    batch, classes, *rest = x.shape
    p.vary("reduction", "none", "sum", "mean")
    target = p.draft.array(p.dtype(1), [batch, *rest], 0, classes - 1)
    if (ignored := p.vary("ignore_index", -1, 0, classes + 3)) is not None:
        target.flat[1::2] = ignored
    p.outputs = p.between(1, len(p.operator.outputs))
    return [x, p.given(target, 0.5), p.maybe(p.tensor(2, [classes], (0.5, 2)))]


def _vary_epsilon(p: Proposal) -> None:
    p.vary("epsilon", 1e-3, 0.1, 0.5)


@proposes("BatchNormalization")
def _batch_normalization(p: Proposal) -> list[Any]:
    x = p.first(2)
    _vary_epsilon(p)
    p.vary("momentum", 0.6)
    if p.has("training_mode") and p.chance(0.2):
        p.set("training_mode", 1)
        p.outputs = 3
    if p.chance(0.9):
        p.bind(1, x.dtype)
        p.bind(3, x.dtype)
    each = x.shape[1:2]
    return [x, *(p.tensor(index, each) for index in (1, 2, 3)), p.tensor(4, each, _POSITIVE)]


@proposes("GroupNormalization InstanceNormalization")
def _group_normalization(p: Proposal) -> list[Any]:
    x = p.first(3)
    channels = x.shape[1]
    _vary_epsilon(p)
    p.set("num_groups", p.divisor(channels))
    return [x, p.tensor(1, [channels]), p.tensor(2, [channels])]


@proposes("LayerNormalization RMSNormalization")
def _layer_normalization(p: Proposal) -> list[Any]:
    x = p.first(1)
    _vary_epsilon(p)
    tail = x.shape[p.vary("axis", p.axis(x.rank)) :]
    p.bind(1, x.dtype)
    scale = p.tensor(1, p.pick(tail, tail, p.narrower(tail)))
    if p.name == "RMSNormalization":
        return [x, scale]
    p.outputs = p.pick(1, 1, 1, 2, 3)
    return [x, scale, p.maybe(p.tensor(2, scale.shape))]


@proposes("MeanVarianceNormalization")
def _mean_variance(p: Proposal) -> list[Any]:
    x = p.first(1)
    axes = p.set("axes", None if x.rank == 4 and p.chance(0.5) else sorted(p.axes(x.rank)))
    real = x.data.astype(np.float64)
    # Its definition subtracts the squared mean from the mean square.
    if (real.var(tuple(axes)) <= 0.1 * np.square(real).mean(tuple(axes)) + 1e-3).any():
        raise Refused("the variance is lost in rounding")
    return [x]


@proposes("LRN")
def _local_response(p: Proposal) -> list[Any]:
    p.vary("size", 1, 2, 3, 3, 3, 5, 5)
    for name in ("alpha", "beta", "bias"):
        p.vary(name, 0.5, 2.0)
    return [p.first(4, 4)]

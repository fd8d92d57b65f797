"""The linear models, support vector machines and tree ensembles of ai.onnx.ml.

The spec says little of these. Where it is silent they follow onnxruntime, for the forms that
converters write, and other forms are unsupported.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    kernel,
)
from onnxforge.backends.reference.ops.elementwise import sigmoid
from onnxforge.backends.reference.ops.reductions import softmax
from onnxforge.operators import ML_DOMAIN

_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_BRANCHES: dict[str, np.ufunc] = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}


def _probit(p: float) -> float:
    if 0 < p < 1:
        return NormalDist().inv_cdf(p)
    return {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _transformed(node: KernelNode, scores: Array) -> Array:
    name = node["post_transform"]
    name = _TRANSFORMS[name] if isinstance(name, int) else name
    if name == "NONE":
        return scores
    if name == "PROBIT":
        return np.asarray(np.frompyfunc(_probit, 1, 1)(scores), np.float64)
    if scores.shape[1] == 1:
        raise NotImplementedError(f"runtimes differ on whether {name} applies to a single score")
    if name == "LOGISTIC":
        return sigmoid(scores)
    if name == "SOFTMAX_ZERO" and not scores.any(1).all():
        raise NotImplementedError("SOFTMAX_ZERO of only zeros is not defined")
    return softmax(np.where(scores == 0, -np.inf, scores) if name == "SOFTMAX_ZERO" else scores, 1)


def _rows(x: Array) -> Array:
    return np.atleast_2d(x).astype(np.float64)


def _labels(node: KernelNode) -> Array:
    if node.get("classlabels_strings"):
        return np.array(node["classlabels_strings"], object)
    return np.array(node.get("classlabels_ints") or node["classlabels_int64s"], np.int64)


def _linear(node: KernelNode, x: Array) -> Any:
    weights = np.reshape(node["coefficients"], (-1, x.shape[-1]))
    return _rows(x) @ weights.T + np.array(node.get("intercepts") or 0)


@kernel("LinearRegressor", domain=ML_DOMAIN)
def _linear_regressor(node: KernelNode, x: Array) -> Array:
    return _transformed(node, _linear(node, x))


@kernel("LinearClassifier", domain=ML_DOMAIN)
def _linear_classifier(node: KernelNode, x: Array) -> tuple[Array, Array]:
    scores, labels = _linear(node, x), _labels(node)
    if scores.shape[1] != len(labels):
        raise NotImplementedError("the spec does not say what one score means for two classes")
    return labels[scores.argmax(1)], _transformed(node, scores)


def _similarities(node: KernelNode, x: Array) -> Any:
    """Return the kernel function of each row and each support vector."""
    rows, vectors = _rows(x), np.reshape(node["support_vectors"], (-1, x.shape[-1]))
    gamma, constant, degree = node.get("kernel_params") or (0, 0, 0)
    if node["kernel_type"] == "RBF":
        return np.exp(-gamma * np.square(rows[:, None] - vectors).sum(2))
    products = rows @ vectors.T
    if node["kernel_type"] == "POLY":
        return (gamma * products + constant) ** degree
    return np.tanh(gamma * products + constant) if node["kernel_type"] == "SIGMOID" else products


@kernel("SVMRegressor", domain=ML_DOMAIN)
def _svm_regressor(node: KernelNode, x: Array) -> Array:
    features = _similarities(node, x) if node["n_supports"] else _rows(x)
    scores = features @ np.reshape(node["coefficients"], (-1, 1)) + node["rho"][0]
    return _transformed(node, np.where(scores > 0, 1.0, -1.0) if node["one_class"] else scores)


@kernel("SVMClassifier", domain=ML_DOMAIN)
def _svm_classifier(node: KernelNode, x: Array) -> tuple[Array, Array]:
    labels, counts = _labels(node), node.get("vectors_per_class")
    if not counts or node.get("prob_a") or node["post_transform"] != "NONE":
        raise NotImplementedError("the spec defines no scores but those of support vectors")
    similarities = _similarities(node, x)
    weights = np.reshape(node["coefficients"], (len(labels) - 1, -1))
    owners = np.repeat(np.arange(len(labels)), counts)
    votes, columns = np.zeros((len(similarities), len(labels))), []
    pairs = itertools.combinations(range(len(labels)), 2)
    for (first, second), rho in zip(pairs, node["rho"], strict=True):
        weight = weights[second - 1] * (owners == first) + weights[first] * (owners == second)
        columns.append(similarities @ weight + rho)
        votes[:, first] += columns[-1] > 0
        votes[:, second] += columns[-1] <= 0
    scores = np.stack([-columns[0], columns[0]] if len(labels) == 2 else columns, 1)
    return labels[votes.argmax(1)], scores


@dataclass(frozen=True)
class _TreeBranch:
    feature: int
    mode: str
    split: Any
    missing_is_true: bool
    children: tuple[Any, Any]
    """The keys of the nodes for true and for false."""


@dataclass(frozen=True)
class _Forest:
    roots: Sequence[Any]
    branches: dict[Any, _TreeBranch]
    votes: dict[Any, list[tuple[int, float]]]
    """For each leaf: targets, with their weights."""

    def leaves(self, x: Array) -> Iterator[tuple[Any, Array]]:
        """Yield each leaf, with the rows that reach it."""
        pending = [(root, np.arange(len(x)), 0) for root in self.roots]
        while pending:
            key, rows, depth = pending.pop()
            if depth > len(self.branches):
                raise ValueError("a tree has a cycle")
            if (branch := self.branches.get(key)) is None:
                yield key, rows
                continue
            values = x[rows, branch.feature]
            is_true = _BRANCHES.get(branch.mode, np.isin)(values, branch.split)
            is_true = np.where(np.isnan(values), branch.missing_is_true, is_true)
            sides = zip(branch.children, (rows[is_true], rows[~is_true]), strict=True)
            pending += [(child, side, depth + 1) for child, side in sides if len(side)]

    def scores(self, x: Array, targets: int, aggregate: str) -> Array:
        """Return the votes for each row and target, aggregated."""
        x = _rows(x)
        total, voted = np.zeros((len(x), targets)), np.zeros((len(x), targets), bool)
        combine: Any = {"MIN": np.minimum, "MAX": np.maximum}.get(aggregate, np.add)
        for leaf, rows in self.leaves(x):
            for target, weight in self.votes.get(leaf, ()):
                at = rows, target
                total[at], voted[at] = np.where(voted[at], combine(total[at], weight), weight), True
        return total / len(self.roots) if aggregate == "AVERAGE" else total


def _numbers(node: KernelNode, name: str) -> list[float]:
    """Return a list of floats that may be given as a tensor of doubles."""
    return list(np.ravel(node.get(f"{name}_as_tensor", node.get(name, []))).tolist())


def _older_forest(node: KernelNode, prefix: str) -> _Forest:
    trees, splits = node["nodes_treeids"], _numbers(node, "nodes_values")
    missing = node.get("nodes_missing_value_tracks_true") or [0] * len(trees)
    roots: dict[int, tuple[int, int]] = {}
    branches = {}
    for at, (tree, number) in enumerate(zip(trees, node["nodes_nodeids"], strict=True)):
        roots.setdefault(tree, (tree, number))
        if (mode := node["nodes_modes"][at]) != "LEAF":
            children = (tree, node["nodes_truenodeids"][at]), (tree, node["nodes_falsenodeids"][at])
            feature = node["nodes_featureids"][at]
            branches[tree, number] = _TreeBranch(
                feature, mode, splits[at], bool(missing[at]), children
            )
    votes: dict[Any, list[tuple[int, float]]] = {}
    columns = [node[f"{prefix}_{name}"] for name in ("treeids", "nodeids", "ids")]
    for tree, number, target, weight in zip(
        *columns, _numbers(node, f"{prefix}_weights"), strict=True
    ):
        votes.setdefault((tree, number), []).append((target, weight))
    return _Forest(list(roots.values()), branches, votes)


@kernel("TreeEnsembleRegressor", domain=ML_DOMAIN)
def _tree_regressor(node: KernelNode, x: Array) -> Array:
    scores = _older_forest(node, "target").scores(x, node["n_targets"], node["aggregate_function"])
    return _transformed(node, scores + np.array(_numbers(node, "base_values") or 0))


@kernel("TreeEnsembleClassifier", domain=ML_DOMAIN)
def _tree_classifier(node: KernelNode, x: Array) -> tuple[Array, Array]:
    labels, base = _labels(node), _numbers(node, "base_values")
    scores = _older_forest(node, "class").scores(x, len(labels), "SUM")
    if len(labels) != 2 or len(set(node["class_ids"])) != 1:
        scores = scores + np.array(base or 0)
        return labels[scores.argmax(1)], _transformed(node, scores)
    # The trees score only the second class: as a probability, or with any sign as a margin.
    score, is_margin = scores.sum(1) + sum(base), min(_numbers(node, "class_weights")) < 0
    if len(base) > 1 or node["post_transform"] not in ("NONE", "LOGISTIC" if is_margin else "NONE"):
        raise NotImplementedError("the spec does not say what one score means for two classes")
    scores = np.stack([-score if is_margin else 1 - score, score], 1)
    return labels[scores.argmax(1)], _transformed(node, scores)


@kernel("TreeEnsemble", domain=ML_DOMAIN)
def _tree_ensemble(node: KernelNode, x: Array) -> Array:
    members = node.get("membership_values", np.zeros(0)).astype(np.float64)
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members)) + 1))
    modes = [[*_BRANCHES, "BRANCH_MEMBER"][number] for number in node["nodes_modes"]]
    missing = node.get("nodes_missing_value_tracks_true") or [0] * len(modes)
    branches = {}
    for at, mode in enumerate(modes):
        true, false = (
            (node[f"nodes_{side}leafs"][at], node[f"nodes_{side}nodeids"][at])
            for side in ("true", "false")
        )
        split = float(node["nodes_splits"][at]) if mode in _BRANCHES else next(sets)
        feature = node["nodes_featureids"][at]
        branches[0, at] = _TreeBranch(feature, mode, split, bool(missing[at]), (true, false))
    leaves = zip(node["leaf_targetids"], node["leaf_weights"].tolist(), strict=True)
    votes = {(1, at): [vote] for at, vote in enumerate(leaves)}
    forest = _Forest([(0, root) for root in node["tree_roots"]], branches, votes)
    aggregate = _AGGREGATES[node["aggregate_function"]]
    return _transformed(node, forest.scores(x, node["n_targets"], aggregate))

"""The tree ensembles of ai.onnx.ml, whose attributes are tables of nodes and leaves."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from onnxforge.inference.attribute_values import POSITIVE, numbers, words
from onnxforge.inference.call import Call
from onnxforge.inference.ops.ml import (
    POST_TRANSFORM,
    SAMPLES,
    define_ml,
    exactly_one,
    lengths,
    same_lengths,
)
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    MISSING_ATTRIBUTE,
    Problem,
)
from onnxforge.inference.rows import Shapes, Within

_CHILDREN = ("nodes_truenodeids", "nodes_falsenodeids")
_NODE_COLUMNS = ("nodes_nodeids", "nodes_treeids", "nodes_featureids", "nodes_modes", *_CHILDREN)
_OPTIONAL_COLUMNS = ("nodes_hitrates", "nodes_missing_value_tracks_true")


def _table(call: Call, required: Sequence[str], numbers: str) -> Iterator[Problem]:
    """The columns of one table are all there, and equally long. `numbers` may be a tensor."""
    either = (numbers, f"{numbers}_as_tensor")
    if lengths(call, *required, *either):
        yield from exactly_one(call, *either)
        for name in required:
            if not call.attributes.get(name):
                yield Problem(MISSING_ATTRIBUTE, f"{call.operator.name} needs items in '{name}'")
        yield from same_lengths(call, *required, *either)


def _check_ensemble(call: Call) -> Iterator[Problem]:
    """Only the first problem is asked for, so each step may trust those before it."""
    classifies = call.operator.name == "TreeEnsembleClassifier"
    kind, labels = (
        "class" if classifies else "target",
        ("classlabels_int64s", "classlabels_strings"),
    )
    if classifies:
        yield from exactly_one(call, *labels)
    yield from _table(call, _NODE_COLUMNS, "nodes_values")
    yield from same_lengths(call, "nodes_nodeids", *_OPTIONAL_COLUMNS)
    votes = (f"{kind}_treeids", f"{kind}_nodeids", f"{kind}_ids")
    yield from _table(call, votes, f"{kind}_weights")
    ids, trees, features, modes, *children = (call.attributes.get(n) or () for n in _NODE_COLUMNS)
    nodes = list(zip(trees, ids, strict=True))
    known = set(nodes)
    if len(known) != len(nodes):
        yield Problem(ATTRIBUTE_VALUE, "nodes_nodeids gives two nodes of one tree the same id")
    branches = [row for row, mode in enumerate(modes) if mode != "LEAF"]
    shape = call.input(0).shape
    used = (features[row] for row in branches)
    yield from _in_range("nodes_featureids", used, shape[-1] if shape else None, "a feature of X")
    for name, column in zip(_CHILDREN, children, strict=True):
        for row in branches:
            if (trees[row], column[row]) not in known:
                text = f"leads from node {ids[row]} to node {column[row]}, which tree {trees[row]}"
                yield Problem(ATTRIBUTE_VALUE, f"{name} {text} does not have")
    # Converters number children after their parents, and then no search for a cycle is needed.
    if any(column[row] <= ids[row] for column in children for row in branches):
        yield from _no_cycle({nodes[r]: [(trees[r], to[r]) for to in children] for r in branches})
    vote_trees, vote_nodes, targets = (call.attributes.get(name) or () for name in votes)
    for tree, node in zip(vote_trees, vote_nodes, strict=True):
        if (tree, node) not in known:
            text = f"names node {node}, which tree {tree} does not have"
            yield Problem(ATTRIBUTE_VALUE, f"{kind}_nodeids {text}")
    count = sum(lengths(call, *labels).values()) if classifies else call.attributes.get("n_targets")
    yield from _in_range(f"{kind}_ids", targets, count, f"a {kind}")


def _in_range(name: str, items: Iterable[int], count: object, noun: str) -> Iterator[Problem]:
    for item in items:
        if item < 0 or (isinstance(count, int) and item >= count):
            valid = f"lie in [0, {count - 1}]" if isinstance(count, int) else "be at least 0"
            message = f"{name} has {item}, which is not {noun}; it must {valid}"
            yield Problem(INDEX_OUT_OF_RANGE, message)


def _no_cycle(children: Mapping[Hashable, Sequence[Hashable]]) -> Iterator[Problem]:
    try:
        TopologicalSorter(children).prepare()
    except CycleError:
        yield Problem(ATTRIBUTE_VALUE, f"{' and '.join(_CHILDREN)} lead from a node back to itself")


def _check_indexed_ensemble(call: Call) -> Iterator[Problem]:
    """TreeEnsemble, whose nodes and leaves refer to each other by position."""
    flags = ("nodes_trueleafs", "nodes_falseleafs")
    columns = ("nodes_featureids", "nodes_modes", "nodes_splits", *_CHILDREN, *flags)
    yield from same_lengths(call, *columns, *_OPTIONAL_COLUMNS)
    yield from same_lengths(call, "leaf_targetids", "leaf_weights")
    given = call.attributes
    nodes, leaves = len(given["nodes_featureids"]), len(given["leaf_targetids"])
    yield from _in_range(
        "leaf_targetids", given["leaf_targetids"], given.get("n_targets"), "a target"
    )
    yield from _in_range("tree_roots", given["tree_roots"], nodes, "a node")
    inner: dict[Hashable, list[Hashable]] = {}
    for name, flag in zip(_CHILDREN, flags, strict=True):
        for row, (child, is_leaf) in enumerate(zip(given[name], given[flag], strict=False)):
            count, noun = (leaves, "a leaf") if is_leaf else (nodes, "a node")
            yield from _in_range(name, [child], count, noun)
            if not is_leaf:
                inner.setdefault(row, []).append(child)
    yield from _no_cycle(inner)


define_ml(
    "TreeEnsembleClassifier TreeEnsembleRegressor",
    SAMPLES,
    attributes={
        "post_transform": POST_TRANSFORM,
        "nodes_modes": words("BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF"),
        "aggregate_function": words("AVERAGE SUM MIN MAX"),
        "n_targets": POSITIVE,
    },
    check=_check_ensemble,
)
define_ml(
    "TreeEnsemble",
    Shapes(X="[samples, features]"),
    Within("nodes_featureids", "0", "features - 1", "a feature of X", rule=INDEX_OUT_OF_RANGE),
    attributes={
        "aggregate_function": numbers(0, 1, 2, 3),
        "post_transform": numbers(0, 1, 2, 3, 4),
    },
    check=_check_indexed_ensemble,
)

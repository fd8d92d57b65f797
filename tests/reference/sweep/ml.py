"""Proposers for ai.onnx.ml."""

import math

import numpy as np
from onnx import numpy_helper

from onnxforge.operators import ML_DOMAIN
from onnxforge.tensors.dtypes import dtype_of
from tests.reference.sweep.draw import WORDS, proposes

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def _floats(d, count, low=-1):
    return d.numbers.uniform(low, 1, count).tolist()


def _labels(d, count):
    name = d.pick(*filter(d.has, ["classlabels_strings", "classlabels_ints", "classlabels_int64s"]))
    d.set(name, WORDS[1 : count + 1] if "strings" in name else d.pick([0, 1, 2], [7, 3, 5])[:count])


@proposes("Binarizer Normalizer Scaler Imputer ArrayFeatureExtractor", ML_DOMAIN)
def features(d):
    x, count = d.tensor(0, d.pick([3], [2, 3]), -2, 2), d.pick(1, 3)
    d.vary("threshold", 1.0)
    d.vary("norm", "L1", "L2")
    d.set("offset", _floats(d, count))
    d.set("scale", _floats(d, count))
    if d.dtype().kind == "float":
        d.set("imputed_value_floats", _floats(d, count))
        x.reshape(-1)[0] = d.vary("replaced_value_float", math.nan, 1.0) or 0
    else:
        d.set("imputed_value_int64s", d.ints(count, 5, 9))
        d.vary("replaced_value_int64", 1)
    return [x, d.tensor(1, d.shape(1, 2, empty=False), 0, 2) if "Array" in d.name else None]


@proposes("CategoryMapper LabelEncoder OneHotEncoder", ML_DOMAIN)
def categories(d):
    lists = {"strings": WORDS[:3], "int64s": [2, 0, -1], "floats": [0.5, 1.0, 2.0]}
    kinds = list(lists)[: 3 if d.opset > 1 else 2]
    keys, values = d.pick(*kinds), d.pick(*kinds)
    d.set(f"keys_{keys}", lists[keys])
    d.set(f"values_{values}", lists[values][::-1])
    d.set("classes_strings", lists["strings"])
    for kind in [keys] if d.name == "OneHotEncoder" else kinds:
        d.set(f"cats_{kind}", lists[kind])
    if d.opset == 1:
        values = "int64s" if keys == "strings" else "strings"
    d.vary(f"default_{values[:-1]}", {"strings": "none", "int64s": 9, "floats": 9.5}[values])
    return [d.tensor(0, d.shape(1, 2), -2, 2, dtype_of(keys[:-1]))]


@proposes("FeatureVectorizer", ML_DOMAIN)
def joined(d):
    sizes = d.set("inputdimensions", d.ints(d.int(1, 3), 1, 3))
    return [d.tensor(0, [2, size]) for size in sizes]


@proposes("CastMap DictVectorizer", ML_DOMAIN)
def maps(d):
    d.vary("cast_to", "TO_INT64")
    d.vary("map_form", "SPARSE")
    d.set("max_map", 6)
    d.set("int64_vocabulary", [4, 0, 2, 1, 3])
    return [{key: np.array(d.int(-9, 9) / 2, "f") for key in d.random.sample(range(5), 3)}]


@proposes("ZipMap", ML_DOMAIN)
def zipped(d):
    _labels(d, 3)
    return [d.tensor(0, d.pick([3], [2, 3]))]


@proposes("LinearClassifier LinearRegressor", ML_DOMAIN)
def linear(d):
    count = d.int(2, 3)
    if not d.set("targets", count):
        _labels(d, count)
    d.set("coefficients", _floats(d, 3 * count))
    d.set("intercepts", _floats(d, count))
    d.vary("post_transform", *TRANSFORMS)
    return [d.tensor(0, [4, 3])]


@proposes("SVMClassifier SVMRegressor", ML_DOMAIN)
def support_vectors(d):
    count = d.int(2, 3) if "Classifier" in d.name else 2
    if not d.set("n_supports", 2 * count):
        _labels(d, count)
    d.vary("kernel_type", "POLY", "RBF", "SIGMOID")
    d.vary("one_class", 1)
    d.set("kernel_params", [0.3, 0.5, 2.0])
    d.set("vectors_per_class", [2] * count)
    d.set("support_vectors", _floats(d, 6 * count))
    d.set("coefficients", _floats(d, 2 * count * (count - 1)))
    d.set("rho", _floats(d, math.comb(count, 2)))
    return [d.tensor(0, [4, 3], -2, 2)]


def _samples(d):
    x = d.tensor(0, [6, 3], -1, 1)
    if d.dtype().kind == "float" and not d.int(0, 2):
        x[0] = np.nan
    return [x]


@proposes("TreeEnsembleClassifier TreeEnsembleRegressor", ML_DOMAIN)
def older_trees(d):
    """Two trees of two branches and three leaves."""
    count, prefix = d.int(2, 3), "class" if "Classifier" in d.name else "target"
    if not d.set("n_targets", count):
        _labels(d, count)
    d.set("nodes_treeids", [0] * 5 + [1] * 5)
    d.set("nodes_nodeids", [0, 1, 2, 3, 4] * 2)
    d.set("nodes_truenodeids", [1, 3, 0, 0, 0] * 2)
    d.set("nodes_falsenodeids", [2, 4, 0, 0, 0] * 2)
    d.set("nodes_modes", [f"BRANCH_{d.pick(*MODES)}" if n % 5 < 2 else "LEAF" for n in range(10)])
    d.set("nodes_featureids", d.ints(10, 0, 2))
    d.set("nodes_values", [value / 2 for value in d.ints(10, -1, 1)])
    d.vary("nodes_missing_value_tracks_true", d.ints(10, 0, 1))
    voted = d.pick([0], [0, 1]) if (count, prefix) == (2, "class") else list(range(count))
    d.set(f"{prefix}_treeids", [tree for tree in (0, 0, 0, 1, 1, 1) for _ in voted])
    d.set(f"{prefix}_nodeids", [leaf for leaf in (2, 3, 4) * 2 for _ in voted])
    d.set(f"{prefix}_ids", voted * 6)
    d.set(f"{prefix}_weights", [w / 2 for w in _floats(d, 6 * len(voted), d.pick(-1, 0))])
    d.vary("base_values", _floats(d, len(voted)))
    d.vary("aggregate_function", "AVERAGE", "MIN", "MAX")
    d.vary("post_transform", "NONE", *TRANSFORMS)
    return _samples(d)


@proposes("TreeEnsemble", ML_DOMAIN)
def trees(d):
    def tensor(values, dtype=None):
        return numpy_helper.from_array(np.array(values, dtype or d.dtype().numpy))

    modes = d.ints(4, 0, 6)
    d.set("tree_roots", [0, 2])
    d.set("nodes_modes", tensor(modes, np.uint8))
    d.set("membership_values", tensor([0.5, 1, np.nan] * modes.count(6)) if 6 in modes else None)
    d.set("nodes_featureids", d.ints(4, 0, 2))
    d.set("nodes_splits", tensor([value / 2 for value in d.ints(4, -1, 1)]))
    d.set("nodes_trueleafs", [0, 1, 0, 1])
    d.set("nodes_truenodeids", [1, 0, 3, 3])
    d.set("nodes_falseleafs", [1] * 4)
    d.set("nodes_falsenodeids", [2, 1, 5, 4])
    d.vary("nodes_missing_value_tracks_true", d.ints(4, 0, 1))
    d.set("n_targets", 2)
    d.set("leaf_targetids", d.ints(6, 0, 1))
    d.set("leaf_weights", tensor(_floats(d, 6)))
    d.vary("aggregate_function", 0, 2, 3)
    d.vary("post_transform", 1, 2)
    return _samples(d)

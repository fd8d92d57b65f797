"""The operators of ai.onnx.ml."""

from functools import partial

from onnxforge.inference.attribute_values import numbers, words
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import input_shape, rank_at_least
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE
from onnxforge.inference.rows import Holds, Row, Shapes, Within
from onnxforge.operators import ML_DOMAIN

_SAMPLES = Shapes(X="[features] | [samples, features]")
_POST_TRANSFORM = words("NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT")
_NODE_MODES = words("BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF")


def _per_feature(name: str) -> Row:
    return Holds(f"len({name}) in (1, features)", f"{name} must have 1 item or one per feature")


def _same_length(first: str, others: str) -> list[Row]:
    return [
        Holds(f"len({first}) == len({other})", "their lengths must be equal", rule=ATTRIBUTE_VALUE)
        for other in others.split()
    ]


_TREES: list[Row] = [
    _SAMPLES,
    *_same_length(
        "nodes_nodeids",
        "nodes_treeids nodes_featureids nodes_modes nodes_truenodeids nodes_falsenodeids",
    ),
    Within("nodes_featureids", "-1", "features - 1", "a feature of X", rule=INDEX_OUT_OF_RANGE),
]
_define = partial(define, domain=ML_DOMAIN)

_define(
    "ArrayFeatureExtractor",
    rank_at_least(1, "X"),
    Within("Y", "0", "X[-1] - 1", "an index of the last axis", rule=INDEX_OUT_OF_RANGE),
)
_define(
    "CastMap",
    attributes={"cast_to": words("TO_FLOAT TO_STRING TO_INT64"), "map_form": words("DENSE SPARSE")},
)
_define("CategoryMapper", *_same_length("cats_int64s", "cats_strings"))
_define("Imputer", shape=input_shape)
_define("Scaler", _SAMPLES, _per_feature("scale"), _per_feature("offset"), shape=input_shape)
_define("Normalizer", _SAMPLES, attributes={"norm": words("MAX L1 L2")}, shape=input_shape)
_define(
    "LinearRegressor",
    _SAMPLES,
    Holds("len(coefficients) == targets * features", "each target needs one per feature"),
    attributes={"post_transform": _POST_TRANSFORM},
)
_define(
    "LinearClassifier",
    _SAMPLES,
    Holds("len(coefficients) % features == 0", "each class needs one per feature"),
    attributes={"post_transform": _POST_TRANSFORM},
)
_define(
    "SVMClassifier SVMRegressor",
    attributes={"kernel_type": words("LINEAR POLY RBF SIGMOID"), "post_transform": _POST_TRANSFORM},
)
_define(
    "TreeEnsembleClassifier TreeEnsembleRegressor",
    *_TREES,
    attributes={
        "post_transform": _POST_TRANSFORM,
        "nodes_modes": _NODE_MODES,
        "aggregate_function": words("AVERAGE SUM MIN MAX"),
    },
)
_define(
    "TreeEnsemble",
    Shapes(X="[samples, features]"),
    Within("nodes_featureids", "0", "features - 1", "a feature of X", rule=INDEX_OUT_OF_RANGE),
    attributes={
        "aggregate_function": numbers(0, 1, 2, 3),
        "post_transform": numbers(0, 1, 2, 3, 4),
    },
)

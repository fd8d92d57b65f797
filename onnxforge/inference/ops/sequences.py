"""Control flow, sequences, text, and the operators of ai.onnx.ml."""

from onnxforge.inference.ops.common import Table, each, rank_at_least, scalars
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE
from onnxforge.inference.rows import Holds, Row, Shapes, Within

_ONE_CONDITION = Holds("prod(cond) == 1", "a condition must have exactly one element")
_SAMPLES = Shapes(X="[features] | [samples, features]")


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

ROWS: Table = {
    "If": [_ONE_CONDITION],
    "Loop": [_ONE_CONDITION, Holds("prod(M) == 1", "a trip count must have exactly one element")],
    **each("SequenceAt SequenceErase SequenceInsert", scalars("position")),
    "StringNormalizer": [Shapes(X="[words] | [1, words]")],
    "TfIdfVectorizer": [
        Shapes(X="[tokens] | [batch, tokens]"),
        Holds("min_gram_length <= max_gram_length", "the range is empty", rule=ATTRIBUTE_VALUE),
    ],
    "ArrayFeatureExtractor": [
        rank_at_least(1, "X"),
        Within("Y", "0", "X[-1] - 1", "an index of the last axis", rule=INDEX_OUT_OF_RANGE),
    ],
    "CategoryMapper": _same_length("cats_int64s", "cats_strings"),
    "Scaler": [_SAMPLES, _per_feature("scale"), _per_feature("offset")],
    "Normalizer": [_SAMPLES],
    "LinearRegressor": [
        _SAMPLES,
        Holds("len(coefficients) == targets * features", "each target needs one per feature"),
    ],
    "LinearClassifier": [
        _SAMPLES,
        Holds("len(coefficients) % features == 0", "each class needs one per feature"),
    ],
    **each("TreeEnsembleClassifier TreeEnsembleRegressor", *_TREES),
    "TreeEnsemble": [
        Shapes(X="[samples, features]"),
        Within("nodes_featureids", "0", "features - 1", "a feature of X", rule=INDEX_OUT_OF_RANGE),
    ],
}

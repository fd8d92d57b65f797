"""The operators of ai.onnx.ml, which keep their weights in attributes."""

from functools import partial

from onnxforge.operators.families.common import SETTING, TABLE
from onnxforge.operators.registry import define
from onnxforge.operators.roles import Role
from onnxforge.operators.table import ML_DOMAIN

_define = partial(define, domain=ML_DOMAIN)

_define(
    "LinearClassifier LinearRegressor",
    learned={Role.MATRIX: "coefficients", Role.BIAS: "intercepts"},
)
_define(
    "SVMClassifier SVMRegressor",
    learned={Role.MATRIX: "coefficients support_vectors", Role.BIAS: "rho prob_a prob_b"},
)
_define(
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    learned={
        Role.MATRIX: "class_weights target_weights leaf_weights",
        Role.BIAS: "nodes_values nodes_splits base_values",
        Role.FACTOR: "nodes_hitrates",
    },
)
_define("Scaler", learned={Role.NORMALISATION: "scale", Role.BIAS: "offset"})
_define("Imputer", learned={Role.BIAS: "imputed_value_floats"})
_define("LabelEncoder", learned={Role.EMBEDDING: "values_floats values_tensor"})
_define("ArrayFeatureExtractor", TABLE, SETTING)

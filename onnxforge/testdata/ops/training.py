"""Losses."""

from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import POSITIVE, index_into

define(
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", ranges={1: index_into(0, 1), 2: POSITIVE}
)

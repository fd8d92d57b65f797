"""Normalization layers."""

from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import POSITIVE

define("BatchNormalization", ranges={4: POSITIVE})

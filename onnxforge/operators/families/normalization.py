"""Normalization layers."""

from onnxforge.operators.families.common import BIAS, GAIN, POSITIVE
from onnxforge.operators.registry import DATA, define

define("BatchNormalization", DATA, GAIN, BIAS, BIAS, POSITIVE)
define("LayerNormalization InstanceNormalization GroupNormalization", DATA, GAIN, BIAS)
define("RMSNormalization SimplifiedLayerNormalization", DATA, GAIN, BIAS)

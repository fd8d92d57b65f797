"""Losses."""

from onnxforge.operators.families.common import SETTING
from onnxforge.operators.registry import DATA, define

define("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", DATA, SETTING)

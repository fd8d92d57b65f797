"""Attention and rotary embeddings."""

from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import ValueRange, index_into

define("Attention", ranges={6: lambda step: ValueRange(1, step.size(1, -2) or 1, full=True)})
define("RotaryEmbedding", ranges={3: index_into(1, 0)})

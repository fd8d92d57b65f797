"""Quantization, and the packing of bits."""

from onnxforge.testdata.operand_site import declared_size
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import POSITIVE, ValueRange

define("QuantizeLinear DequantizeLinear", ranges={1: POSITIVE})
define("Pack", ranges={0: ValueRange(0, 1)})
define("Unpack", choices={1: declared_size(-1, 1)})

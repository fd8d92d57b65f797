"""Quantization and packing, with TensorRT's operators for 8-bit floats."""

from onnxforge.operators.families.common import SCALE, SETTING, ZERO
from onnxforge.operators.registry import OperandTraits, Passes, define
from onnxforge.operators.roles import Role

QUANTIZE = (OperandTraits(passes=Passes.QUANTIZED, scale=1, zero_point=2), SCALE, ZERO)
DEQUANTIZE = (OperandTraits(passes=Passes.DEQUANTIZED, scale=1, zero_point=2), SCALE, ZERO)

define("QuantizeLinear TRT_FP8QuantizeLinear", *QUANTIZE)
define("DequantizeLinear TRT_FP8DequantizeLinear", *DEQUANTIZE)
define("TRT_FP8QuantizeLinear", *QUANTIZE, domain="trt")
define("TRT_FP8DequantizeLinear", *DEQUANTIZE, domain="trt")
define("Unpack", OperandTraits(Role.CUSTOM, Passes.ALTERED), SETTING)

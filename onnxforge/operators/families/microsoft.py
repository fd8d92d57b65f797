"""onnxruntime's own operators. One that has a standard namesake needs a row all the same."""

from dataclasses import replace
from functools import partial

from onnxforge.operators.families.common import (
    BIAS,
    GAIN,
    REORDERED_KERNEL,
    SCALE,
    SETTING,
    ZERO,
    kernel,
    left,
    right,
)
from onnxforge.operators.families.convolution import QLINEAR_CONV
from onnxforge.operators.families.matrices import GEMM
from onnxforge.operators.families.quantization import DEQUANTIZE, QUANTIZE
from onnxforge.operators.registry import CUSTOM, DATA, OperandTraits, define
from onnxforge.operators.roles import Role
from onnxforge.operators.table import MICROSOFT_DOMAIN

_define = partial(define, domain=MICROSOFT_DOMAIN)
_PACKED = OperandTraits(Role.QUANTIZED)
_OFFSET = OperandTraits(Role.OFFSET)
_FACTOR = OperandTraits(Role.FACTOR)

_define("QuantizeLinear", *QUANTIZE)
_define("DequantizeLinear", *DEQUANTIZE)
_define("FusedConv", DATA, kernel(), BIAS)
_define("QLinearConv", *QLINEAR_CONV)
_define("NhwcConv NhwcFusedConv", DATA, REORDERED_KERNEL, BIAS)
define("Conv", DATA, REORDERED_KERNEL, BIAS, domain="com.microsoft.nchwc")
_define("FusedGemm", *GEMM)
_define(
    "FusedMatMul",
    replace(left("transA"), rotated_by="transBatchA"),
    replace(right("transB"), rotated_by="transBatchB"),
)
_define(
    "QGemm",
    left("transA", 2, 1),
    SCALE,
    ZERO,
    right("transB", 5, 4),
    SCALE,
    ZERO,
    BIAS,
    SCALE,
    ZERO,
)
_define("DynamicQuantizeMatMul", DATA, right(zero=3, scale=2), SCALE, ZERO, BIAS)
_define(
    "MatMulIntegerToFloat",
    left(zero=4, scale=2), right(zero=5, scale=3), SCALE, SCALE, ZERO, ZERO, BIAS,
)  # fmt: skip
# Its zero points are packed like its weights.
_define("MatMulNBits", DATA, replace(_PACKED, summed_axis=1), SCALE, _PACKED, SETTING, BIAS)
_define("GatherBlockQuantized", _PACKED, SETTING, SCALE, _PACKED)
_define(
    "DynamicQuantizeLSTM",
    DATA, right(zero=9, scale=8), right(zero=11, scale=10), BIAS, SETTING, DATA, DATA, BIAS,
    SCALE, ZERO, SCALE, ZERO,
)  # fmt: skip
_define("Attention PackedAttention DecoderMaskedSelfAttention", DATA, right(), BIAS, SETTING)
_define("QAttention", DATA, right(zero=7, scale=4), BIAS, SCALE, SCALE, SETTING, ZERO, ZERO)
_define("QLinearAdd", _OFFSET, SCALE, ZERO, _OFFSET, SCALE, ZERO, SCALE, ZERO)
_define("QLinearMul", _FACTOR, SCALE, ZERO, _FACTOR, SCALE, ZERO, SCALE, ZERO)
_define("SkipLayerNormalization SkipSimplifiedLayerNormalization", DATA, DATA, GAIN, rest=BIAS)
_TABLES = [OperandTraits(Role.EMBEDDING)] * 3
_define("EmbedLayerNormalization", SETTING, SETTING, *_TABLES, GAIN, BIAS, rest=SETTING)
_define("GroupNorm", DATA, GAIN, BIAS)
_define("BiasGelu FastGelu", DATA, BIAS)
_define("Pad Range", rest=CUSTOM.rest, reads_values=True)

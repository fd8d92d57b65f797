"""Products of matrices."""

from onnxforge.operators.families.common import BIAS, MATRIX, SCALE, SETTING, ZERO, left, right
from onnxforge.operators.registry import define

GEMM = (left("transA"), right("transB"), BIAS)

define("MatMul", left(), right())
define("Gemm", *GEMM)
define("MatMulInteger", left(zero=2), right(zero=3), ZERO, ZERO)
define(
    "QLinearMatMul",
    left(zero=2, scale=1),
    SCALE,
    ZERO,
    right(zero=5, scale=4),
    SCALE,
    ZERO,
    SCALE,
    ZERO,
)
define("GroupedMatMul", left(), right("transB"), SETTING, BIAS)
define("Einsum", rest=MATRIX)

"""Products of matrices."""

from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import POSITIVE, index_into, keeps_sign

define("Einsum Gemm MatMul", through=keeps_sign())
define("QLinearMatMul", ranges={1: POSITIVE, 4: POSITIVE, 6: POSITIVE})
define("GroupedMatMul", ranges={2: index_into(1, 0)})

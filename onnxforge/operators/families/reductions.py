"""Operators that work along axes."""

from onnxforge.operators.families.common import SETTING
from onnxforge.operators.registry import DATA, define

define("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean", DATA, rest=SETTING)
define("ReduceMin ReduceProd ReduceSum ReduceSumSquare CumSum CumProd TopK", DATA, rest=SETTING)

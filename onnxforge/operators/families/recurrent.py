"""RNN, GRU and LSTM."""

from onnxforge.operators.families.common import BIAS, SETTING
from onnxforge.operators.registry import DATA, OperandTraits, define
from onnxforge.operators.roles import Role

_WEIGHTS = OperandTraits(Role.RECURRENT, summed_axis=-1)

define("RNN GRU LSTM", DATA, _WEIGHTS, _WEIGHTS, BIAS, SETTING, DATA, DATA, BIAS)

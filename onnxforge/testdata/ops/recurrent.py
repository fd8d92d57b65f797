"""RNN, GRU and LSTM."""

from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import ValueRange


def _recurrent_lengths(step: TraceStep) -> ValueRange:
    return ValueRange(1, step.size(0, step.integer("layout", 0)) or 1, full=True)


define("RNN GRU LSTM", ranges={4: _recurrent_lengths})

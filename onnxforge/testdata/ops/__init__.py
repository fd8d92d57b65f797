"""What each operator needs of its operands, in one `define`, a file to a family.

The families are those of `inference/ops/`, and `operator_rules.py` explains the parts.
"""

from onnxforge.testdata.operator_rules import OPERAND_RULES, OperandRules
from onnxforge.testdata.ops import (  # noqa: F401
    attention,
    control_flow,
    convolution,
    elementwise,
    generators,
    images,
    indexing,
    matrices,
    microsoft,
    ml,
    normalization,
    quantization,
    recurrent,
    reductions,
    reshaping,
    sequences,
    signals,
    slicing,
    training,
)
from onnxforge.testdata.trace import TraceStep

_NO_RULES = OperandRules()


def rules_for(step: TraceStep) -> OperandRules:
    """Return the rules of a node's operator; empty ones if it has none."""
    return OPERAND_RULES.get(step.key) or _NO_RULES

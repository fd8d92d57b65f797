"""All that inference knows about each operator, in one `define`, a file to a family.

onnx's inference lets many wrong shapes through, and words the rest for its own developers, so an
operator's rows run first. `rows.py` explains their kinds, `expressions.py` their language, and
`operator_rules.py` the other parts. A family of another domain passes `domain`, as `ml.py` does.
"""

from functools import lru_cache

from onnxforge.inference.operator_rules import OPERATOR_RULES, OperatorRules
from onnxforge.inference.ops import (  # noqa: F401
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
    text,
    training,
    trees,
)
from onnxforge.operators import OperatorKey
from onnxforge.operators.table import canonical_domain


@lru_cache(maxsize=4096)
def rules_for(domain: str, op_type: str, opset: int) -> OperatorRules:
    """The rules of an operator; empty ones if it has none."""
    key = OperatorKey(canonical_domain(domain), op_type, opset)
    return OPERATOR_RULES.get(key) or OperatorRules()

"""What is known about each operator, by domain, name and opset."""

from onnxforge.operators import families  # noqa: F401
from onnxforge.operators.registry import KEEPS_ORDER, KEEPS_VALUES, Passes, traits
from onnxforge.operators.table import MICROSOFT_DOMAIN, ML_DOMAIN, OperatorKey, OperatorTable

__all__ = [
    "KEEPS_ORDER",
    "KEEPS_VALUES",
    "MICROSOFT_DOMAIN",
    "ML_DOMAIN",
    "OperatorKey",
    "OperatorTable",
    "Passes",
    "traits",
]

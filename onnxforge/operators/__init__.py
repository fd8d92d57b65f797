"""What is known about each operator, by domain, name and opset."""

from onnxforge.operators.table import MICROSOFT_DOMAIN, ML_DOMAIN, OperatorKey, OperatorTable

__all__ = ["MICROSOFT_DOMAIN", "ML_DOMAIN", "OperatorKey", "OperatorTable"]

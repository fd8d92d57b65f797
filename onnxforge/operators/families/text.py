"""Operators on strings and tokens."""

from onnxforge.operators.registry import define
from onnxforge.operators.roles import Role

define("TfIdfVectorizer", learned={Role.NORMALISATION: "weights"})

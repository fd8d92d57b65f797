"""The types and shapes of one node, and what is wrong with it.

`infer_node` judges one node, and `propagate.propagate` calls it for every node of a model.
"""

from onnxforge.inference.control import BodyFacts
from onnxforge.inference.error_recovery import salvage
from onnxforge.inference.facts import UNKNOWN, Dim, Shape, ValueFacts, conflict, merge, union
from onnxforge.inference.node import body_inputs, infer_node, is_misjudged
from onnxforge.inference.problems import RULES, Inference, Problem
from onnxforge.inference.symbols import differ

__all__ = [
    "RULES",
    "UNKNOWN",
    "BodyFacts",
    "Dim",
    "Inference",
    "Problem",
    "Shape",
    "ValueFacts",
    "body_inputs",
    "conflict",
    "differ",
    "infer_node",
    "is_misjudged",
    "merge",
    "salvage",
    "union",
]

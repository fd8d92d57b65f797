"""The types and shapes of one node, and what is wrong with it.

The builder and the validator both call `infer_node`; walking a graph is their job.
"""

from onnxforge.inference.control import Body
from onnxforge.inference.node import body_inputs, infer_node, is_misjudged
from onnxforge.inference.operators import find_schema
from onnxforge.inference.results import RULES, Inference, Problem
from onnxforge.inference.salvage import salvage
from onnxforge.inference.symbols import differ
from onnxforge.inference.values import UNKNOWN, Dim, Shape, Value, conflict, merge, union

__all__ = [
    "RULES",
    "UNKNOWN",
    "Body",
    "Dim",
    "Inference",
    "Problem",
    "Shape",
    "Value",
    "body_inputs",
    "conflict",
    "differ",
    "find_schema",
    "infer_node",
    "is_misjudged",
    "merge",
    "salvage",
    "union",
]

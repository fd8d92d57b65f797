"""A runtime with a planted fault, which needs no onnxforge."""

import onnx
from onnx.reference import ReferenceEvaluator


def wrong_tanh(path):
    """Tanh gives the sine."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.op_type = "Sin" if node.op_type == "Tanh" else node.op_type
    return lambda inputs: ReferenceEvaluator(model).run(None, inputs)

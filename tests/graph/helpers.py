"""Checks and runs what the builder made, with onnx and onnxruntime as the judges."""

import onnx
import onnxruntime
from onnx import numpy_helper


def checked(graph):
    """Export a graph that must be valid."""
    assert graph.failures == []
    model = graph.to_proto()
    onnx.checker.check_model(model, full_check=True)
    return model


def run(graph, **inputs):
    """Give the outputs of a valid graph, or of a model, in order."""
    model = graph if isinstance(graph, onnx.ModelProto) else checked(graph)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def initializers(graph_proto):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph_proto.initializer}


def attributes(node):
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}

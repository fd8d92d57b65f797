"""Keeps a runtime from being blamed where more than one answer is right."""

import re
from collections.abc import Mapping

import numpy as np
from onnx import AttributeProto, helper

from onnxforge.backends.tolerance import Tolerance, assumed_tolerance
from onnxforge.backends.verdict import Verdict
from onnxforge.fuzz.draft import Draft, DraftValue
from onnxforge.fuzz.finishing import finish
from onnxforge.fuzz.settings import Refused
from onnxforge.model import Model
from onnxforge.model.opsets import opsets
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue

_TAKES_SCALES = re.compile("^QLinear|uantizeLinear$")
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
_APPROXIMATION_ERROR = 5e-7
# Runtimes fuse Q/DQ pairs into integer kernels, and quantize the operands that are still floats.
_QUANTIZATION_STEPS, _QUANTIZATION_SHARE = 2, 0.06


def certain_tolerance(model: Model, inputs: Mapping[str, RuntimeValue]) -> Tolerance | None:
    """Put a reduced model through the generator's checks, which raise `Refused` if it is in doubt.

    Reducing changes values, and so may reach a tie, an overflow or a NaN. The result is None for a
    model with subgraphs, functions or inputs that are no tensors, which cannot be drawn again.
    """
    graph = model.proto.graph
    has_subgraph = any(a.type == AttributeProto.GRAPH for n in graph.node for a in n.attribute)
    if has_subgraph or any(node.domain for node in graph.node) or not graph.node:
        return None
    draft = Draft(0, opset=opsets(model.proto)[""])
    known: dict[str, DraftValue] = {
        t.name: draft.constant(model.array(t)) for t in graph.initializer
    }
    for name, array in inputs.items():
        if not isinstance(array, np.ndarray):
            return None
        known[name] = draft.input(array, static=True)
    for node in graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        operands = [known.get(name) for name in node.input]
        for index, operand in enumerate(operands if _TAKES_SCALES.search(node.op_type) else ()):
            is_scale = draft.operator(node.op_type).input(index).name.endswith("scale")
            if is_scale and operand is not None and not operand.data.all():
                raise Refused("a scale is zero")
        results = draft.add_node(node.op_type, operands, attributes, len(node.output))
        known.update((name, one) for name, one in zip(node.output, results, strict=True) if name)
    for info in graph.output:
        draft.expose(known[info.name])
    return finish(draft).tolerance


def is_approximation_error(verdict: Verdict) -> bool:
    """Tell whether values are off by no more than a polynomial made for float32 leaves."""
    is_of_values = verdict.comparison is not None and verdict.comparison.kind == "values"
    return is_of_values and 0 < (verdict.max_error or 0) <= _APPROXIMATION_ERROR


def is_quantization_error(model: Model, data_set: DataSet, verdict: Verdict) -> bool:
    """Tell whether wrong values are within what fusing a quantized graph is meant to change."""
    graph, comparison = model.proto.graph, verdict.comparison
    nodes = graph.node
    scales = {node.input[1] for node in nodes if node.op_type in _QUANTIZING}
    if not scales or len(nodes) < 2 or comparison is None or comparison.kind != "values":
        return False
    if verdict.max_error is None:
        return False
    arrays = [model.array(tensor) for tensor in graph.initializer if tensor.name in scales]
    arrays += [np.asarray(value) for name, value in data_set.inputs.items() if name in scales]
    step = max((_peak(array) for array in arrays), default=0.0)
    peak = assumed_tolerance(data_set.outputs.values()).peak
    for value in data_set.outputs.values():
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize <= 2:
            step, peak = max(step, 1.0), max(peak, _peak(value))
    return verdict.max_error <= max(_QUANTIZATION_STEPS * step, _QUANTIZATION_SHARE * peak) * 1.01


def _peak(array: np.ndarray) -> float:
    return float(np.abs(array.astype(np.float64)).max(initial=0))

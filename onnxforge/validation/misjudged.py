"""Finds a sound node that onnx's inference gets wrong, so that its refusal proves nothing."""

from __future__ import annotations

import onnx
from onnx import GraphProto, ModelProto

from onnxforge.inference import UNKNOWN, ValueFacts, infer_node, is_misjudged
from onnxforge.model.opsets import imports_of, opsets
from onnxforge.model.outline import Node, Outline
from onnxforge.model.walk import scopes
from onnxforge.operators import OperatorKey


def misjudged_node(outline: Outline, checkable: ModelProto) -> Node | None:
    """Return a node that onnx gets wrong, given what it infers of `checkable`, the same model."""
    seen = _as_onnx_sees(checkable)
    for body in outline.bodies:
        imports = imports_of(outline.proto, body)
        for node in body.nodes:
            if is_misjudged(node.proto, [seen.get(name, UNKNOWN) for name in node.inputs], imports):
                return node
    return None


def _as_onnx_sees(proto: ModelProto) -> dict[str, ValueFacts]:
    values: dict[str, ValueFacts] = {}
    for scope in scopes(onnx.shape_inference.infer_shapes(proto)):
        if isinstance(graph := scope.body, GraphProto):
            declared = (*graph.input, *graph.value_info, *graph.output)
            values |= {value.name: ValueFacts.from_type(value.type) for value in declared}
            values |= {tensor.name: ValueFacts.from_tensor(tensor) for tensor in graph.initializer}
            for node in graph.node:
                if OperatorKey.of(node).is_standard("Constant"):
                    outputs = infer_node(node, (), opsets(proto)).outputs
                    values.update(zip(node.output, outputs, strict=False))
    return values

"""Sound nodes that onnx's inference refuses, so that its refusal of their model proves nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx
from onnx import GraphProto, ModelProto, TensorProto

from onnxforge.inference import UNKNOWN, Value
from onnxforge.model.walk import scopes
from onnxforge.validation.outline import Node, Outline

_Types = Mapping[str, Value]


def _operands(node: Node, types: _Types, *indices: int) -> list[Value]:
    names = (node.inputs[index] for index in indices if index < len(node.inputs))
    return [types.get(name, UNKNOWN) for name in names if name]


def _open_size_in(*indices: int) -> Callable[[Node, _Types], bool]:
    """onnx takes a size that is no number for 0."""
    return lambda node, types: any(
        not isinstance(size, int)
        for value in _operands(node, types, *indices)
        for size in (value.shape if value.shape is not None else [None])
    )


def _lacks(attribute: str) -> Callable[[Node, _Types], bool]:
    """onnx forgets the attribute's default."""
    return lambda node, types: all(given.name != attribute for given in node.attributes)


def _has_narrow_axes(node: Node, types: _Types) -> bool:
    return any(value.dtype != TensorProto.INT64 for value in _operands(node, types, 3))


_MISJUDGED: Mapping[str, Callable[[Node, _Types], bool]] = {
    "Attention": _open_size_in(0, 1, 2, 4, 5),
    "MeanVarianceNormalization": _lacks("axes"),
    "Pad": _has_narrow_axes,
    "Resize": _open_size_in(3),
    "STFT": _lacks("onesided"),
    "StringNormalizer": _open_size_in(0),
}


def misjudged_node(outline: Outline, checkable: ModelProto) -> Node | None:
    """Return a node that onnx gets wrong, given what it infers of `checkable`, the same model."""
    suspects = [
        node
        for body in outline.bodies
        for node in body.nodes
        if not node.domain and node.proto.op_type in _MISJUDGED
    ]
    types = _inferred_types(checkable) if suspects else {}
    return next((node for node in suspects if _MISJUDGED[node.proto.op_type](node, types)), None)


def _inferred_types(proto: ModelProto) -> _Types:
    types: dict[str, Value] = {}
    for scope in scopes(onnx.shape_inference.infer_shapes(proto)):
        if isinstance(graph := scope.body, GraphProto):
            types |= {t.name: Value.tensor(t.data_type, t.dims) for t in graph.initializer}
            values = (*graph.input, *graph.value_info, *graph.output)
            types |= {value.name: Value.from_type(value.type) for value in values}
    return types

"""Repairs that drop what no output depends on."""

from __future__ import annotations

from onnx import GraphProto

from onnxforge.model.edits import GraphEdits
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.checks import Repair
from onnxforge.wording import quoted


def drop_node(outline: Outline, node: Node) -> Repair | None:
    """Remove a dead node. The nodes that read it are dead too, and go in the same step."""
    if outline.proto.training_info:  # Its graphs may read any value.
        return None
    return Repair("removed the node", lambda edits: edits.remove(node))


def drop_value(outline: Outline, body: Body, kind: str, name: str) -> Repair | None:
    """Remove an unused input or initializer, with any dead nodes that read it."""
    is_input = name in body.inputs
    if outline.proto.training_info or (is_input and body is not outline.main):
        return None

    def apply(edits: GraphEdits) -> None:
        edits.remove_value(body, name)
        for reader, _ in body.affected_by([name], bool):
            edits.remove(reader)

    return Repair(f"removed the {kind} {quoted(name)}", apply, safe=not is_input)


def annotated_parameters(body: Body) -> set[str]:
    """Return the scales and zero points that only a quantization annotation may name."""
    annotations = body.proto.quantization_annotation if isinstance(body.proto, GraphProto) else ()
    return {entry.value for note in annotations for entry in note.quant_parameter_tensor_names}

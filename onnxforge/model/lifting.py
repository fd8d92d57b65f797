"""Moves the nodes of a subgraph into the main graph."""

from collections.abc import Mapping

from onnx import GraphProto, TypeProto, helper

from onnxforge.model.edits import GraphEdits, keep_in_order
from onnxforge.model.opsets import FIRST_IR_WITH_FREE_INITIALIZERS
from onnxforge.model.outline import Body, Outline
from onnxforge.model.renaming import ScopedName


def enclosing(body: Body) -> list[Body]:
    """Return a body and those around it, from the inside out."""
    return [body, *enclosing(body.outer)] if body.outer else [body]


def lift_subgraph(
    outline: Outline, body: Body, input_types: Mapping[ScopedName, TypeProto]
) -> dict[ScopedName, str]:
    """Put `body`, and each subgraph around it, in the place of the node that holds it.

    A branch of an If gives that node's outputs. The outputs of any other holder, such as a Loop,
    are left undefined, and the inputs of its body become inputs of the model: with `input_types`,
    or else as declared. The values of `body` keep their names. Returns those that had to change.
    """
    *lifted, main = enclosing(body)
    if main is not outline.main:
        raise ValueError(f"{body.path} does not lie in the main graph")
    renamed = _make_names_unique(outline, lifted)
    for scope in lifted:
        assert isinstance(scope.proto, GraphProto)
        for name, info in zip(scope.inputs, scope.proto.input, strict=True):
            value_type = input_types.get((scope, name), info.type)
            outline.proto.graph.input.add(name=info.name, type=value_type)
        _replace_holder(scope)
        if scope.initializers:
            ir_version = max(outline.proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
            outline.proto.ir_version = ir_version
    return renamed


def _make_names_unique(outline: Outline, lifted: list[Body]) -> dict[ScopedName, str]:
    edits = GraphEdits(outline)
    inside = set(lifted[0].with_subgraphs()) if lifted else set()
    others = [b for b in outline.main.with_subgraphs() if b not in inside and b not in lifted]
    renamed = {}
    taken: set[str] = set()
    for scope in (*lifted, *others):
        for name in scope.definitions:
            if name in taken:
                renamed[scope, name] = edits.fresh_name(name)
                edits.rename(scope, name, renamed[scope, name])
        if scope in lifted:
            taken.update(scope.definitions)
    edits.apply()
    return renamed


def _replace_holder(body: Body) -> None:
    assert body.owner is not None
    graph, holder, outer = body.proto, body.owner.proto, body.owner.body.proto
    assert isinstance(graph, GraphProto)
    assert isinstance(outer, GraphProto)
    outer.initializer.extend(graph.initializer)
    outer.sparse_initializer.extend(graph.sparse_initializer)
    outer.quantization_annotation.extend(graph.quantization_annotation)
    described = {info.name for info in outer.value_info}
    for info in (*graph.value_info, *graph.output):
        if info.name not in described and info.type.WhichOneof("value"):
            described.add(info.name)
            outer.value_info.append(info)
    nodes = list(graph.node)
    if body.owner.is_standard("If"):
        pairs = zip(graph.output, holder.output, strict=False)
        nodes += [helper.make_node("Identity", [info.name], [name]) for info, name in pairs if name]
    index = body.owner.index
    later = outer.node[index + 1 :]
    outer.node.extend(nodes)
    keep_in_order(outer.node, [*outer.node[:index], *outer.node[index + 1 + len(later) :], *later])

"""Puts the nodes of a local function in the place of its call."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from onnx import FunctionProto, NodeProto, helper

from onnxforge.model.calls import Binding
from onnxforge.model.edits import GraphEdits
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.model.walk import subgraphs


def inline_calls(outline: Outline, calls: Iterable[Node]) -> None:
    """Inline calls that lie in the main graph or its subgraphs, one level deep.

    Nodes and values keep their names where those are free. The functions stay.
    """
    edits = GraphEdits(outline)
    bodies = list(outline.main.with_subgraphs())
    values = {name for body in bodies for name in body.definitions}
    nodes = {node.proto.name for body in bodies for node in body.nodes}

    def free_name(taken: set[str], name: str) -> str:
        name = edits.fresh_name(name) if name and name in taken else name
        taken.add(name)
        return name

    for call in calls:
        callee = outline.callee(call)
        assert callee is not None and isinstance(callee.proto, FunctionProto)
        inlined = _inlined(
            call, callee, cache(partial(free_name, values)), partial(free_name, nodes)
        )
        edits.insert(call.body, call.index, *inlined)
        edits.remove(call)
        for domain, version in opsets(callee.proto).items():
            if domain not in opsets(outline.proto):
                outline.proto.opset_import.add(domain=domain, version=version)
    edits.apply()


def _inlined(
    call: Node, callee: Body, inner_name: Callable[[str], str], node_name: Callable[[str], str]
) -> list[NodeProto]:
    binding = Binding.of(call, callee)
    actual = dict.fromkeys(callee.inputs, "") | dict(zip(callee.inputs, call.inputs, strict=False))
    copies = []
    for formal, name in zip(callee.outputs, call.outputs, strict=False):
        if name and actual.setdefault(formal, name) != name:
            copies.append(helper.make_node("Identity", [actual[formal]], [name]))

    def rename(name: str) -> str:
        return actual[name] if name in actual else inner_name(name)

    def bound(node: Node) -> NodeProto:
        proto = NodeProto()
        proto.CopyFrom(binding.resolve(node))
        proto.name = node_name(proto.name)
        proto.input[:] = map(rename, node.inputs)
        proto.output[:] = map(rename, node.outputs)
        for (_, graph), body in zip(subgraphs(proto), node.bodies, strict=False):
            graph.ClearField("node")
            graph.node.extend(map(bound, body.nodes))
            sparse = [tensor.values for tensor in graph.sparse_initializer]
            infos = (*graph.input, *graph.output, *graph.value_info)
            named: list[Any] = [*infos, *graph.initializer, *sparse]
            for entry in named:
                entry.name = rename(entry.name)
        return proto

    return [*map(bound, callee.nodes), *copies]

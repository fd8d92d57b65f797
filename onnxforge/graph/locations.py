"""Maps a finding in an exported model back to the line of the recipe that caused it."""

from collections.abc import Iterator

import onnx

from onnxforge.graph import gs_types
from onnxforge.graph.add_node import GraphCore
from onnxforge.graph.protos import node_fields
from onnxforge.graph.source import CallSite, SourceLine
from onnxforge.model.walk import MAIN, function_label, node_label


def locate(
    graph: gs_types.SurgeonGraph,
    *,
    node: str | None = None,
    tensor: str | None = None,
    path: str | None = None,
) -> SourceLine | None:
    """Find the line that made a node, or failing that a tensor, as a finding names them.

    `path` is that of the graph, such as `main/choose/else_branch`. Of several with one name the
    last is taken, unless inference refused another.
    """
    scopes = [*_scopes(graph, MAIN)]
    for function in graph.functions:
        proto = onnx.FunctionProto(name=function.name, domain=function.domain)
        scopes += _scopes(function, function_label(proto))
    bodies = [body for at, body in scopes if at == path] or [body for _, body in scopes]
    sites = [site for body in bodies for site in _node_sites(body, node)] or [
        site for body in bodies for site in _tensor_sites(body, tensor)
    ]
    lines = [SourceLine.at(site) for site in sites]
    failures = graph.failures if isinstance(graph, GraphCore) else []
    refused = [item.source for item in failures if item.node == node and item.source in lines]
    return next(iter(refused + lines[-1:]), None)


def _scopes(graph: gs_types.SurgeonGraph, path: str) -> Iterator[tuple[str, gs_types.SurgeonGraph]]:
    yield path, graph
    for index, node in enumerate(graph.nodes):
        for key, value in node.attrs.items():
            if isinstance(value, gs_types.SurgeonGraph):
                yield from _scopes(value, f"{path}/{_label(node, index)}/{key}")


def _label(node: gs_types.Node, index: int) -> str:
    return node.name or node_label(onnx.NodeProto(**node_fields(node)), index)


def _node_sites(graph: gs_types.SurgeonGraph, label: str | None) -> Iterator[CallSite]:
    if label is not None:
        for index, node in enumerate(graph.nodes):
            if _label(node, index) == label and (site := vars(node).get("site")):
                yield site


def _tensor_sites(graph: gs_types.SurgeonGraph, name: str | None) -> Iterator[CallSite]:
    declarations = graph.declarations if isinstance(graph, GraphCore) else []
    made = [tensor for node in graph.nodes for tensor in node.outputs]
    for tensor in (*graph.inputs, *(declared.value for declared in declarations), *made):
        if tensor.name == name:
            sites = (vars(origin).get("site") for origin in (tensor, *tensor.inputs))
            if site := next(filter(None, sites), None):
                yield site

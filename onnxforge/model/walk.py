"""Iterates over the protos of a model: its graphs at any depth, its functions and all tensors.

This keeps no index. To resolve a name or follow a call, use an `Outline`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

from onnxforge.wording import as_text

MAIN = "main"
"""The path of a model's top graph, whatever its name."""

TensorKind = Literal["initializer", "constant", "attribute"]

# Attributes of these types hold no tensor and no graph; a walk passes them at the cost of one read.
_PLAIN_ATTRIBUTES = frozenset(
    getattr(AttributeProto, name)
    for name in ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS")
)


@dataclass(frozen=True, eq=False)
class Scope:
    """A graph or a function body, and where it lies."""

    body: GraphProto | FunctionProto
    path: str
    """Such as "main/choose/else_branch", or "local.Gelu" for a function."""


@dataclass(eq=False, slots=True)  # A frozen one takes four times as long to make.
class TensorSite:
    """A stored tensor, and where it lies."""

    tensor: TensorProto
    name: str
    """The name of its value: a Constant node's output, say. "node.attribute" where it has none."""
    scope: Scope
    kind: TensorKind
    node: NodeProto | None = None
    sparse: SparseTensorProto | None = None
    """The sparse tensor whose values or indices this is."""
    is_indices: bool = False


def node_label(node: NodeProto, index: int) -> str:
    """Return the node's name, or for an unnamed one its operator and position: "Relu#3"."""
    return as_text(node.name) or f"{as_text(node.op_type)}#{index}"


def function_label(function: FunctionProto) -> str:
    """Return "domain.Name", followed by ":overload" if the function has one."""
    label = ".".join(as_text(part) for part in (function.domain, function.name) if part)
    return f"{label}:{as_text(function.overload)}" if function.overload else label


def subgraphs(node: NodeProto) -> list[tuple[str, GraphProto]]:
    """Return the graphs in the node's attributes, each with the attribute's name."""
    return attribute_graphs(node.attribute)


def attribute_graphs(attributes: Iterable[AttributeProto]) -> list[tuple[str, GraphProto]]:
    """Return the graphs in `attributes`, each with its attribute's name."""
    found = []
    for attribute in attributes:
        if attribute.type not in _PLAIN_ATTRIBUTES:
            name = as_text(attribute.name)
            if attribute.HasField("g"):
                found.append((name, attribute.g))
            found.extend((f"{name}[{i}]", graph) for i, graph in enumerate(attribute.graphs))
    return found


def with_inner_nodes(node: NodeProto) -> Iterator[NodeProto]:
    """Yield a node, and then the nodes of its subgraphs at any depth."""
    yield node
    for name, graph in subgraphs(node):
        for scope in _nested_scopes(graph, name):
            yield from scope.body.node


def scopes(proto: ModelProto) -> Iterator[Scope]:
    """Yield the main graph, the functions and the training graphs, each before its subgraphs."""
    yield from _nested_scopes(proto.graph, MAIN)
    for function in proto.functions:
        path = function_label(function)
        yield from _nested_scopes(function, path)
        for name, graph in attribute_graphs(function.attribute_proto):
            yield from _nested_scopes(graph, f"{path}/{name}")
    for path, graph in training_graphs(proto):
        yield from _nested_scopes(graph, path)


def training_graphs(proto: ModelProto) -> Iterator[tuple[str, GraphProto]]:
    """Yield each graph of the model's training information, with its path."""
    for index, training in enumerate(proto.training_info):
        for part in ("initialization", "algorithm"):
            if training.HasField(part):
                yield f"training[{index}]/{part}", getattr(training, part)


def _nested_scopes(body: GraphProto | FunctionProto, path: str) -> Iterator[Scope]:
    yield Scope(body, path)
    for index, node in enumerate(body.node):
        if node.attribute:
            for attribute, graph in subgraphs(node):
                yield from _nested_scopes(graph, f"{path}/{node_label(node, index)}/{attribute}")


def tensors(proto: ModelProto) -> Iterator[TensorSite]:
    """Yield every TensorProto in the model."""
    for scope in scopes(proto):
        yield from scope_tensors(scope)


def bare_tensors(proto: ModelProto) -> Iterator[TensorProto]:
    """Yield what `tensors` does without the sites, which take longer than the walk itself."""
    for scope in scopes(proto):
        body = scope.body
        if isinstance(body, GraphProto):
            yield from body.initializer
        yield from (site.tensor for site in _other_tensors(scope, enumerate(body.node)))


def scope_tensors(
    scope: Scope, nodes: Iterable[tuple[int, NodeProto]] | None = None
) -> Iterator[TensorSite]:
    """Yield the tensors that lie in one scope, leaving out those of its subgraphs.

    A caller that knows which `nodes` have attributes can give them, each with its index.
    """
    body = scope.body
    if isinstance(body, GraphProto):
        for tensor in body.initializer[:]:
            yield TensorSite(tensor, as_text(tensor.name), scope, "initializer")
    yield from _other_tensors(scope, enumerate(body.node) if nodes is None else nodes)


def _other_tensors(scope: Scope, nodes: Iterable[tuple[int, NodeProto]]) -> Iterator[TensorSite]:
    """Yield all but the dense initializers."""
    body = scope.body
    if isinstance(body, GraphProto):
        for sparse in body.sparse_initializer:
            yield from _sparse_sites(sparse, as_text(sparse.values.name), scope, "initializer")
    else:
        for default in body.attribute_proto:
            name = f"{scope.path}.{as_text(default.name)}"
            yield from _attribute_sites(default, name, scope, "attribute")
    for index, node in nodes:
        for attribute in node.attribute[:]:
            if attribute.type in _PLAIN_ATTRIBUTES:
                continue
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx") and node.output:
                name = as_text(node.output[0])
                yield from _attribute_sites(attribute, name, scope, "constant", node)
            else:
                name = f"{node_label(node, index)}.{as_text(attribute.name)}"
                yield from _attribute_sites(attribute, name, scope, "attribute", node)


def _attribute_sites(
    attribute: AttributeProto,
    name: str,
    scope: Scope,
    kind: TensorKind,
    node: NodeProto | None = None,
) -> Iterator[TensorSite]:
    if attribute.HasField("t"):
        yield TensorSite(attribute.t, name, scope, kind, node)
    if attribute.HasField("sparse_tensor"):
        yield from _sparse_sites(attribute.sparse_tensor, name, scope, kind, node)
    for index, tensor in enumerate(attribute.tensors):
        yield TensorSite(tensor, f"{name}[{index}]", scope, kind, node)
    for index, sparse in enumerate(attribute.sparse_tensors):
        yield from _sparse_sites(sparse, f"{name}[{index}]", scope, kind, node)


def _sparse_sites(
    sparse: SparseTensorProto,
    name: str,
    scope: Scope,
    kind: TensorKind,
    node: NodeProto | None = None,
) -> Iterator[TensorSite]:
    if sparse.HasField("values"):
        yield TensorSite(sparse.values, name, scope, kind, node, sparse)
    if sparse.HasField("indices"):
        yield TensorSite(sparse.indices, name, scope, kind, node, sparse, is_indices=True)

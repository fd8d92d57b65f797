"""The outline of a model: its graphs and nodes, read once, with every name tied to its scope.

Reading a protobuf field is slow, and every check needs the same few. So the checks work on these
plain objects, which also know where they lie and can therefore place a finding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from onnxforge.model.walk import (
    MAIN,
    Scope,
    TensorSite,
    function_label,
    node_label,
    scope_tensors,
    subgraphs,
)
from onnxforge.wording import as_text

_GRAPH_TYPES = (AttributeProto.GRAPH, AttributeProto.GRAPHS)

FunctionKey = tuple[str, str, str]
"""A local function's domain, name and overload."""


@dataclass(frozen=True)
class Position:
    """The address of a node, which holds even where names are missing or repeated.

    `route` alternates node indices and the names of graph attributes, as in
    `(3, "else_branch", 0)`. It starts in `function`, or in the main graph when that is None.
    A graph in a list of graphs is `"name[i]"`.
    """

    function: FunctionKey | None
    route: tuple[int | str, ...]

    def find(self, model: ModelProto) -> NodeProto:
        """Return the node at this position of `model`."""
        body: GraphProto | FunctionProto = model.graph
        if self.function is not None:
            body = next(f for f in model.functions if function_key(f) == self.function)
        node: NodeProto = body.node[int(self.route[0])]
        for attribute, index in zip(self.route[1::2], self.route[2::2], strict=True):
            node = dict(subgraphs(node))[str(attribute)].node[int(index)]
        return node


def function_key(function: FunctionProto) -> FunctionKey:
    """Return what a call must give to reach `function`."""
    return (function.domain, function.name, function.overload)


class Node:
    """A node, with the graphs that it holds and the outer names that those read."""

    __slots__ = (
        "attributes",
        "bodies",
        "body",
        "captures",
        "domain",
        "index",
        "inputs",
        "outputs",
        "proto",
    )

    def __init__(self, proto: NodeProto, body: Body, index: int) -> None:
        self.proto = proto
        self.body = body
        self.index = index
        self.domain: str = proto.domain
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:]
        self.attributes: Sequence[AttributeProto] = proto.attribute[:]
        self.bodies: Sequence[Body] = ()
        self.captures: Sequence[str] = ()
        for attribute in self.attributes:
            if attribute.type in _GRAPH_TYPES:
                self._read_bodies()
                break

    def _read_bodies(self) -> None:
        self.bodies = [
            Body(graph, f"{self.body.path}/{self.label}/{name}", self, name)
            for name, graph in subgraphs(self.proto)
        ]
        self.captures = list({name: None for body in self.bodies for name in body.free})

    @property
    def reads(self) -> list[str]:
        """Every name that the node depends on, through its subgraphs too; "" may be among them."""
        return [*self.inputs, *self.captures] if self.captures else self.inputs

    @property
    def label(self) -> str:
        """The node's name, or a stable stand-in when it has none."""
        return node_label(self.proto, self.index)

    @property
    def position(self) -> Position:
        """The node's address in the model."""
        owner = self.body.owner
        if owner is None:
            return Position(self.body.function, (self.index,))
        outer = owner.position
        return Position(outer.function, (*outer.route, self.body.attribute, self.index))

    def is_standard(self, op_type: str) -> bool:
        """Whether this is the operator `op_type` of the default domain."""
        return self.domain in ("", "ai.onnx") and self.proto.op_type == op_type

    def __str__(self) -> str:
        return f"{as_text(self.proto.op_type)} '{self.label}'"


class Body:
    """The main graph, a subgraph or a function."""

    def __init__(
        self,
        proto: GraphProto | FunctionProto,
        path: str,
        owner: Node | None = None,
        attribute: str = "",
    ) -> None:
        self.proto = proto
        self.path = path
        self.owner = owner
        self.attribute = attribute
        self.root: Body = owner.body.root if owner else self
        self.function: FunctionKey | None = None
        self.inputs: list[str]
        self.outputs: list[str]
        self.initializers: list[str] = []
        if isinstance(proto, FunctionProto):
            self.function = function_key(proto)
            self.inputs, self.outputs = proto.input[:], proto.output[:]
        else:
            self.inputs = [value.name for value in proto.input]
            self.outputs = [value.name for value in proto.output]
            self.initializers += [tensor.name for tensor in proto.initializer]
            self.initializers += [sparse.values.name for sparse in proto.sparse_initializer]
        self.nodes = [Node(node, self, index) for index, node in enumerate(proto.node)]
        self.definitions = self._definitions()
        """The first node that makes each name; None for inputs and initializers."""
        self.free = self._free_names()
        """The names that are read here and not defined here, each with its first reader."""
        self.order = self.nodes
        """The nodes with producers first, as far as cycles allow. The order check sets it."""
        self.unsound: set[str] = set()
        """Names with a fault of their own. Nothing is assumed of them, so no user is blamed."""
        self.redefined: set[str] = set()
        """Names that are defined twice. Only what the definitions have in common is assumed."""

    def _definitions(self) -> dict[str, Node | None]:
        definitions: dict[str, Node | None] = dict.fromkeys([*self.inputs, *self.initializers])
        for node in self.nodes:
            for name in node.outputs:
                definitions.setdefault(name, node)
        definitions.pop("", None)
        return definitions

    def _free_names(self) -> dict[str, Node]:
        free: dict[str, Node] = {}
        defined = self.definitions
        for node in self.nodes:
            for name in node.reads:
                if name not in defined and name:
                    free.setdefault(name, node)
        return free

    @cached_property
    def tensors(self) -> list[TensorSite]:
        """The tensors that are stored here, leaving out those of subgraphs."""
        return list(scope_tensors(Scope(self.proto, self.path)))

    def scope_of(self, name: str) -> Body | None:
        """Return the nearest body, this one or one around it, that defines `name`."""
        if name in self.definitions:
            return self
        return self.owner.body.scope_of(name) if self.owner else None

    def with_subgraphs(self) -> Iterator[Body]:
        """Yield this body and every graph inside it, outer ones first."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.with_subgraphs()


@dataclass(frozen=True)
class Outline:
    """A whole model. `functions` holds the first of each name, and `bodies` holds everything."""

    proto: ModelProto
    main: Body
    functions: dict[FunctionKey, Body]
    bodies: list[Body]

    @classmethod
    def of(cls, proto: ModelProto) -> Outline:
        """Read the outline of `proto`."""
        main = Body(proto.graph, MAIN)
        roots = [main]
        functions: dict[FunctionKey, Body] = {}
        for function in proto.functions:
            roots.append(Body(function, function_label(function)))
            functions.setdefault(function_key(function), roots[-1])
        bodies = [body for root in roots for body in root.with_subgraphs()]
        return cls(proto, main, functions, bodies)

    def close(self) -> None:
        """Free the outline at once. It is full of cycles, which the collector is slow to find."""
        for body in self.bodies:
            vars(body).clear()

    def callee(self, node: Node) -> Body | None:
        """Return the local function that `node` calls, if it calls one."""
        if not self.functions:
            return None
        return self.functions.get((node.domain, node.proto.op_type, node.proto.overload))

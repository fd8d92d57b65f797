"""The outline of a model: its graphs and nodes, read once, with every name tied to its scope.

Reading a protobuf field is slow, and every command needs the same few. So they work on these plain
objects. An outline is read-only, and holds for invalid models too. After an edit, make a new one.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnxforge.model.calls import CallGraph
from onnxforge.model.components import components
from onnxforge.model.walk import (
    MAIN,
    Scope,
    TensorSite,
    attribute_graphs,
    function_label,
    node_label,
    scope_tensors,
    subgraphs,
    training_graphs,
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
        self.attributes: Sequence[AttributeProto] = proto.attribute[:] or ()
        self.bodies: Sequence[Body] = ()
        self.captures: Sequence[str] = ()
        for attribute in self.attributes:
            if attribute.type in _GRAPH_TYPES:
                self._read_bodies()
                break

    def _read_bodies(self) -> None:
        self.bodies = [
            Body(graph, f"{self.body.path}/{self.label}/{name}", self.body, self, name)
            for name, graph in subgraphs(self.proto)
        ]
        self.captures = list({name: None for body in self.bodies for name in body.free})

    @property
    def reads(self) -> list[str]:
        """Every name that the node depends on, through its subgraphs too; "" may be among them."""
        return [*self.inputs, *self.captures] if self.captures else self.inputs

    @property
    def producers(self) -> list[Node]:
        """The nodes of the same body that make what this one reads."""
        definitions = self.body.definitions
        return [producer for name in self.reads if (producer := definitions.get(name))]

    @property
    def op_type(self) -> str:
        """The operator's name, without its domain."""
        return self.proto.op_type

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
        outer: Body | None = None,
        owner: Node | None = None,
        attribute: str = "",
    ) -> None:
        self.proto = proto
        self.path = path
        self.outer = outer
        """The body whose names this one sees. A function sees none."""
        self.owner = owner
        """With `attribute`: the node that holds this subgraph."""
        self.attribute = attribute
        self.root: Body = outer.root if outer else self
        self.function: FunctionKey | None = None
        self.inputs: list[str]
        self.outputs: list[str]
        self.dense_initializers: list[TensorProto] = []
        self.initializers: list[str] = []
        """The names of those, and then of the sparse ones."""
        if isinstance(proto, FunctionProto):
            self.function = function_key(proto)
            self.inputs, self.outputs = proto.input[:], proto.output[:]
        else:
            self.inputs = [value.name for value in proto.input]
            self.outputs = [value.name for value in proto.output]
            self.dense_initializers = proto.initializer[:]
            self.initializers += [tensor.name for tensor in self.dense_initializers]
            self.initializers += [sparse.values.name for sparse in proto.sparse_initializer]
        self.nodes = [Node(node, self, index) for index, node in enumerate(proto.node[:])]
        self.definitions = self._definitions()
        """The first node that makes each name; None for inputs and initializers."""
        self.free = self._free_names()
        """The names that are read here and not defined here, each with its first reader."""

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
    def redefined(self) -> set[str]:
        """The names that are defined twice. An input may have one initializer, its default."""
        made = [name for node in self.nodes for name in node.outputs]
        if len(self.inputs) + len(self.initializers) + len(made) == len(self.definitions):
            return set()
        given = {*self.inputs, *self.initializers}
        return {
            name
            for names in (self.inputs, self.initializers, [*given, *made])
            if len(set(names)) < len(names)
            for name, count in Counter(names).items()
            if count > 1 and name
        }

    @cached_property
    def early_reads(self) -> list[tuple[Node, str, Node]]:
        """Each reader, name and producer where the producer is not listed first."""
        early = []
        definitions = self.definitions
        for node in self.nodes:
            for name in node.reads:
                producer = definitions.get(name)
                # A name that is read before it shadows an outer one means the outer value.
                if producer and producer.index >= node.index and not self.visible_outside(name):
                    early.append((node, name, producer))
        return early

    @cached_property
    def _groups(self) -> list[list[Node]]:
        groups = components(self.nodes, lambda node: node.producers)
        return [sorted(group, key=lambda node: node.index) for group in groups]

    @cached_property
    def order(self) -> list[Node]:
        """The nodes with producers first, as far as cycles allow. Sorted ones stay as they are."""
        if not self.early_reads:
            return self.nodes
        return [node for group in self._groups for node in group]

    @cached_property
    def cycles(self) -> list[list[Node]]:
        """Each group of nodes that depend on their own outputs."""
        if not self.early_reads:
            return []
        group_of = {node: group for group in self._groups for node in group}
        closing = {
            node for node, _, producer in self.early_reads if group_of[node] is group_of[producer]
        }
        return [group for group in self._groups if not closing.isdisjoint(group)]

    @cached_property
    def needed(self) -> set[str]:
        """The names that the outputs depend on, themselves included."""
        needed = set(self.outputs)
        for node in reversed(self.order):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads)
                needed.discard("")
        return needed

    @cached_property
    def _direct_readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                readers.setdefault(name, []).append(node)
        return readers

    def readers(self, name: str) -> Iterator[Node]:
        """Yield each node, here or in a subgraph, that has this body's `name` as an input."""
        for node in self._direct_readers.get(name, ()):
            if not node.captures or name in node.inputs:
                yield node
            for body in node.bodies:
                if name in body.free:
                    yield from body.readers(name)

    def affected_by(
        self, names: Iterable[str], has_changed: Callable[[str], bool]
    ) -> Iterator[tuple[Node, bool]]:
        """Yield in order the nodes that read `names`, or an output of those that `has_changed`.

        That is asked once the caller has dealt with the node. With each node comes whether it is
        the only one that is waiting, so that all further changes pass through it.
        """
        waiting: list[int] = []
        queued: set[int] = set()
        place = -1
        while True:
            readers = (node for name in names for node in self._direct_readers.get(name, ()))
            for later in {self._places[node] for node in readers} - queued:
                if later > place:
                    queued.add(later)
                    heapq.heappush(waiting, later)
            if not waiting:
                return
            node = self.order[place := heapq.heappop(waiting)]
            yield node, not waiting
            names = filter(has_changed, node.outputs)

    @cached_property
    def _places(self) -> dict[Node, int]:
        return {node: place for place, node in enumerate(self.order)}

    def producer(self, name: str) -> Node | None:
        """Return the node that makes what `name` means here, if a node does."""
        scope = self.scope_of(name)
        return scope.definitions[name] if scope else None

    @cached_property
    def tensors(self) -> list[TensorSite]:
        """The tensors that are stored here, leaving out those of subgraphs."""
        return list(scope_tensors(Scope(self.proto, self.path), self.nodes_with_attributes))

    @property
    def nodes_with_attributes(self) -> list[tuple[int, NodeProto]]:
        """The index and the proto of each node that has an attribute."""
        return [(node.index, node.proto) for node in self.nodes if node.attributes]

    def scope_of(self, name: str) -> Body | None:
        """Return the nearest body, this one or one around it, that defines `name`."""
        if name in self.definitions:
            return self
        return self.outer.scope_of(name) if self.outer else None

    def visible_outside(self, name: str) -> Body | None:
        """Return the outer body that defines `name` before the node that holds this subgraph."""
        if self.owner is None:
            return None
        outer = self.owner.body
        if name in outer.definitions:
            producer = outer.definitions[name]
            if producer is None or producer.index < self.owner.index:
                return outer
        return outer.visible_outside(name)

    def with_subgraphs(self) -> Iterator[Body]:
        """Yield this body and every graph inside it, outer ones first."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.with_subgraphs()


@dataclass(frozen=True)
class Outline:
    """A whole model."""

    proto: ModelProto
    main: Body
    functions: dict[FunctionKey, Body]
    """The first function of each name."""
    bodies: list[Body]
    """The main graph and every function, each followed by its subgraphs."""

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

    @cached_property
    def all_bodies(self) -> list[Body]:
        """`bodies`, then the graphs that are defaults of functions, and the training graphs."""
        extra = [
            Body(graph, f"{body.path}/{name}", body)
            for body in self.bodies
            if isinstance(body.proto, FunctionProto)
            for name, graph in attribute_graphs(body.proto.attribute_proto)
        ]
        extra += [Body(graph, path, self.main) for path, graph in training_graphs(self.proto)]
        return [*self.bodies, *(inner for body in extra for inner in body.with_subgraphs())]

    @cached_property
    def call_graph(self) -> CallGraph:
        """Which function calls which."""
        return CallGraph(self, self.bodies)

    def nodes(self) -> Iterator[Node]:
        """Yield the nodes of all `bodies`."""
        return (node for body in self.bodies for node in body.nodes)

    def close(self) -> None:
        """Free the outline at once. It is full of cycles, which the collector is slow to find."""
        for body in self.bodies:
            vars(body).clear()

    @cached_property
    def excess_of_calls(self) -> str | None:
        """Why the main graph's calls are too many to run, if they are."""
        return self.call_graph.excess(self.main) if self.functions else None

    def callee(self, node: Node) -> Body | None:
        """Return the local function that `node` calls, if it calls one."""
        if not self.functions:
            return None
        return self.functions.get((node.domain, node.proto.op_type, node.proto.overload))

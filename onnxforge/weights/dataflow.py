"""A model as one flat graph of edges and nodes, with its subgraphs and calls unfolded.

Each call gets its own copy of the function's body, so that a weight passed in, an attribute
reference and a zero point all mean what they mean at that call.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from onnx import AttributeProto, GraphProto

from onnxforge.errors import ForgeError
from onnxforge.model.calls import Binding, CallGraph
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators import OperatorKey, Passes, traits
from onnxforge.operators.families.common import IN_PLACE, MOVED
from onnxforge.operators.registry import PLAIN, OperandTraits, Traits
from onnxforge.operators.roles import NO_ROLE, Role
from onnxforge.system.limits import MAX_CALLED_NODES_FOR_WEIGHTS
from onnxforge.weights.stored_values import StoredValues

_UNBOUND = Binding({})
_UNREAD = Passes.UNREAD
_NUMBERS = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT)

# What the links across the border of a body are called in reports, and what they do.
_Link = tuple[OperatorKey, Traits]
_GRAPH_OUTPUT = (OperatorKey("", "a graph output"), PLAIN)
_FUNCTION_OUTPUT = (OperatorKey("", "a function's output"), Traits((IN_PLACE,)))
_MAY_BE_MOVED = Traits((MOVED,))


@dataclass(eq=False, slots=True)
class Edge:
    """A value of the graph, with the nodes that make it and those that read its values."""

    makers: list[FlatNode] = field(default_factory=list)
    readers: list[tuple[FlatNode, int]] = field(default_factory=list)
    roles: Role = NO_ROLE
    is_static: bool = False  # it follows from constants and shapes alone
    becomes_float: bool = False  # it is cast or dequantized, here or further on


@dataclass(eq=False, slots=True)
class FlatNode:
    """A node, or a link that passes a value into or out of a body."""

    key: OperatorKey
    traits: Traits
    inputs: Sequence[Edge | None]
    outputs: Sequence[Edge]
    attributes: Mapping[str, AttributeProto]
    #: The inputs whose values it reads, with their positions.
    reads: list[tuple[int, Edge, OperandTraits]] = field(default_factory=list)
    roles: Role = NO_ROLE  # those of its outputs together
    is_static: bool = False
    source: Node | None = None  # a link has none

    def input(self, position: int | None) -> Edge | None:
        """The input at a position, if it is given."""
        if position is None or position >= len(self.inputs):
            return None
        return self.inputs[position]

    def integer(self, name: str | None, default: int = 0) -> int:
        """An integer attribute."""
        return self.attributes[name].i if name and name in self.attributes else default


@dataclass(frozen=True)
class _Unfolding:
    """One copy of a body, with what its names and attribute references mean."""

    body: Body
    edges: dict[str, Edge] = field(default_factory=dict)
    outer: MutableMapping[str, Edge] | None = None
    binding: Binding = _UNBOUND
    link: _Link = _GRAPH_OUTPUT
    targets: Sequence[Edge | None] = ()  # what the body's outputs become


class Dataflow:
    """The flat nodes of a model, and the edges that each stored tensor becomes."""

    def __init__(self, outline: Outline, stored: Iterable[StoredValues], label: str) -> None:
        self.nodes: list[FlatNode] = []
        self.edges: dict[StoredValues, list[Edge]] = {item: [] for item in stored}
        self.attribute_roles: dict[StoredValues, Role] = {}
        # protobuf hands out the same object for a message as long as someone holds it.
        self._by_holder = {id(item.holder): item for item in self.edges}
        self._outline = outline
        self._operators: dict[tuple[str, str], tuple[OperatorKey, Traits]] = {}

        calls = CallGraph(outline, outline.all_bodies)
        self._called = {callee for root in calls.calls for callee in calls.callees(root)}
        self._called -= calls.recursive
        uncalled = [body for body in outline.functions.values() if body not in self._called]
        excess = calls.excess(outline.main, *uncalled, default_limit=MAX_CALLED_NODES_FOR_WEIGHTS)
        if excess:
            raise ForgeError(f"{label}: {excess}")

        main = _Unfolding(outline.main)
        self._pending = [main]
        self._read_pending()
        for body in outline.all_bodies:
            if body.outer is outline.main and body.owner is None:  # a training graph
                self._pending.append(_Unfolding(body, outer=main.edges))
        for body in uncalled:
            inputs = {name: Edge() for name in body.inputs}
            self._pending.append(_Unfolding(body, inputs, binding=Binding.defaults(body)))
        self._read_pending()

    def _read_pending(self) -> None:
        while self._pending:
            self._read(self._pending.pop())

    def _read(self, copy: _Unfolding) -> None:
        body, local = copy.body, copy.edges
        # All names are declared first, because an invalid model may have its nodes in any order.
        local |= {name: Edge() for node in body.nodes for name in node.outputs if name}
        if isinstance(graph := body.proto, GraphProto):
            for name in body.inputs:
                local.setdefault(name, Edge())
            tensors = [
                *body.dense_initializers,
                *(each.values for each in graph.sparse_initializer),
            ]
            for name, tensor in zip(body.initializers, tensors, strict=True):
                if stored := self._by_holder.get(id(tensor)):
                    self.edges[stored].append(local.setdefault(name, Edge()))
        visible = local if copy.outer is None else ChainMap(local, copy.outer)
        for node in body.nodes:
            self._read_node(node, visible, copy.binding)
        for name, target in zip_longest(body.outputs, copy.targets[: len(body.outputs)]):
            self._link(copy.link, visible.get(name), target)

    def _read_node(self, node: Node, visible: MutableMapping[str, Edge], binding: Binding) -> None:
        inputs = list(map(visible.get, node.inputs))
        outputs = [visible[name] if name else Edge() for name in node.outputs]
        spelling = node.domain, node.op_type
        if spelling not in self._operators:
            key = OperatorKey.of(node.proto)
            self._operators[spelling] = key, traits(key)
        key, its_traits = self._operators[spelling]
        attributes = binding.attributes_of(node) if node.attributes else _UNBOUND.attributes
        flat = FlatNode(key, its_traits, inputs, outputs, attributes, source=node)
        if self._called and (callee := self._outline.callee(node)) and callee in self._called:
            # An input that the call leaves out stays undefined, as an omitted zero point must.
            given = {name: edge for name, edge in zip(callee.inputs, inputs, strict=False) if edge}
            bound = Binding.of(node, callee, binding)
            self._pending.append(_Unfolding(callee, given, None, bound, _FUNCTION_OUTPUT, outputs))
        else:
            self._add(flat)
            if attributes:
                self._read_attributes(flat)
        for body in node.bodies:
            self._enter(body, flat, visible, binding)

    def _read_attributes(self, node: FlatNode) -> None:
        unlisted = Role.CUSTOM if node.traits.rest.role is Role.CUSTOM else Role.STRUCTURE
        for name, attribute in node.attributes.items():
            for stored in self._stored_in(attribute):
                if node.key.is_standard("Constant"):
                    self.edges[stored] += node.outputs[:1]
                else:
                    role = node.traits.attributes.get(name, unlisted)
                    self.attribute_roles[stored] = self.attribute_roles.get(stored, NO_ROLE) | role

    def _stored_in(self, attribute: AttributeProto) -> list[StoredValues]:
        holders: list[object] = [attribute]
        if attribute.type not in _NUMBERS:
            holders += [attribute.t, attribute.sparse_tensor.values, *attribute.tensors]
            holders += [sparse.values for sparse in attribute.sparse_tensors]
        return [self._by_holder[id(holder)] for holder in holders if id(holder) in self._by_holder]

    def _enter(
        self, body: Body, owner: FlatNode, visible: MutableMapping[str, Edge], binding: Binding
    ) -> None:
        """Queue a subgraph. Values that pass its border may be sliced, stacked or swapped."""
        wiring, link = owner.traits.wiring, (owner.key, _MAY_BE_MOVED)
        formals = {name: Edge() for name in body.inputs}
        pairs = list(zip(owner.inputs, formals.values(), strict=False))
        for actual, formal in pairs[wiring.first_passed_input :]:
            self._link(link, actual, formal)
        targets = [*[None] * wiring.extra_outputs, *owner.outputs]
        self._pending.append(_Unfolding(body, formals, visible, binding, link, targets))

    def _link(self, link: _Link, source: Edge | None, target: Edge | None) -> None:
        self._add(FlatNode(*link, [source], [] if target is None else [target], {}))

    def _add(self, node: FlatNode) -> None:
        self.nodes.append(node)
        for position, edge in enumerate(node.inputs):
            operand = node.traits.operand(position)
            if edge is not None and operand.passes is not _UNREAD:
                node.reads.append((position, edge, operand))
                edge.readers.append((node, position))
        for edge in node.outputs:
            edge.makers.append(node)

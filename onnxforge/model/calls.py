"""Calls of local functions: which function calls which, and what one call gives to its function."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnx import AttributeProto, FunctionProto, NodeProto

from onnxforge.model.components import components
from onnxforge.system.limits import CALLED_NODES_VARIABLE, MAX_CALLED_NODES, max_called_nodes

if TYPE_CHECKING:
    from onnxforge.model.outline import Body, Node, Outline


class CallGraph:
    """Which function calls which. The calls in a subgraph count as those of its root."""

    def __init__(self, outline: Outline, bodies: Iterable[Body]) -> None:
        """Find the calls in `bodies`, which are the outline's `bodies` or `all_bodies`."""
        roots = (*outline.functions.values(), outline.main)
        self.calls: dict[Body, list[tuple[Node, Body]]] = {root: [] for root in roots}
        """Each call and its function, for the main graph and for each function."""
        self._sizes = dict.fromkeys(roots, 0)
        for body in bodies if outline.functions else ():
            if body.root in self.calls:
                self._sizes[body.root] += len(body.nodes)
                self.calls[body.root] += [
                    (node, callee) for node in body.nodes if (callee := outline.callee(node))
                ]
        self.groups = components(roots, self.callees)
        """The main graph and the functions, callees first. Mutual callers are one group."""
        self.recursive = frozenset(
            root
            for group in self.groups
            for root in group
            if len(group) > 1 or root in self.callees(root)
        )

    def callees(self, root: Body) -> list[Body]:
        """Return the function of each call in `root`."""
        return [callee for _, callee in self.calls[root]]

    def inlined(self, *roots: Body) -> tuple[int, int]:
        """Return how many nodes inlining would add to `roots`, and how deep their calls go."""
        added: dict[Body, int] = {}
        depth: dict[Body, int] = {}
        for group in self.groups:
            for caller in group:
                callees = [callee for callee in self.callees(caller) if callee in added]
                added[caller] = sum(self._sizes[callee] + added[callee] for callee in callees)
                depth[caller] = max((depth[callee] + 1 for callee in callees), default=0)
        return sum(added[root] for root in roots), max(depth[root] for root in roots)

    def excess(self, *roots: Body, default_limit: int = MAX_CALLED_NODES) -> str | None:
        """Say why the calls in `roots` are too many to unfold or to run, if they are."""
        limit = max_called_nodes(sum(self._sizes.values()), default_limit)
        if self.inlined(*roots)[0] <= limit:
            return None
        return (
            f"its function calls unfold to more than the limit of {limit:,} nodes, "
            f"which {CALLED_NODES_VARIABLE} raises"
        )


@dataclass(frozen=True)
class Binding:
    """What a call gives to its function, apart from the values of its inputs."""

    attributes: Mapping[str, AttributeProto]
    omitted: frozenset[str] = frozenset()

    @classmethod
    def of(cls, call: Node, callee: Body, caller: Binding | None = None) -> Binding:
        """Bind `callee` to `call`, with its defaults for the attributes that the call leaves out.

        `caller` is the binding of the function that the call itself lies in.
        """
        given = caller.attributes_of(call) if caller else {a.name: a for a in call.attributes}
        inputs = caller.inputs_of(call) if caller else call.inputs
        passed = {name for name, actual in zip(callee.inputs, inputs, strict=False) if actual}
        return cls({**cls.defaults(callee).attributes, **given}, frozenset(callee.inputs) - passed)

    @classmethod
    def defaults(cls, function: Body) -> Binding:
        """Bind a function to its own defaults, as for a call that gives no attribute."""
        assert isinstance(function.proto, FunctionProto)
        return cls({default.name: default for default in function.proto.attribute_proto})

    @property
    def key(self) -> Hashable:
        """Equal for calls that bind alike."""
        given = tuple((name, a.SerializeToString()) for name, a in self.attributes.items())
        return self.omitted, given

    def inputs_of(self, node: Node) -> list[str]:
        """Return the inputs of a node in the function, with "" for those that the call omits."""
        body = node.body
        return [
            "" if name in self.omitted and body.scope_of(name) is body.root else name
            for name in node.inputs
        ]

    def attributes_of(self, node: Node) -> dict[str, AttributeProto]:
        """Return the attributes of a node in the function, with references followed.

        They are the model's own messages, so one that was passed has the caller's `name`.
        """
        return {
            attribute.name: actual
            for attribute in node.attributes
            if (actual := self._actual(attribute)) is not None
        }

    def resolve(self, node: Node) -> NodeProto:
        """Return a node of the function as it stands in this call."""
        refers = any(attribute.ref_attr_name for attribute in node.attributes)
        if not refers and self.omitted.isdisjoint(node.inputs):
            return node.proto
        resolved = NodeProto()
        resolved.CopyFrom(node.proto)
        for index, name in enumerate(self.inputs_of(node)):
            if not name:
                resolved.input[index] = ""
        for index, attribute in reversed(list(enumerate(node.attributes))):
            actual = self._actual(attribute)
            if actual is None:
                del resolved.attribute[index]
            # A graph belongs to the caller's scope, and is followed there.
            elif (
                actual is not attribute
                and actual.type != AttributeProto.GRAPH
                and isinstance(attribute.name, str)
            ):
                resolved.attribute[index].CopyFrom(actual)
                resolved.attribute[index].name = attribute.name
        return resolved

    def _actual(self, attribute: AttributeProto) -> AttributeProto | None:
        reference = attribute.ref_attr_name
        return self.attributes.get(reference) if reference else attribute

"""graphsurgeon's own methods, where they need help to work on our graph or at its sizes."""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Sequence
from typing import Any, Self

from onnxforge.graph import gs_types
from onnxforge.graph.add_node import Declaration, GraphCore
from onnxforge.graph.arguments import signature
from onnxforge.graph.values import Initializer, Operand


class Surgery(GraphCore):
    """The part of `Graph` that overrides graphsurgeon's methods."""

    def layer(  # type: ignore[override]
        self,
        inputs: Sequence[Operand] | None = None,
        outputs: Sequence[gs_types.Tensor | str] | None = None,
        op: str = "",
        name: str | None = None,
        attrs: dict[str, Any] | None = None,
        domain: str | None = None,
    ) -> list[gs_types.Tensor]:
        """Add a node as graphsurgeon does, where a string is the stem of a new tensor's name.

        Unlike graphsurgeon's, it takes constant time, and promotes and infers as `node` does.
        """

        def with_tensors(items: Sequence[Any] | None) -> list[Any]:
            return [self._numbered(item) if isinstance(item, str) else item for item in items or ()]

        formals = signature(op, domain or "", self.version_of(domain or ""))
        node = self._start_node(formals, domain or "", name, with_tensors(inputs), attrs or {})
        self._finish_node(node, with_tensors(outputs))
        return node.outputs

    def toposort(self, *args: Any, **options: Any) -> Self:
        """Sort the nodes as graphsurgeon does, however long their chains."""
        if "functions" not in (*args, options.get("mode")):
            self.nodes = _producers_first(self.nodes)
        return super().toposort(*args, **options)

    def cleanup(self, *args: bool, **options: bool) -> Self:
        """Remove what no output depends on, as graphsurgeon does, initializers included."""
        self.declarations = [
            dataclasses.replace(declaration, is_named=False) for declaration in self.declarations
        ]
        return super().cleanup(*args, **options)

    def copy(self, tensor_map: dict[str, gs_types.Tensor] | None = None) -> Self:
        """Copy the nodes and values, and keep the class and the model's fields."""
        plain = super().copy(tensor_map)
        twin = self._child(self.name)
        vars(twin).update(vars(plain), _home=self._home)
        twin.producer_name, twin.producer_version = self.producer_name, self.producer_version
        twin.opsets, twin.metadata = dict(self.opsets), dict(self.metadata)
        twin.failures = list(self.failures)
        copies = plain.tensors()
        for declared in self.declarations:
            value = copies.get(declared.value.name, declared.value)
            if isinstance(value, Initializer):
                twin.declarations.append(Declaration(value, declared.is_named))
        if self._root is self:
            twin._become_root()
        return twin


def _producers_first(nodes: list[gs_types.Node]) -> list[gs_types.Node]:
    """Order nodes so that graphsurgeon's sort, which recurses into producers, stays shallow."""
    positions = {id(node): position for position, node in enumerate(nodes)}
    producers = {
        position: [
            positions[id(producer)]
            for tensor in node.inputs
            for producer in tensor.inputs
            if id(producer) in positions
        ]
        for position, node in enumerate(nodes)
    }
    if all(earlier < position for position, those in producers.items() for earlier in those):
        return nodes
    try:
        order = list(graphlib.TopologicalSorter(producers).static_order())
    except graphlib.CycleError:
        return nodes  # graphsurgeon reports it
    return [nodes[position] for position in order]

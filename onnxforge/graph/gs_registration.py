"""Lends the helpers to graphsurgeon's own `Graph`, for scripts that already use it."""

import functools
from collections.abc import Callable
from typing import Any

from onnxforge.graph import gs_types
from onnxforge.graph.builder import Graph
from onnxforge.graph.inferring import Inferrer

_BUILDER = "_onnxforge_builder"
_OTHER_HELPERS = ("node", "constant", "weight")


def register_ops() -> None:
    """Register every operator's helper, `node`, `constant` and `weight` with graphsurgeon.

    A helper that the script has registered under one of these names is left in place.
    """
    taken = vars(gs_types.SurgeonGraph)["GLOBAL_FUNC_MAP"]
    for name in dir(Graph):
        is_operator = name[0].isupper() and callable(getattr(Graph, name))
        if (is_operator or name in _OTHER_HELPERS) and name not in taken:
            gs_types.SurgeonGraph.register()(_lent(getattr(Graph, name)))


def _lent(helper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(helper)
    def call(graph: gs_types.SurgeonGraph, /, *args: Any, **kwargs: Any) -> Any:
        if _BUILDER not in vars(graph):
            vars(graph)[_BUILDER] = _Guest(graph)
        return vars(graph)[_BUILDER].run(helper, graph, args, kwargs)

    return call


class _Guest(Graph):
    """A builder that adds its nodes to a plain graph."""

    def __init__(self, host: gs_types.SurgeonGraph) -> None:
        super().__init__(opset=host.opset)
        # graphsurgeon's exporter copies a constant into each graph that uses it, so one that is
        # shared with a body would shadow itself.
        self._shared.shares_literals = False
        self._functions = host.functions
        self._inferrer = Inferrer(self.version_of, self.functions)
        self._sizes_seen: tuple[int, ...] | None = None

    def run(
        self,
        helper: Callable[..., Any],
        host: gs_types.SurgeonGraph,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call a helper on the host as it stands now."""
        vars(self).update(nodes=host.nodes, inputs=host.inputs, outputs=host.outputs)
        self.opset = host.opset
        self.opsets.update((entry.domain, entry.version) for entry in host.import_domains or ())
        if self._sizes() != self._sizes_seen:
            self._reserve_names()
        operands = [*args, *kwargs.values()]
        self._shared.tensors.reserve(t.name for t in operands if isinstance(t, gs_types.Tensor))
        result = helper(self, *args, **kwargs)
        self._sizes_seen = self._sizes()
        return result

    def _sizes(self) -> tuple[int, ...]:
        return id(self.nodes), len(self.nodes), len(self.inputs), len(self.outputs)

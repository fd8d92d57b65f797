"""Settles the sizes of a model with very many open ones, a few nodes at a time.

`SizeSearch` traces the model for each size that it tries, which is too slow for thousands of
them. A sweep gives it only the nodes behind one misfit. What it finds is a place to start from:
it does not look at the other readers of an input, so a search of the whole model must follow.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence

from onnxforge.inference import ValueFacts
from onnxforge.model.outline import Body, Node
from onnxforge.testdata.dims import Dimensions, SizeByName
from onnxforge.testdata.sizes import SizeSearch
from onnxforge.testdata.trace import Trace, TracedValue
from onnxforge.testdata.tracer import Tracer

_MAX_SWEEPS = 4
# For each node and each size of the model, in the units of `SizeSearch`.
_BUDGET_PER_ITEM = 50

SizedInput = Callable[[str, SizeByName], TracedValue | None]
"""Gives the input of this name with these sizes, or None if no such input is fed."""


class SizeSweep:
    """Goes through the main graph in order, and mends each node that the sizes do not suit."""

    def __init__(
        self, main: Body, dimensions: Dimensions, tracer: Tracer, make_input: SizedInput
    ) -> None:
        self._main, self._dimensions = main, dimensions
        self._tracer, self._make_input = tracer, make_input
        self._sizes = dimensions.defaults()
        self._budget = _BUDGET_PER_ITEM * (len(main.nodes) + len(self._sizes))
        self._results: dict[str, ValueFacts] = {}
        # No node is searched twice in one sweep, which keeps the cost in step with the model.
        self._searched: set[Node] = set()
        self._settled: dict[str, int] = {}

    def run(self) -> dict[str, int]:
        """Return a size for everything that is open."""
        for _ in range(_MAX_SWEEPS):
            self._results, self._searched, self._settled = {}, set(), {}
            for node in self._main.nodes:
                if self._infer([node]).misfits and self._budget > 0:
                    self._search(self._unsearched_behind(node))
            if self._settled.items() <= self._sizes.items():
                break
            self._sizes |= self._settled
        return self._sizes

    def _infer(self, nodes: Sequence[Node]) -> Trace:
        """Trace nodes with the best sizes so far, and keep their results for later nodes."""
        trace = self._trace(nodes, ChainMap(self._settled, self._sizes))
        outermost = (step for step in trace.steps if len(step.position) == 1)
        for node, step in zip(nodes, outermost, strict=True):
            results = (traced.value for traced in step.outputs)
            self._results.update(zip(node.outputs, results, strict=True))
        return trace

    def _trace(self, nodes: Sequence[Node], sizes: SizeByName) -> Trace:
        inputs, earlier = {}, {}
        for name in dict.fromkeys(name for node in nodes for name in node.reads):
            if name in self._results:
                earlier[name] = TracedValue(self._results[name])
            elif traced := self._make_input(name, sizes):
                inputs[name] = traced
        return self._tracer.trace_part(nodes, inputs, earlier)

    def _unsearched_behind(self, last: Node) -> list[Node]:
        found, pending = [], [last]
        while pending:
            if (node := pending.pop()) not in self._searched and node.index <= last.index:
                self._searched.add(node)
                found.append(node)
                pending += node.producers
        return sorted(found, key=lambda node: node.index)

    def _search(self, nodes: Sequence[Node]) -> None:
        start = {
            symbol: self._sizes[symbol]
            for name in self._trace(nodes, {}).inputs
            for symbol in self._dimensions.symbols(name)
            if symbol not in self._settled
        }
        search = SizeSearch(
            self._dimensions,
            lambda sizes, _: self._trace(nodes, ChainMap(dict(sizes), self._settled)),
            self._budget,
        )
        self._settled |= search.run(start)[0]
        self._budget -= search.spent
        self._infer(nodes)

"""The subgraphs that optimisers rewrite, each exactly and with one detail changed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from onnxforge import Context, Graph, Recipe, Value, family, recipe
from onnxforge.patterns import PATTERNS, RewritePattern, Stencil

OPSET = 21


class _GraphCanvas:
    """Lets a pattern draw on the builder."""

    def __init__(self, graph: Graph) -> None:
        self.opset = graph.opset
        self.fed: dict[str, NDArray[Any]] = {}
        self.results: list[Value] = []
        self._graph = graph
        self._constants = 0

    def input(self, values: NDArray[Any]) -> Value:
        name = f"x{len(self.fed)}"
        self.fed[name] = values
        return self._graph.input(name, values.dtype, values.shape)

    def constant(self, values: NDArray[Any]) -> Value:
        self._constants += 1
        return self._graph.constant(f"c{self._constants - 1}", values)

    def node(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Value]:
        results: Sequence[Value] = self._graph.node(op, *inputs, outputs=outputs, **attributes)
        return results

    def output(self, value: Value) -> None:
        if not any(value is result for result in self.results):
            self.results.append(value)


def _draw(pattern: RewritePattern, chosen: Mapping[str, Any], g: Graph, ctx: Context) -> None:
    canvas = _GraphCanvas(g)
    for result in pattern.draw(Stencil(canvas, ctx.seed, chosen)):
        canvas.output(result)
    for number, result in enumerate(canvas.results):
        g.output(f"y{number}", result)
    ctx.test_data(canvas.fed)


def _near_misses(pattern: RewritePattern) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each other option of each choice that the exact form makes, with a name for it."""
    stencil = Stencil(_GraphCanvas(Graph(opset=OPSET)), seed=0)
    pattern.draw(stencil)
    for choice, (usual, *others) in stencil.choices.items():
        for option in dict.fromkeys(other for other in others if other != usual):
            word = str(option).lower().replace("-", "minus").replace(".", "p")
            yield choice if option is True else f"{choice}_{word}", {choice: option}


@family
def patterns() -> Iterator[Recipe]:
    """Give `NAME` for each pattern, and `NAME.DETAIL` for each of its near misses."""
    for name, pattern in PATTERNS.items():
        yield recipe(opset=OPSET, name=name, summary=pattern.summary)(partial(_draw, pattern, {}))
        for detail, chosen in _near_misses(pattern):
            summary = f"{pattern.summary} Changed: {detail.replace('_', ' ')}."
            define = recipe(opset=OPSET, name=f"{name}.{detail}", summary=summary)
            yield define(partial(_draw, pattern, chosen))

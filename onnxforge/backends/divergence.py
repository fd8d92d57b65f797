"""Finds the first tensor in which two runs part: of two runtimes, or of two models."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxforge.backends.runner import Runner
from onnxforge.backends.tolerance import assumed_tolerance
from onnxforge.model import Model
from onnxforge.model.outline import Node, Outline
from onnxforge.testdata.comparison import Comparison, compare_value
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.wording import quoted

# Inner values have no measured tolerance. A finer difference is looked for only if there is no
# clear one, so that the rounding of an earlier node is not blamed.
_LOOSENESS = (1, 0.1)


@dataclass(frozen=True)
class Divergence:
    """Where two runs part. A subgraph or a function counts as the node that holds or calls it."""

    node: Node
    tensor: str
    comparison: Comparison

    def __str__(self) -> str:
        return f"{self.node}, in {quoted(self.tensor)}: {self.comparison.message}"


def all_values(
    model: Model, runner: Runner, inputs: Mapping[str, RuntimeValue]
) -> dict[str, RuntimeValue] | None:
    """Run a model with every value of its main graph as an output, or return None if that fails.

    This keeps an optimiser from fusing nodes, so a fault of its own may not show.
    """
    exposed = model.copy()
    graph = exposed.proto.graph
    known = {"", *(info.name for info in graph.output)}
    declared = {info.name: info for info in graph.value_info}
    for name in [name for node in graph.node for name in node.output if name not in known]:
        if name in declared:
            graph.output.append(declared[name])
        else:
            graph.output.add(name=name)
    with runner.loaded(exposed) as loading:
        result = runner.run(inputs) if loading.ok else loading
    if not result.ok or len(result.outputs) != len(graph.output):
        return None
    return {info.name: value for info, value in zip(graph.output, result.outputs, strict=True)}


def first_divergence(
    model: Model,
    expected: Mapping[str, RuntimeValue],
    actual: Mapping[str, RuntimeValue],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Divergence | None:
    """Return the first node of `model` whose result differs between two runs' values, by name.

    Names that either run lacks are passed over. Without `rtol` and `atol`, each tensor is judged
    by its dtype and the size of its values. Call it once the outputs are known to differ: where
    nothing differs clearly, it reports a difference that may be rounding.
    """
    pending = [
        (node, name)
        for node in Outline.of(model.proto).main.order
        for name in node.outputs
        if name and name in expected and name in actual
    ]

    def difference(node: Node, name: str, looseness: float) -> Divergence | None:
        usual = assumed_tolerance([expected[name]])
        comparison = compare_value(
            expected[name],
            actual[name],
            rtol=usual.rtol * looseness if rtol is None else rtol,
            atol=usual.atol * looseness if atol is None else atol,
        )
        return None if comparison.matches else Divergence(node, name, comparison)

    for looseness in _LOOSENESS:
        for node, name in pending:
            if found := difference(node, name, looseness):
                return found
    return None

"""Turns the problems that propagation finds into findings."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from onnxforge.inference import ValueFacts
from onnxforge.inference.placed_problems import PlacedProblem
from onnxforge.inference.propagate import Propagator
from onnxforge.model import Model
from onnxforge.model.outline import Body, Outline
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.validation.rules import declarations, nodes

CHECK_SKIPPED = Rule(
    "check-skipped",
    "note",
    "coverage",
    "Part of a check was left out, because it would take too long or cannot judge this model.",
    why="Calls are followed 100 deep, and following calls and trying branches together visit at "
    "most 300,000 nodes beyond ten times the model's own. Every node is still checked once. "
    "onnx's inference also refuses a few sound nodes, such as an Attention with symbolic lengths.",
    fix="Nothing need be wrong. Inline the functions to have all their calls checked.",
)

_RULES = {
    rule.name: rule
    for module in (nodes, declarations)
    for rule in vars(module).values()
    if isinstance(rule, Rule)
}


class Flow(Propagator):
    """Checks the types and shapes of one model, under as many assumptions as asked."""

    def __init__(self, model: Model, outline: Outline, distrusted: Mapping[Body, Set[str]]) -> None:
        super().__init__(outline, model, distrusted)
        self.outputs: dict[str, ValueFacts] = {}
        """What the last check found of the model's outputs."""

    def check_main(self, fixed: Mapping[str, ValueFacts]) -> list[Finding]:
        """Check the model, assuming `fixed` of its inputs. The first check covers functions too."""
        facts, main = self.run(fixed), self._outline.main
        self.outputs = {name: facts.value(main, name) for name in main.outputs}
        return [_finding(problem) for problem in facts.problems]


def _finding(problem: PlacedProblem) -> Finding:
    finding = make_finding(_RULES[problem.rule], problem.message, problem.at, problem.value)
    if not problem.calls:
        return finding
    route = "".join(f"{call.body.path}/{call.label}/" for call in problem.calls)
    return replace(
        finding,
        message=f"{finding.message} (with the arguments of the call '{problem.calls[-1].label}')",
        graph=f"{route}{finding.graph}",
        callers=tuple(call.position for call in problem.calls),
    )

"""The rule on If branches that a caller chooses: each choice must fit what follows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from onnx import TensorProto

from onnxforge.inference import ValueFacts
from onnxforge.inference.propagate import MAX_DEPTH
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.checks import CheckContext, Phase, rule
from onnxforge.validation.findings import Finding
from onnxforge.validation.rules.inference import findings_of
from onnxforge.wording import quoted

_BRANCHES = {"then_branch": True, "else_branch": False}


@dataclass(frozen=True)
class _Choice:
    """One value of a free input, and an If that it steers."""

    input: str
    value: bool
    node: Node

    def __str__(self) -> str:
        branch = "then_branch" if self.value else "else_branch"
        return (
            f"the input {quoted(self.input)} is {str(self.value).lower()}, "
            f"so that {self.node} takes its {branch}"
        )


_Choices = tuple[_Choice, ...]
"""The choices that lead into one branch, outermost first."""


@rule(
    "branch-mismatch",
    "error",
    "shapes",
    "An input of the model chooses an If branch whose result does not fit what follows.",
    why="The model works for one value of the input and fails for the other, so tests easily "
    "miss it. A computed condition is left alone: exporters use one to pick the branch that fits.",
    fix="Make both branches give a shape that the later nodes take, or move those nodes into the "
    "branches.",
    phase=Phase.BRANCHES,
    once=True,
)
def branch_mismatch(main: Body, context: CheckContext) -> Iterator[Finding]:
    """Infer again what each choice changes, and report what fails only then.

    Fixing the input rather than one If keeps Ifs on the same input in step.
    """
    outline, propagator, fixed = context.outline, context.propagator, context.fixed
    assert propagator
    if len(outline.bodies) == 1:
        return
    declared = {value.name: ValueFacts.from_type(value.type) for value in outline.proto.graph.input}
    inputs = {
        name: value for name, value in (declared | dict(fixed)).items() if _is_condition(value)
    }
    blamed = set(map(_site, context.errors))
    for path in _ChoiceSearch(outline).of({name: name for name in inputs}):
        if not propagator.may_go_on():
            return
        assumed = {choice.input: _holding(inputs[choice.input], choice.value) for choice in path}
        for finding in findings_of(propagator.vary(assumed)):
            if finding.severity == "error" and _site(finding) not in blamed:
                blamed.add(_site(finding))
                message = f"when {', and '.join(map(str, path))}: {finding.message}"
                yield replace(finding, rule=branch_mismatch.name, message=message)


def _site(finding: Finding) -> Hashable:
    if finding.position:
        return finding.callers[:1], finding.position
    return finding.rule, finding.tensor, finding.callers[-1:]


def _is_condition(value: ValueFacts) -> bool:
    is_bool = value.kind == "tensor" and value.dtype == TensorProto.BOOL
    return is_bool and all(size == 1 or not isinstance(size, int) for size in value.shape or ())


def _holding(condition: ValueFacts, truth: bool) -> ValueFacts:
    shape = (1,) * len(condition.shape or ())
    return ValueFacts.tensor(TensorProto.BOOL, shape)._replace(contents=(truth,))


class _ChoiceSearch:
    """Finds the Ifs that free inputs steer, through Identity nodes, subgraphs and calls."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._paths: dict[frozenset[tuple[str, bool]], _Choices] = {}
        self._visited: set[Hashable] = set()

    def of(self, aliases: dict[str, str]) -> list[_Choices]:
        """Return each distinct set of choices once, the short ones first."""
        if aliases:
            self._search(self._outline.main, aliases, (), 0)
        return sorted(self._paths.values(), key=len)

    def _search(self, body: Body, aliases: dict[str, str], path: _Choices, depth: int) -> None:
        """`aliases` gives the free input that each name stands for."""
        for node in body.order:
            sources = [aliases.get(name) for name in node.inputs]
            if sources and sources[0] and node.is_standard("Identity"):
                aliases.update(dict.fromkeys(node.outputs, sources[0]))
            steering = sources[0] if sources and node.bodies and node.is_standard("If") else None
            for inner in node.bodies:
                visible = {name: aliases[name] for name in inner.free if name in aliases}
                self._search(inner, visible, self._enter(node, inner, steering, path), depth + 1)
            if any(sources) and depth < MAX_DEPTH and (callee := self._outline.callee(node)):
                pairs = zip(callee.inputs, sources, strict=False)
                passed = {name: source for name, source in pairs if source}
                # Once for each function and input, since a tree of calls may be exponential.
                if not self._visited.issuperset(
                    fresh := {(callee, *pair) for pair in passed.items()}
                ):
                    self._visited |= fresh
                    self._search(callee, passed, path, depth + 1)

    def _enter(self, node: Node, branch: Body, steering: str | None, path: _Choices) -> _Choices:
        if steering is None or branch.attribute not in _BRANCHES:
            return path
        if any(choice.input == steering for choice in path):
            return path
        longer = (*path, _Choice(steering, _BRANCHES[branch.attribute], node))
        self._paths.setdefault(frozenset((c.input, c.value) for c in longer), longer)
        return longer

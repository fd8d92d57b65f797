"""Problems with their place in a model, and those that a call of a local function can have."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from onnx import FunctionProto, NodeProto

from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.problems import (
    INPUT_COUNT,
    MISSING_ATTRIBUTE,
    OUTPUT_COUNT,
    UNKNOWN_ATTRIBUTE,
    Problem,
)
from onnxforge.model.outline import Body, Node
from onnxforge.wording import as_text, listed, quoted, suggest


@dataclass(frozen=True)
class PlacedProblem:
    """One fault of a node, or of a value that no node makes."""

    rule: str
    message: str
    at: Node | Body
    value: str | None = None
    calls: tuple[Node, ...] = ()
    """If a function fails only on some arguments: the calls that lead there, outermost first."""
    inferred: ValueFacts | None = None
    """What the value is, where the fault is that it is declared otherwise."""

    @property
    def identity(self) -> Hashable:
        """Equal for the same fault.

        Of the calls only the innermost counts, since exponentially many may lead to it.
        """
        node = self.at if isinstance(self.at, Node) else None
        return self.rule, node, self.value, self.calls[-1:]


def new_problems(
    problems: Iterable[PlacedProblem], known: Container[Hashable]
) -> list[PlacedProblem]:
    """Return the first problem of each identity that is not among the `known`."""
    first: dict[Hashable, PlacedProblem] = {}
    for problem in problems:
        first.setdefault(problem.identity, problem)
    return [problem for identity, problem in first.items() if identity not in known]


def explain_omissions(problems: Sequence[Problem], node: Node, bound: NodeProto) -> list[Problem]:
    """Where a node of a function lacks an attribute because a call left it out, say so."""
    kept = {attribute.name for attribute in bound.attribute}
    omitted = [given.ref_attr_name for given in node.attributes if given.name not in kept]
    if not omitted:
        return list(problems)
    cause = f"; the call does not give {listed(map(quoted, omitted))}, which has no default"
    return [
        Problem(problem.rule, problem.message + cause)
        if problem.rule == MISSING_ATTRIBUTE
        else problem
        for problem in problems
    ]


def call_problems(call: NodeProto, function: FunctionProto) -> Iterator[Problem]:
    """Check a call against the signature of its function. It may leave trailing inputs out."""
    name = as_text(function.name)
    if len(call.input) > len(function.input):
        message = f"it has {len(call.input)} inputs, but {name} takes {len(function.input)}"
        yield Problem(INPUT_COUNT, message)
    if len(call.output) != len(function.output):
        message = f"it has {len(call.output)} outputs, but {name} gives {len(function.output)}"
        yield Problem(OUTPUT_COUNT, message)
    defaults = [default.name for default in function.attribute_proto]
    known = set(map(as_text, [*function.attribute, *defaults]))
    for given in (as_text(attribute.name) for attribute in call.attribute):
        if given not in known:
            message = f"{name} has no attribute '{given}'.{suggest(given, known)}"
            yield Problem(UNKNOWN_ATTRIBUTE, message)

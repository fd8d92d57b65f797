"""How a rule is tied to its check, and the phases in which checks run.

`@rule` defines a rule and its check at once. Where one pass finds the faults of several rules,
each is a `Rule` beside the code that finds it, and `@check` marks the pass.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from onnxforge.inference import ValueFacts
from onnxforge.inference.propagate import ModelFacts, Propagator
from onnxforge.model import Model
from onnxforge.model.edits import GraphEdits
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.findings import Finding, Rule, Severity, Stage


class Phase(Enum):
    """When a check runs. It sees what the earlier phases found, and nothing of its own phase.

    A rule's `stage` is something else: the heading that users find it under.
    """

    WIRING = auto()
    """Versions, names and order: whether each name leads to one value."""
    USAGE = auto()
    """What no output depends on, in the graphs whose wiring is sound."""
    VALUES = auto()
    """Stored tensors and declared types, each by itself."""
    NODES = auto()
    """Calls and attributes, whatever the operator."""
    INFERENCE = auto()
    """Each node against its operands. Nothing is assumed of a name found unsound so far."""
    BRANCHES = auto()
    """Inference again for each choice of If branch, where it found no fault before."""
    CATCH_ALL = auto()
    """onnx's own checker, unless a fault that is known would stop it."""


@dataclass(frozen=True)
class CheckContext:
    """The model, and what the earlier phases hand to a check."""

    model: Model
    outline: Outline
    fixed: Mapping[str, ValueFacts]
    """The inputs whose shapes the user fixed."""
    ignored: Collection[str]
    serialized: bytes | None = None
    """The bytes of the model's proto, if they are at hand."""
    findings: tuple[Finding, ...] = ()
    unsound: Mapping[Body, set[str]] = field(default_factory=dict)
    """The names that have a fault of their own, for each body that has any."""
    facts: ModelFacts | None = None
    """The type and shape of every value, from `Phase.INFERENCE` on."""
    propagator: Propagator | None = None
    """What gave the facts, to infer again under other assumptions."""

    @property
    def errors(self) -> list[Finding]:
        """The errors of the earlier phases."""
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True, eq=False)
class Repair:
    """How `fix` removes a fault. Issues that share one object have it made once."""

    message: str
    """What was done, in the past tense."""
    apply: Callable[[GraphEdits], object]
    """Adds to a batch of edits, which holds the other repairs of the same rule."""
    safe: bool = True
    """Whether every result, and the name of every input and output of the model, stays."""


RepairPlan = Repair | Callable[[ModelFacts], Repair | None] | None
"""A repair, or how to find one once the types and shapes are inferred."""


class Diagnosis(NamedTuple):
    """A finding with its repair, which holds only until the model is edited."""

    finding: Finding
    repair: Repair | None


@dataclass(frozen=True)
class Issue:
    """What a check reports. It becomes a `Finding`, which holds nothing of the outline."""

    message: str
    at: Node | Body | None = None
    """None stands for the model as a whole."""
    tensor: str | None = None
    unsound: Collection[str] = ()
    """Names in the body of `at` that later phases must not trust, so that no reader is blamed."""
    rule: Rule | None = None
    """The rule that is broken, if it is not the check's own."""
    repair: RepairPlan = None


CheckFunction = Callable[[Body, CheckContext], Iterable[Issue | Finding | Diagnosis]]


@dataclass(frozen=True)
class Check:
    """A function that looks for faults in a graph, subgraph or function."""

    find: CheckFunction
    phase: Phase
    rule: Rule | None
    once: bool
    """Whether it checks the whole model, and so is called for the main graph only."""
    last: bool
    """Whether its findings are listed after those of the other checks in its file."""


CHECKS: list[Check] = []
"""The checks of the rule files that have been imported."""


def check(
    phase: Phase, *, once: bool = False, last: bool = False
) -> Callable[[CheckFunction], CheckFunction]:
    """Register a pass that several rules share. Each of its issues names its rule."""

    def register(find: CheckFunction) -> CheckFunction:
        CHECKS.append(Check(find, phase, None, once, last))
        return find

    return register


def rule(
    name: str,
    severity: Severity,
    stage: Stage,
    summary: str,
    *,
    why: str,
    fix: str,
    phase: Phase,
    once: bool = False,
    last: bool = False,
) -> Callable[[CheckFunction], Rule]:
    """Define a rule, and register the function as its check. The function's name holds the rule."""
    defined = Rule(name, severity, stage, summary, why, fix)

    def register(find: CheckFunction) -> Rule:
        CHECKS.append(Check(find, phase, defined, once, last))
        return defined

    return register

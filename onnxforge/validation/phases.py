"""Runs the checks phase by phase, and hands what each phase found to the next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnxforge.inference.propagate import Propagator
from onnxforge.model.outline import Node
from onnxforge.validation.checks import Check, CheckContext, Issue, Phase
from onnxforge.validation.findings import Finding, make_finding
from onnxforge.validation.rule_registry import checks_by_file
from onnxforge.validation.rules.declarations import with_inferred_type

_CHECKS = {phase: checks_by_file(phase) for phase in Phase}


def static_findings(context: CheckContext) -> list[Finding]:
    """Find all that can be found without running the model."""
    context = _after(context, Phase.WIRING, Phase.USAGE, Phase.VALUES, Phase.NODES)
    propagator = Propagator(context.outline, context.model, context.unsound)
    facts = propagator.run(context.fixed)
    context = replace(context, facts=facts, propagator=propagator)
    context = _after(context, Phase.INFERENCE, Phase.BRANCHES, Phase.CATCH_ALL)
    main = context.outline.main
    outputs = {name: facts.value(main, name) for name in main.outputs}
    return [with_inferred_type(finding, outputs) for finding in context.findings]


def _after(context: CheckContext, *phases: Phase) -> CheckContext:
    """Run `phases` in turn, and return the context with what they found."""
    for phase in phases:
        findings = list(context.findings)
        unsound = {body: set(names) for body, names in context.unsound.items()}
        for check, issue in _issues(phase, context):
            if isinstance(issue, Finding):
                findings.append(issue)
                continue
            rule = issue.rule or check.rule
            assert rule, "an issue of a shared pass names its rule"
            findings.append(make_finding(rule, issue.message, issue.at, issue.tensor))
            if issue.unsound and issue.at:
                body = issue.at.body if isinstance(issue.at, Node) else issue.at
                unsound.setdefault(body, set()).update(issue.unsound)
        context = replace(context, findings=tuple(findings), unsound=unsound)
    return context


def _issues(phase: Phase, context: CheckContext) -> Iterator[tuple[Check, Issue | Finding]]:
    outline = context.outline
    for checks in _CHECKS[phase]:
        for body in outline.bodies:
            for check in checks:
                if body is outline.main or not check.once:
                    for issue in check.find(body, context):
                        yield check, issue

"""Runs the checks phase by phase, and hands what each phase found to the next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnxforge.inference.propagate import Propagator
from onnxforge.model.outline import Node
from onnxforge.validation.checks import Check, CheckContext, Diagnosis, Issue, Phase, RepairPlan
from onnxforge.validation.findings import Finding, make_finding
from onnxforge.validation.rule_registry import checks_by_file
from onnxforge.validation.rules.declarations import with_inferred_type

_CHECKS = {phase: checks_by_file(phase) for phase in Phase}


def static_findings(context: CheckContext) -> list[Finding]:
    """Find all that can be found without running the model."""
    return [
        replace(finding, fixable=repair.safe, has_unsafe_repair=not repair.safe)
        if repair
        else finding
        for finding, repair in diagnose(context)
    ]


def diagnose(context: CheckContext, *, to_repair: bool = False) -> list[Diagnosis]:
    """Return each static finding with its repair.

    `to_repair` leaves out the phases that offer none. It also lets inference overrule a wrong
    declaration, so that a whole chain of stale ones shows in one pass.
    """
    plans: list[RepairPlan] = []
    context = _after(context, plans, Phase.WIRING, Phase.USAGE, Phase.VALUES, Phase.NODES)
    propagator = Propagator(
        context.outline, context.model, context.unsound, overrule_declarations=to_repair
    )
    facts = propagator.run(context.fixed)
    context = replace(context, facts=facts, propagator=propagator)
    context = _after(context, plans, Phase.INFERENCE)
    if not to_repair:
        context = _after(context, plans, Phase.BRANCHES, Phase.CATCH_ALL)
    main = context.outline.main
    outputs = {name: facts.value(main, name) for name in main.outputs}
    return [
        Diagnosis(with_inferred_type(finding, outputs), plan(facts) if callable(plan) else plan)
        for finding, plan in zip(context.findings, plans, strict=True)
    ]


def _after(context: CheckContext, plans: list[RepairPlan], *phases: Phase) -> CheckContext:
    """Run `phases` in turn, and return the context with what they found.

    `plans` gets one entry for each new finding.
    """
    for phase in phases:
        findings = list(context.findings)
        unsound = {body: set(names) for body, names in context.unsound.items()}
        for check, issue in _issues(phase, context):
            plans.append(None if isinstance(issue, Finding) else issue.repair)
            if not isinstance(issue, Issue):
                findings.append(issue if isinstance(issue, Finding) else issue.finding)
                continue
            rule = issue.rule or check.rule
            assert rule, "an issue of a shared pass names its rule"
            findings.append(make_finding(rule, issue.message, issue.at, issue.tensor))
            if issue.unsound and issue.at:
                body = issue.at.body if isinstance(issue.at, Node) else issue.at
                unsound.setdefault(body, set()).update(issue.unsound)
        context = replace(context, findings=tuple(findings), unsound=unsound)
    return context


def _issues(
    phase: Phase, context: CheckContext
) -> Iterator[tuple[Check, Issue | Finding | Diagnosis]]:
    outline = context.outline
    for checks in _CHECKS[phase]:
        for body in outline.bodies:
            for check in checks:
                if body is outline.main or not check.once:
                    for issue in check.find(body, context):
                        yield check, issue

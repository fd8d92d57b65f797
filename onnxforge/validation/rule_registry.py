"""Every rule by name. A rule is defined beside its check, and needs no entry here."""

from typing import get_args

from onnxforge.errors import ForgeError
from onnxforge.validation import flow
from onnxforge.validation.findings import Rule, Severity, Stage
from onnxforge.validation.rules import (
    branches,
    declarations,
    functions,
    names,
    nodes,
    onnx_checker,
    order,
    reading,
    running,
    storage,
    usage,
    versions,
)
from onnxforge.wording import suggest

_MODULES = (
    reading,
    versions,
    storage,
    names,
    order,
    functions,
    nodes,
    declarations,
    branches,
    usage,
    onnx_checker,
    flow,
    running,
)


def _place(rule: Rule) -> tuple[int, int]:
    return get_args(Stage).index(rule.stage), get_args(Severity).index(rule.severity)


_DEFINED = [item for module in _MODULES for item in vars(module).values() if isinstance(item, Rule)]

RULES: dict[str, Rule] = {rule.name: rule for rule in sorted(_DEFINED, key=_place)}
"""The rules, stage by stage."""


def rule_named(name: str) -> Rule:
    """Return the rule `name`, or refuse and offer the nearest."""
    if name not in RULES:
        hint = suggest(name, RULES) or " `onnxforge explain` lists the rules."
        raise ForgeError(f"There is no rule '{name}'.{hint}")
    return RULES[name]

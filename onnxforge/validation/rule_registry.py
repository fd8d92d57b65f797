"""Every rule and check of the files in rules/. Neither a rule nor a file needs an entry here."""

import pkgutil
from importlib import import_module
from typing import get_args

from onnxforge.errors import ForgeError
from onnxforge.validation import rules
from onnxforge.validation.checks import CHECKS, Check, Phase
from onnxforge.validation.findings import Rule, Severity, Stage
from onnxforge.wording import suggest

# The order in which the rules of one stage and the findings of one phase are listed. It changes
# nothing that is found, and other files follow by name.
_LISTED_FIRST = (
    "reading",
    "versions",
    "storage",
    "names",
    "order",
    "functions",
    "nodes",
    "declarations",
    "inference",
    "branches",
)
_FILES = dict.fromkeys([*_LISTED_FIRST, *(m.name for m in pkgutil.iter_modules(rules.__path__))])
_MODULES = [import_module(f"{rules.__name__}.{name}") for name in _FILES]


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


def explain(rule: str | None = None) -> tuple[Rule, ...]:
    """Return every rule of `validate`, or only the one of this name."""
    return tuple(RULES.values()) if rule is None else (rule_named(rule),)


def checks_by_file(phase: Phase) -> list[list[Check]]:
    """Return the checks of `phase`, in the order in which their findings are listed."""
    files: dict[str, list[Check]] = {module.__name__: [] for module in _MODULES}
    for check in sorted(CHECKS, key=lambda check: check.last):
        if check.phase is phase:
            files[check.find.__module__].append(check)
    return [checks for checks in files.values() if checks]

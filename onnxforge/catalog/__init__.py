"""The built-in recipes. Each family is a module, imported only when a target can match it."""

from __future__ import annotations

import fnmatch
import importlib
import re
import sys
from dataclasses import replace

from onnxforge.recipes import Recipe
from onnxforge.recipes.discovery import recipes_in

FAMILIES = ("basic", "weights", "invalid", "dtypes", "patterns", "ops", "arch", "timm")

SLOW_FAMILIES = {
    "patterns": "What optimisers rewrite, and near misses; list 'patterns/*' to name them all.",
    "ops": "onnx's own operator cases; list 'ops/*' to name them all.",
}
"""Families that are slow to enumerate, with the line that stands for each in a summary."""


def find(pattern: str) -> list[Recipe]:
    """The recipes whose full names match a name or glob. A family's name stands for all of it."""
    if pattern.rstrip("/") in FAMILIES:
        pattern = f"{pattern.rstrip('/')}/*"
    matches = re.compile(fnmatch.translate(pattern)).match
    return [
        replace(item, name=f"{family}/{item.name}")
        for family in FAMILIES
        if (hint := _pattern_within(family, pattern)) is not None
        for item in sorted(_recipes_of(family, hint), key=lambda item: item.name)
        if matches(f"{family}/{item.name}")
    ]


def names_near(name: str) -> list[str]:
    """The names among which to look for what a misspelt one meant."""
    family = name.partition("/")[0]
    families = [family] if family in FAMILIES else [f for f in FAMILIES if f not in SLOW_FAMILIES]
    return [item.name for family in families for item in find(family)]


def without_built_in(recipes: list[Recipe]) -> list[Recipe]:
    """Leave out the very objects that the catalog's modules define."""
    modules = [module for name, module in sys.modules.items() if name.startswith(f"{__name__}.")]
    ours = {id(value) for module in modules for value in vars(module).values()}
    return [item for item in recipes if id(item) not in ours]


def _pattern_within(family: str, pattern: str) -> str | None:
    """What `pattern` asks of a family's own names, or None if it can match none of them."""
    head, slash, tail = pattern.partition("/")
    if slash and not fnmatch.fnmatchcase(family, head):
        return None
    if slash:
        return tail
    before_star, star, _ = pattern.partition("*")
    return "*" if star and fnmatch.fnmatchcase(family, f"{before_star}*") else None


def _recipes_of(family: str, pattern: str) -> list[Recipe]:
    return recipes_in(importlib.import_module(f"{__name__}.{family}"), pattern)

"""Refuses a recipe file that makes a recipe and loses it, which would silently not be built."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path

from onnxforge.errors import ForgeError
from onnxforge.recipes.definition import Recipe


def check_none_lost(tree: ast.Module, namespace: Mapping[str, object], path: Path) -> None:
    """Look at the top level of a file that has run, and left `namespace`."""
    recipes = {name for name, value in namespace.items() if isinstance(value, Recipe)}
    _check_not_redefined(tree, recipes, path)
    for line, cause in _dropped(tree.body, recipes):
        raise ForgeError(f"{path}:{line}: {cause}")


def _check_not_redefined(tree: ast.Module, recipes: set[str], path: Path) -> None:
    """Refuse a recipe that a later one of the same name hides, as after a copy and paste."""
    lines: dict[str, int] = {}
    for statement in tree.body:
        if not (isinstance(statement, ast.FunctionDef) and statement.decorator_list):
            continue
        name = statement.name
        if name in lines and name in recipes:
            raise ForgeError(
                f"Two recipes are named {name!r}: {path}:{lines[name]} and "
                f"{path}:{statement.lineno}. The second hides the first."
            )
        lines[name] = statement.lineno


def _dropped(
    body: list[ast.stmt], recipes: set[str], read_in_loop: set[str] | None = None
) -> Iterator[tuple[int, str]]:
    """Yield the line of each recipe that nothing keeps, and what to do about it."""
    for statement in body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(base), "case" | "derive" as method))):
                if base in recipes:
                    yield statement.lineno, f"keep the result of {method} in a variable or a list."
            case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                # A second decorator may well be what keeps the recipe.
                is_bare = len(getattr(statement, "decorator_list", ())) <= 1
                if is_bare and read_in_loop is not None and name in recipes - read_in_loop:
                    cause = f"each turn of the loop replaces {name!r}; append it to a list."
                    yield statement.lineno, cause
            case ast.For():
                yield from _dropped(statement.body, recipes, _names_read(statement))


def _names_read(loop: ast.For) -> set[str]:
    names = (node for node in ast.walk(loop) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}

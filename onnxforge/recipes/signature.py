"""What a recipe's function asks for: a graph, a context and parameters."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnxforge.recipes.parameters import REQUIRED, RecipeParameter, kind_of

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class RecipeSignature:
    """The names of the arguments that take the graph and the context, and the parameters."""

    graph: str | None
    context: str | None
    parameters: dict[str, RecipeParameter]


def read_signature(function: Callable[..., object]) -> RecipeSignature:
    """Sort the arguments of `function` by their annotations, or by name where they have none."""
    graph = context = None
    parameters = {}
    namespace = getattr(innermost(function), "__globals__", {})
    for position, (name, argument) in enumerate(inspect.signature(function).parameters.items()):
        if argument.kind in _VARIADIC:
            continue
        annotation = _evaluate(argument.annotation, namespace)
        type_name = _type_name(argument.annotation)
        bare = argument.annotation is REQUIRED and argument.default is REQUIRED
        if type_name == "Context" or (bare and name == "ctx"):
            context = name
        elif _is_graph(annotation, type_name) or (bare and (name == "g" or position == 0)):
            graph = name
        else:
            kind = kind_of(annotation, argument.default)
            parameters[name] = RecipeParameter(name, kind, argument.default)
    return RecipeSignature(graph, context, parameters)


def innermost(function: Callable[..., object]) -> Any:
    """The function that the user wrote, beneath partials and decorators."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, functools.partial) else function


def source_file(function: Callable[..., object]) -> str | None:
    """The file in which the function was written."""
    code = getattr(innermost(function), "__code__", None)
    return None if code is None else str(code.co_filename)


def _evaluate(annotation: object, namespace: dict[str, Any]) -> object:
    """Resolve a postponed annotation. One that only a type checker can resolve counts as none."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, namespace)
    except (NameError, AttributeError, SyntaxError, TypeError):
        return REQUIRED


def _type_name(annotation: object) -> str:
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    return str(name).strip("'\"").rpartition(".")[2]


def _is_graph(annotation: object, type_name: str) -> bool:
    bases = getattr(annotation, "__mro__", ())
    return type_name == "Graph" or any(base.__name__ == "Graph" for base in bases)

"""Finds the recipes in a module, a recipe file or a model's file."""

from __future__ import annotations

import ast
import hashlib
import io
import linecache
import os
import re
import sys
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from onnxforge.model import load_model
from onnxforge.model.text_formats import text_format_of
from onnxforge.recipes.definition import Family, Recipe, recipe
from onnxforge.recipes.dropped_recipes import check_none_lost
from onnxforge.recipes.errors import BuildError
from onnxforge.recipes.tracebacks import describe_exception
from onnxforge.system.abrupt_exit import abrupt_exit_raises
from onnxforge.system.text_files import decode_text, read_text_bytes

_DEEPEST_NESTING = 3  # Lists in lists, as loops make them. A container may also hold itself.
_CODING_LINE = re.compile(rb"(?:.*\n)?[ \t\f]*#.*?coding[:=]")

_neighbours: dict[str, str] = {}
"""The modules that recipe files imported from beside themselves, each with its folder."""


def recipes_in(module: ModuleType, pattern: str = "*") -> list[Recipe]:
    """The recipes under a module's public names, in lists and dicts there, and in its families."""
    public = [value for name, value in vars(module).items() if not name.startswith("_")]
    found = list(dict.fromkeys(item for value in public for item in _members(value)))
    expanded = (item.recipes(pattern) if isinstance(item, Family) else [item] for item in found)
    return list(dict.fromkeys(item for items in expanded for item in items))


def _members(value: object, depth: int = 0) -> Iterator[Recipe | Family]:
    if isinstance(value, Recipe | Family):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset) and depth < _DEEPEST_NESTING:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _members(item, depth + 1)


def recipes_in_file(module: ModuleType, pattern: str) -> list[Recipe]:
    """As `recipes_in`, for a loaded recipe file. `BuildError` shows where a family fails."""
    with _blamed_on_file(str(module.__file__)):
        return recipes_in(module, pattern)


def load_recipe_file(path: Path) -> ModuleType:
    """Run a recipe file. `BuildError` shows where it fails."""
    data = read_text_bytes(path)
    file = os.path.abspath(path)
    module = ModuleType(f"_recipes_{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}")
    module.__file__ = file
    with _blamed_on_file(file):
        tree = _run(module, _decode(data, path))
    check_none_lost(tree, vars(module), path)
    return module


@contextmanager
def _blamed_on_file(file: str) -> Iterator[None]:
    try:
        with abrupt_exit_raises(file):
            yield
    except (Exception, SystemExit) as error:
        raise BuildError(describe_exception(error, file)) from error


def model_file_recipe(path: Path) -> Recipe:
    """A recipe whose model is a file, binary or in a text format."""
    # An unreadable target is bad usage, not a recipe that failed.
    if text_format_of(path) is None:
        load_model(path)
    else:
        read_text_bytes(path)
    source = path.absolute()
    return recipe(name=path.stem, summary=f"The model in {path.name}.")(lambda: source)


def _decode(data: bytes, path: Path) -> str:
    """Python's own rules, and the encodings that Windows tools write without being asked."""
    if _CODING_LINE.match(data):
        with suppress(SyntaxError, UnicodeDecodeError):
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            data = data.decode(encoding).encode()
    return decode_text(data, str(path))


def _run(module: ModuleType, source: str) -> ast.Module:
    file = str(module.__file__)
    folder = os.path.dirname(file)
    # With no time stamp, linecache keeps these lines and does not decode the file by itself.
    linecache.cache[file] = (len(source), None, [f"{x}\n" for x in source.split("\n")], file)
    tree = ast.parse(source, file)
    _enter(folder)
    before = set(sys.modules)
    sys.modules[module.__name__] = module  # dataclasses and typing look a class's module up
    try:
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    finally:
        for name in set(sys.modules) - before:
            if "." not in name and PathFinder.find_spec(name, [folder]):
                _neighbours[name] = folder
    return tree


def _enter(folder: str) -> None:
    """Let a recipe file import its neighbours, also where another folder has the same names."""
    if folder in sys.path:
        sys.path.remove(folder)
    sys.path.insert(0, folder)
    for name, home in list(_neighbours.items()):
        if home != folder and PathFinder.find_spec(name, [folder]):
            del _neighbours[name]
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]

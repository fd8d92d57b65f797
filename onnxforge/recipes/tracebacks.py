"""Points a failure at the user's own line, in place of a traceback."""

from __future__ import annotations

import linecache
import os
import sysconfig
import traceback
from pathlib import Path

from onnxforge.errors import ForgeError
from onnxforge.graph import SourceLine
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.signature import innermost
from onnxforge.wording import one_message

_MOST_LINES = 4


def describe_exception(
    error: BaseException, own_file: str | None = None, fallback: SourceLine | None = None
) -> str:
    """The exception in words, then the user's lines that led to it, or else `fallback`."""
    frames = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    libraries = _library_folders()
    sites = [
        (file, line)
        for file, line in frames
        if not file.startswith(libraries[0])
        and (file == own_file or not file.startswith(libraries))
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        sites.append((error.filename, error.lineno))
    sites = list(dict.fromkeys(reversed(sites)))
    if len(sites) > _MOST_LINES:
        sites[_MOST_LINES - 1 :] = sites[-1:]
    lines = [_source_line(*site) for site in sites] or ([fallback] if fallback else [])
    return "\n".join([_headline(error), *(f"  {line}" for line in lines)])


def definition_of(recipe: Recipe) -> SourceLine | None:
    """The line at which a recipe starts, unless it is one of ours."""
    code = getattr(innermost(recipe.function), "__code__", None)
    place = recipe.renamed_at or (code and (code.co_filename, code.co_firstlineno))
    if not place or place[0].startswith(_library_folders()[0]):
        return None
    return _source_line(*place)


def _headline(error: BaseException) -> str:
    if isinstance(error, ForgeError):
        return str(error)
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return one_message([f"{type(error).__name__}: {text}"]) if text else type(error).__name__


def _source_line(file: str, line: int) -> SourceLine:
    return SourceLine(file, line, linecache.getline(file, line).strip())


def _library_folders() -> tuple[str, ...]:
    """Where code that is not the user's lies. Our own package comes first."""
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    folders = (str(Path(__file__).parents[1]), *installed)
    return (*(os.path.join(folder, "") for folder in folders), "<frozen ")

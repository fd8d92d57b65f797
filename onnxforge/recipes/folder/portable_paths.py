"""Which names may become paths in an output folder, on every system that will check it out."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from onnxforge.errors import ForgeError
from onnxforge.model.index import INDEX_NAME

_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"\\|?*\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?", re.IGNORECASE)
_LONGEST_PART = 240  # bytes: file systems allow 255, and ".onnx.data" may follow


def check_name(name: object, what: str) -> None:
    """Refuse a name that would leave the output folder, or that no portable file can have."""
    if problem := _problem(name):
        raise ForgeError(f"The {what} {name!r} is refused: {problem}.")


def _problem(name: object) -> str | None:
    if not isinstance(name, str) or not name:
        return "it must be a string that is not empty"
    if name.startswith(("/", "\\")) or ".." in re.split(r"[/\\]", name):
        return "it would leave the output folder"
    if found := _FORBIDDEN.search(name):
        return f"a file name cannot hold {found.group()!r} on every system"
    for part in name.split("/"):
        if not part or part.endswith((".", " ")):
            return "a part of it is empty, or ends in a dot or a space"
        if _DEVICE.fullmatch(part):
            return f"Windows reserves {part!r}"
        if len(part.encode()) > _LONGEST_PART:
            return f"a part of it is longer than {_LONGEST_PART} bytes"
    return None


def _hidden(name: str) -> str | None:
    if any(part.startswith(".") for part in name.split("/")):
        return "a leading dot would hide the model, from validate too"
    return None


def folded(name: str) -> str:
    """The form in which two names are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", name).casefold()


def parents(path: str) -> Iterable[str]:
    """The folders of a relative path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def onnx_test_name(name: str) -> str:
    """The folder of a case in onnx's layout. Its runner names a Python method after it."""
    return "test_" + re.sub(r"\W", "_", name)


def is_glob(pattern: str) -> bool:
    """Whether `pattern` can match more than one name."""
    return any(character in pattern for character in "*?[")


def check_recipe_names(names: Iterable[tuple[str, str]]) -> None:
    """Refuse a bad name, and two that would be one file somewhere. Each comes with its origin."""
    seen: dict[str, tuple[str, str]] = {}
    for name, origin in names:
        if problem := _problem(name) or _hidden(name):
            raise ForgeError(f"{origin}: the name {name!r} is refused: {problem}.")
        if folded(name) in seen:
            other, other_origin = seen[folded(name)]
            if other == name:
                raise ForgeError(f"Two recipes are named {name!r}: {other_origin} and {origin}.")
            raise ForgeError(
                f"The names {other!r} ({other_origin}) and {name!r} ({origin}) differ only in "
                "case, so they are one file on macOS and Windows."
            )
        seen[folded(name)] = (name, origin)


def check_no_collision(files: Iterable[tuple[str, str, str]]) -> None:
    """Refuse files that cannot all exist. Each is a recipe's name, a path and its hash."""
    taken = {folded(INDEX_NAME): ("the index", INDEX_NAME, "")}
    for name, path, sha256 in files:
        other, *other_file = taken.setdefault(folded(path), (name, path, sha256))
        if other_file != [path, sha256]:
            case = "" if other_file[0] == path else f", or {other_file[0]} in another case"
            raise ForgeError(f"Both {other} and {name} write {path}{case}.")
    for name, path, _ in taken.values():
        for parent in parents(path):
            if folded(parent) in taken:
                other = taken[folded(parent)][0]
                raise ForgeError(f"{other} writes the file {parent}, where {name} needs a folder.")

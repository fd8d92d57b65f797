"""The typed parameters of a recipe: read from its signature, parsed from text, shown as JSON."""

from __future__ import annotations

import enum
import inspect
import json
import os
import re
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from onnxforge.errors import ForgeError, UnsupportedError
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.wording import suggest

REQUIRED: Any = inspect.Parameter.empty

_QUOTED = re.compile(r""" "[^"]*" | '[^']*' """, re.VERBOSE)
_TOKEN = re.compile(f"{_QUOTED.pattern} | .", re.VERBOSE | re.DOTALL)
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


@dataclass(frozen=True)
class ParameterKind:
    """A parameter's type: what it is called, and how text becomes a value of it."""

    name: str
    parse: Callable[[str], object]
    choices: tuple[object, ...] = ()
    is_closed: bool = False
    """It has no values but its choices, and perhaps None."""


@dataclass(frozen=True)
class RecipeParameter:
    """One argument of a recipe that `--set` can change."""

    name: str
    kind: ParameterKind
    default: object = REQUIRED

    def convert(self, value: object) -> object:
        """The value to call the recipe with: text is parsed, anything else is taken as it is."""
        if isinstance(value, str | PurePath):
            return self._parse(os.fspath(value))
        if self.kind.is_closed and value is not self.default:
            self._parse(as_text(value))  # This refuses what is not among the choices.
        return value

    def _parse(self, text: str) -> object:
        try:
            return self.kind.parse(text)
        except (ValueError, ForgeError) as error:
            if self.kind.is_closed:
                choices = [as_text(choice) for choice in self.kind.choices]
                raise UnsupportedError(
                    f"{self.name}={text} is not supported; choose from {', '.join(choices)}."
                    f"{suggest(text, choices)}"
                ) from error
            detail = f" {error}" if isinstance(error, ForgeError) else ""
            raise ForgeError(
                f"Parameter {self.name!r} is of type {self.kind.name}, and {text!r} is not.{detail}"
            ) from error

    def to_json(self) -> dict[str, object]:
        """The description that `list --json` gives."""
        described: dict[str, object] = {"type": self.kind.name}
        if self.default is not REQUIRED:
            described["default"] = as_json(self.default)
        if self.kind.choices:
            described["choices"] = as_json(self.kind.choices)
        return described


def as_json(value: object) -> object:
    """A parameter's value in plain JSON types, spelt as `--set` takes it."""
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, np.generic):
        return as_json(value.item())
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if _is_dtype(value):
        dtype = np.dtype(typing.cast(Any, value))
        return "string" if dtype.kind in "OU" else dtype.name
    return str(value) if isinstance(value, PurePath) else f"<{type(value).__name__}>"


def as_text(value: object) -> str:
    """A parameter's value as one would type it after `--set KEY=`."""
    plain = as_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain, separators=(",", ":"))


def kind_of(annotation: object, default: object = REQUIRED) -> ParameterKind:
    """The kind of a parameter, from its annotation or, failing that, from its default."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if _is_dtype(default) or annotation == DTypeLike or origin is np.dtype:
        as_instance = isinstance(default, np.dtype) or origin is np.dtype
        if origin is not Literal:
            return ParameterKind("dtype", _parse_dtype if as_instance else _parse_scalar_type)
    if annotation in (REQUIRED, Any, object):
        return _ANY if default is REQUIRED or default is None else kind_of(_annotate(default))
    if origin is typing.Annotated:
        return kind_of(arguments[0], default)
    if origin is Literal:
        return _choice(arguments)
    if origin in (typing.Union, types.UnionType):
        return _union([kind_of(argument) for argument in arguments])
    if origin in (list, tuple, Sequence):
        return _sequence(list if origin is list else tuple, arguments)
    if isinstance(origin, type) and issubclass(origin, enum.Enum):
        return _choice(tuple(origin))
    if isinstance(origin, type) and issubclass(origin, os.PathLike):
        return ParameterKind("path", lambda text: Path(text).expanduser())
    return _SCALARS.get(origin, _ANY) if isinstance(origin, type) else _ANY


def _annotate(default: object) -> object:
    """The annotation that a default value implies."""
    if isinstance(default, list | tuple) and len({type(item) for item in default}) == 1:
        return types.GenericAlias(type(default), type(default[0]))
    return type(default.item() if isinstance(default, np.generic) else default)


def _is_dtype(value: object) -> bool:
    return isinstance(value, np.dtype) or (
        isinstance(value, type) and issubclass(value, np.generic)
    )


def _parse_dtype(text: str) -> np.dtype[Any]:
    return np.dtype(dtype_of(text).numpy)


def _parse_scalar_type(text: str) -> object:
    return _parse_dtype(text).type


def _parse_bool(text: str) -> bool:
    if text.strip().lower() not in _BOOLEANS:
        raise ValueError(text)
    return _BOOLEANS[text.strip().lower()]


def _parse_none(text: str) -> None:
    if text.strip().lower() not in ("none", "null"):
        raise ValueError(text)


def _parse_any(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _choice(choices: tuple[object, ...]) -> ParameterKind:
    by_text = {as_text(choice): choice for choice in choices}

    def parse(text: str) -> object:
        if text not in by_text:
            raise ValueError(text)
        return by_text[text]

    return ParameterKind("choice", parse, choices, is_closed=True)


def _union(kinds: list[ParameterKind]) -> ParameterKind:
    # Text is always a valid str or path, so those get the last word.
    ordered = sorted(kinds, key=lambda kind: kind.name in ("str", "path", "any"))

    def parse(text: str) -> object:
        for kind in ordered[:-1]:
            try:
                return kind.parse(text)
            except (ValueError, ForgeError):
                continue
        return ordered[-1].parse(text)

    choices = tuple(choice for kind in kinds for choice in kind.choices)
    is_closed = all(kind.is_closed or kind.name == "none" for kind in kinds)
    return ParameterKind(" | ".join(kind.name for kind in kinds), parse, choices, is_closed)


def _sequence(container: type, arguments: tuple[object, ...]) -> ParameterKind:
    kinds = [kind_of(argument) for argument in arguments if argument is not ...] or [_ANY]
    item = kinds[0] if len({kind.name for kind in kinds}) == 1 else _ANY

    def parse(text: str) -> object:
        return container(item.parse(piece) for piece in _items(text))

    return ParameterKind(f"list of {item.name}", parse)


def _items(text: str) -> list[str]:
    """Split `1,2` or `[1,2]` into items. One in brackets or quotes may hold commas."""
    pieces = _split_at_commas(text)
    if len(pieces) == 1 and pieces[0][0] + pieces[0][-1] in ("[]", "()"):
        pieces = _split_at_commas(pieces[0][1:-1])
    return [piece[1:-1] if _QUOTED.fullmatch(piece) else piece for piece in pieces]


def _split_at_commas(text: str) -> list[str]:
    pieces = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "(", "{")) - (token in ("]", ")", "}"))
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth:
        raise ValueError(text)
    return [piece.strip() for piece in pieces if piece.strip()]


_ANY = ParameterKind("any", _parse_any)
_SCALARS: dict[type, ParameterKind] = {
    bool: ParameterKind("bool", _parse_bool),
    int: ParameterKind("int", int),
    float: ParameterKind("float", float),
    str: ParameterKind("str", str),
    types.NoneType: ParameterKind("none", _parse_none),
}

"""The containers that a bundle can hold besides lists, tuples and dicts."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from onnxforge.bundle import caches
from onnxforge.bundle.structure import SEQUENCE_KINDS
from onnxforge.errors import ForgeError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Container:
    """How to take one class apart, and put it together again."""

    name: str
    split: Callable[[Any], tuple[Mapping[str, Any], Any]]
    """Gives the fields, and as JSON whatever else `join` needs."""
    join: Callable[[dict[Any, Any], Any], Any]
    holds_torch_only: bool = False


_CACHES = {
    name: Container(name, split, join, holds_torch_only=True)
    for name, (split, join) in caches.CLASSES.items()
}
_registered: dict[str, tuple[type, Container]] = {}


def register_container(
    cls: type[T],
    *,
    name: str | None = None,
    to_fields: Callable[[T], Mapping[str, Any]] | None = None,
    from_fields: Callable[[dict[str, Any]], T] | None = None,
) -> type[T]:
    """Let `pack` and `unpack` take instances of `cls`, and return `cls`, as a decorator does.

    A bundle holds `name`, by default that of the class, and the fields that `to_fields` gives.
    `from_fields` makes an instance of them, by default with `cls(**fields)`. A dataclass, a named
    tuple and a mapping need neither function.
    """
    if not isinstance(cls, type):
        raise ForgeError(f"register_container takes a class, not {type(cls).__name__}")
    name = name or cls.__name__.replace("_", "")
    # Output names join it to a field with "_".
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]*", name):
        raise ForgeError(f"a container's name must be letters and digits, not '{name}'; pass name=")
    owner = _registered.get(name, (cls,))[0]
    # A notebook or a reloaded module defines the same class again.
    redefined = (owner.__module__, owner.__qualname__) == (cls.__module__, cls.__qualname__)
    if name in (*SEQUENCE_KINDS, "dict", *_CACHES) or not redefined:
        raise ForgeError(f"the container name '{name}' is taken; pass another as name=")
    usual_split, usual_join = _usual_functions(cls)
    split, join = to_fields or usual_split, from_fields or usual_join
    if split is None:
        raise ForgeError(f"{cls.__name__} is no dataclass, named tuple or mapping; pass to_fields=")
    if from_fields is None and issubclass(cls, defaultdict):
        raise ForgeError(f"a bundle cannot hold the factory of a {cls.__name__}; pass from_fields=")
    container = Container(name, lambda value: (split(value), None), lambda fields, _: join(fields))
    _registered.pop(name, None)
    _registered[name] = cls, container
    return cls


def _usual_functions(
    cls: Any,
) -> tuple[Callable[[Any], Mapping[str, Any]] | None, Callable[[dict[str, Any]], Any]]:
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return partial(_attributes, names), partial(_make_dataclass, cls)
    if issubclass(cls, Mapping):
        return dict, cls
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    split = partial(_attributes, cls._fields) if is_named_tuple else None
    return split, lambda fields: cls(**fields)


def _attributes(names: Sequence[str], value: object) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _make_dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    """Fields that the constructor does not take are set afterwards, in a frozen class too."""
    later = {field.name for field in dataclasses.fields(cls) if not field.init}
    instance = cls(**{name: value for name, value in fields.items() if name not in later})
    for name, value in fields.items():
        if name in later:
            object.__setattr__(instance, name, value)
    return instance


def container_of(value: object) -> Container | None:
    """Return the container for exactly this value's class: a subclass would not come back."""
    cls = type(value)
    for registered, container in reversed(_registered.values()):
        if registered is cls:
            return container
    return _CACHES.get(cls.__name__) if cls.__module__ == caches.MODULE else None


def containers() -> dict[str, Container]:
    """Return every container by its name. A file can only choose among these."""
    return {**_CACHES, **{name: container for name, (_, container) in _registered.items()}}

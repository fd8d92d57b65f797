"""What a fault is: the places that it may go, apart from what it does at one of them."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from onnxforge.faults.sites import EditableCopy, Site

Witness = Literal["checker", "onnxruntime"]
Item = TypeVar("Item")
SiteType = TypeVar("SiteType", bound=Site)

BOTH: tuple[Witness, ...] = ("checker", "onnxruntime")
CHECKER: tuple[Witness, ...] = ("checker",)
RUNTIME: tuple[Witness, ...] = ("onnxruntime",)


@dataclass(frozen=True)
class Fault:
    """One way to make a valid model invalid."""

    name: str
    rule: str
    """The one error that the twin has."""
    summary: str
    needs: str
    """What a model must have for the fault to apply."""
    noticed_by: tuple[Witness, ...]
    """Which of onnx's full checker and onnxruntime refuse the catalog's twin."""

    def to_json(self) -> dict[str, object]:
        """Return the fault as `break --list --json` gives it."""
        return {**vars(self), "noticed_by": list(self.noticed_by)}


@dataclass(frozen=True)
class Mutator:
    """A fault with its code."""

    fault: Fault
    sites: Callable[[EditableCopy], Iterable[Site]]
    mutate: Callable[[Any], bytes | None]
    """Edits the site's model, or returns the bytes of a twin that no model can stand for."""


class UnsuitableSiteError(Exception):
    """The fault cannot go at this site. A mutator raises this before it edits anything."""


def require(condition: object) -> None:
    """Pass over the site unless `condition` holds."""
    if not condition:
        raise UnsuitableSiteError


def first(candidates: Iterable[Item]) -> Item:
    """Return the first candidate, or pass over the site if there is none."""
    for candidate in candidates:
        return candidate
    raise UnsuitableSiteError


def fault(
    rule: str,
    sites: Callable[[EditableCopy], Iterable[SiteType]],
    needs: str,
    noticed_by: tuple[Witness, ...] = BOTH,
) -> Callable[[Callable[[SiteType], bytes | None]], Mutator]:
    """Turn a function that edits one site into the fault for `rule`, with its docstring."""

    def define(mutate: Callable[[SiteType], bytes | None]) -> Mutator:
        summary = (inspect.getdoc(mutate) or "").partition("\n")[0]
        return Mutator(Fault(rule, rule, summary, needs, noticed_by), sites, mutate)

    return define

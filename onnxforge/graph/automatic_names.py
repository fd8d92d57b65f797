"""Automatic names. They are part of a model's bytes, so changing them is a breaking change."""

from collections.abc import Iterable
from typing import Protocol

from onnxforge.graph.errors import GraphError


class Named(Protocol):
    """A node or a tensor."""

    name: str


class Namespace:
    """Hands out names that are unique in a model, and that give way to the recipe's own."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._automatic: dict[str, Named] = {}
        self._chosen: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._automatic or name in self._chosen

    def numbered(self, stem: str) -> str:
        """Give the next free one of `stem_0`, `stem_1`, ..."""
        count = self._counts.get(stem, 0)
        while (name := f"{stem}_{count}") in self:
            count += 1
        self._counts[stem] = count + 1
        return name

    def free(self, name: str) -> str:
        """Give `name` if it is free, and otherwise number it."""
        return self.numbered(name) if name in self else name

    def lend(self, owner: Named) -> None:
        """Record an automatic name, which the recipe may still take for something else."""
        self._automatic[owner.name] = owner

    def claim(self, name: str) -> str:
        """Record a name that the recipe chose. Choosing it twice is its right: that is a fault."""
        if not isinstance(name, str):
            raise GraphError(f"A name is a str, not {type(name).__name__}.")
        self._chosen.add(name)
        holder = self._automatic.pop(name, None)
        if holder is not None and holder.name == name:
            holder.name = self.numbered(name)
            self.lend(holder)
        return name

    def reserve(self, names: Iterable[str]) -> None:
        """Keep clear of names that were given without us."""
        self._chosen.update(names)

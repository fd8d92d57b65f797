"""Narrow a command to some tensors, by name or by glob."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnxforge.system.globs import Globs
from onnxforge.system.text_files import read_text
from onnxforge.wording import suggest

# Looking for a near name reads all names, so a list for another model gets only a few looks.
_MOST_SUGGESTIONS = 10

Patterns = str | Iterable[str]
Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


@dataclass(frozen=True)
class TensorSelection:
    """The names that the user left out, each with the reason."""

    left_out: dict[str, str]
    warnings: tuple[str, ...]
    forced: frozenset[str]

    @property
    def proviso(self) -> str:
        """The end of a message that says no weight was found, where the filters may be why."""
        return " among the tensors that were chosen" if self.left_out else ""


def select_names(
    names: Iterable[str],
    include: Patterns,
    exclude: Patterns,
    exclude_list: Files,
    force: Patterns = (),
) -> TensorSelection:
    """Apply the filters to a model's tensor names. Excluding wins over the others."""
    matcher = _Matcher(names)
    left_out: dict[str, str] = {}
    if included := _listed(include):
        chosen = matcher.match(included, "--include")
        left_out = dict.fromkeys(matcher.names - chosen, "not included")
    excluded = matcher.match(_listed(exclude), "--exclude")
    for file in listed_files(exclude_list):
        lines = [line.strip() for line in read_text(file).split("\n")]
        if not any(lines):
            matcher.warnings.append(f"{file}: the list is empty, so it excludes nothing")
        excluded |= matcher.match(filter(None, lines), f"{file}:")
    forced = frozenset(matcher.match(_listed(force), "--force") - excluded)
    left_out = {name: reason for name, reason in left_out.items() if name not in forced}
    left_out |= dict.fromkeys(excluded, "excluded")
    return TensorSelection(left_out, tuple(matcher.warnings), forced)


def listed_files(files: Files) -> list[Path]:
    """Return none, one or several paths as a list."""
    return [Path(files)] if isinstance(files, str | os.PathLike) else [*map(Path, files or ())]


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


class _Matcher:
    """Finds the names that patterns stand for, and remembers those that stand for none."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)
        self.warnings: list[str] = []
        self._by_trimmed_name: dict[str, list[str]] = {}
        for name in self.names:
            if name != name.strip():
                self._by_trimmed_name.setdefault(name.strip(), []).append(name)

    def match(self, patterns: Iterable[str], source: str) -> set[str]:
        """Return the names that any pattern stands for."""
        # A name comes before a glob, since names such as `layers[0].w` look like globs.
        found = {pattern: self._named(pattern) for pattern in patterns}
        matched = {name for names in found.values() for name in names}
        unused = dict.fromkeys(pattern for pattern, names in found.items() if not names)
        if globs := Globs(unused):
            for name in self.names:
                for pattern in globs.matching(name):
                    matched.add(name)
                    unused.pop(pattern, None)
        for pattern in unused:
            few = len(self.warnings) < _MOST_SUGGESTIONS
            hint = suggest(pattern, sorted(self.names)) if few else ""
            self.warnings.append(f"{source} {pattern!r} matches no tensor.{hint}")
        return matched

    def _named(self, pattern: str) -> list[str]:
        return [pattern] if pattern in self.names else self._by_trimmed_name.get(pattern, [])

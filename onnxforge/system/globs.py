"""Matches names against many globs at once."""

import fnmatch
import re
from collections.abc import Iterable

_WILDCARD = re.compile(r"\[.*\]|[*?]", re.DOTALL)


class Globs:
    """Patterns as `fnmatch` reads them, case-sensitive. Each also matches its own text."""

    def __init__(self, patterns: str | Iterable[str] = ()) -> None:
        self.patterns = dict.fromkeys([patterns] if isinstance(patterns, str) else patterns)
        # A name must hold a glob's longest literal part, which is far quicker to test.
        self._by_literal: dict[str, list[str]] = {}
        for pattern in self.patterns:
            if len(parts := _WILDCARD.split(pattern)) > 1:
                self._by_literal.setdefault(max(parts, key=len), []).append(pattern)
        self._lengths = {len(literal) for literal in self._by_literal}

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def matches(self, name: str) -> bool:
        """Whether any of the patterns matches the whole of `name`."""
        return name in self.patterns or any(
            fnmatch.fnmatchcase(name, pattern)
            for length in self._lengths
            for start in range(len(name) - length + 1 if length else 1)
            for pattern in self._by_literal.get(name[start : start + length], ())
        )

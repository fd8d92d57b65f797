"""Matches names against many globs at once."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Iterator

_WILDCARD = re.compile(r"\[.*\]|[*?]", re.DOTALL)


class Globs:
    """Patterns as `fnmatch` reads them, case-sensitive. Each also matches its own text."""

    def __init__(self, patterns: str | Iterable[str] = ()) -> None:
        self.patterns = dict.fromkeys([patterns] if isinstance(patterns, str) else patterns)
        # A name must hold each literal part of a glob, which is far quicker to test. A glob is
        # filed under the part that the fewest others have.
        split = {pattern: _WILDCARD.split(pattern) for pattern in self.patterns}
        sharers = Counter(part for parts in split.values() for part in parts)
        self._by_literal: dict[str, list[str]] = {}
        for pattern, parts in split.items():
            if len(parts) > 1:
                literal = min(parts, key=lambda part: (not part, sharers[part], -len(part)))
                self._by_literal.setdefault(literal, []).append(pattern)
        self._lengths = {len(literal) for literal in self._by_literal}

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def matches(self, name: str) -> bool:
        """Whether any of the patterns matches the whole of `name`."""
        return name in self.patterns or next(self.matching(name), None) is not None

    def matching(self, name: str) -> Iterator[str]:
        """Yield each pattern with a wildcard that matches the whole of `name`, once or more."""
        for length in self._lengths:
            for start in range(len(name) - length + 1 if length else 1):
                for pattern in self._by_literal.get(name[start : start + length], ()):
                    if fnmatch.fnmatchcase(name, pattern):
                        yield pattern

"""One difference between two models: its words, and its kind for a summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxforge.model.descriptions import LONGEST_LIST, LONGEST_STRING, quote
from onnxforge.wording import as_text

_CONTEXT = 20
"""How much of a long string is shown before the place where it differs."""


@dataclass(frozen=True)
class Difference:
    """One line of `diff`."""

    text: str
    kind: str
    """Such as "nodes removed" or "weights changed"."""
    item: str
    """What it concerns. Several differences of one item count once in a summary."""
    operator: str = ""
    """The operator, if it concerns a node."""


@dataclass(frozen=True)
class ComparedPart:
    """The part of a model that is being compared."""

    prefix: str = ""
    """What each line about it starts with, such as "node n: attribute axis: "."""
    noun: str = "model field"
    operator: str = ""

    def inner(self, noun: str, name: str, operator: str = "") -> ComparedPart:
        """Return a part of this one."""
        return ComparedPart(f"{self.prefix}{noun} {name}: ", noun, operator or self.operator)

    def within(self, words: str) -> ComparedPart:
        """Return the same part, with further words before each line."""
        return ComparedPart(self.prefix + words, self.noun, self.operator)

    def changed(self, text: str, noun: str | None = None) -> Difference:
        """Return a change to this part, or to one of its `noun`s."""
        is_whole = noun is None and self.noun != "model field"
        item = self.prefix if is_whole else self.prefix + text
        kind = f"{_plural(noun or self.noun)} changed"
        return Difference(self.prefix + text, kind, item, "" if noun else self.operator)

    def has(self, verb: str, detail: str = "") -> Difference:
        """Say that this part was "added" or "removed"."""
        text = f"{self.prefix.removesuffix(': ')} {verb}" + (f": {detail}" if detail else "")
        return Difference(text, f"{_plural(self.noun)} {verb}", text, self.operator)


def _plural(noun: str) -> str:
    return f"{noun} entries" if noun in ("metadata", "value_info") else f"{noun}s"


def count_by_kind(found: Iterable[Difference]) -> dict[str, Counter[str]]:
    """Count the items of each kind of difference, by their operators ("" for none)."""
    counts: dict[str, Counter[str]] = {}
    for kind, _, operator in dict.fromkeys((one.kind, one.item, one.operator) for one in found):
        counts.setdefault(kind, Counter())[operator] += 1
    return counts


def contrast(old: Any, new: Any) -> str:
    """Return "'a', now 'b'". Of long strings and lists it shows the place where they differ."""
    if isinstance(old, str | bytes):
        return _contrast_strings(as_text(old), as_text(new))
    if not isinstance(old, Sequence):
        return f"{quote(old)}, now {quote(new)}"
    texts = [as_text(item) for item in (*old, *new) if isinstance(item, str | bytes)]
    is_long = max(map(len, texts), default=0) > LONGEST_STRING
    if max(len(old), len(new)) <= LONGEST_LIST and not is_long:
        return f"{quote(old)}, now {quote(new)}"
    shared = min(len(old), len(new))
    places = [place for place in range(shared) if repr(old[place]) != repr(new[place])]
    count = f"{len(old):,} items, now {len(new):,}"
    if not places:
        return f"{count}, and the first {shared:,} are the same"
    if len(old) == len(new):
        count = f"{len(places):,} of {shared:,} items differ{'s' if len(places) == 1 else ''}"
    return f"{count}, first item {places[0]}: {contrast(old[places[0]], new[places[0]])}"


def _contrast_strings(old: str, new: str) -> str:
    pairs = enumerate(zip(old, new, strict=False))
    same = next((place for place, (was, now) in pairs if was != now), min(len(old), len(new)))
    if same < LONGEST_STRING - _CONTEXT or max(len(old), len(new)) <= LONGEST_STRING:
        return f"{quote(old)}, now {quote(new)}"
    start = same - _CONTEXT
    return f"...{quote(old[start:])}, now ...{quote(new[start:])} (from character {same:,})"

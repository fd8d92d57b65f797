"""Findings that the user accepts: all of a rule, or those of a rule at one node."""

from __future__ import annotations

from collections.abc import Iterable

from onnxforge.errors import ForgeError
from onnxforge.model.index import Expectation
from onnxforge.validation.rule_registry import rule_named


def check_waivers(items: Iterable[Expectation | str]) -> frozenset[str]:
    """Return `RULE[@NODE]` items in their plain spelling, and refuse a rule that does not exist."""
    waivers = set()
    for item in [items] if isinstance(items, str | Expectation) else items:
        try:
            waiver = Expectation.parse(item)
        except ForgeError:
            raise ForgeError(f"{item!r} cannot be ignored: write RULE or RULE@NODE.") from None
        rule_named(waiver.rule)
        waivers.add(str(waiver))
    return frozenset(waivers)

"""Exact matching of a model's errors against those that it is meant to have."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnxforge.errors import ForgeError
from onnxforge.model.index import Expectation
from onnxforge.validation.findings import Finding
from onnxforge.validation.rule_registry import rule_named


@dataclass(frozen=True)
class Mismatch:
    """The expected errors that were not found, and the errors that were not expected."""

    missing: tuple[Expectation, ...] = ()
    unexpected: tuple[Finding, ...] = ()

    @property
    def exact(self) -> bool:
        """Whether the errors are exactly those expected."""
        return not self.missing and not self.unexpected

    def describe(self) -> list[str]:
        """Say in words what does not match, one line for each."""
        return [
            *(f"expected {expectation}, which was not found" for expectation in self.missing),
            *(f"unexpected {finding.expectation}" for finding in self.unexpected),
        ]


def check_expectations(items: Iterable[Expectation | str]) -> tuple[Expectation, ...]:
    """Parse `RULE[@NODE]` items, and refuse any rule that is not a static error."""
    expectations = tuple(map(Expectation.parse, [items] if isinstance(items, str) else items))
    for expectation in expectations:
        rule = rule_named(expectation.rule)
        if not rule.static_error:
            raise ForgeError(
                f"'{rule.name}' cannot be expected: only the errors that make a model invalid "
                "can. Ignore the rule to leave it out."
            )
    return expectations


def match_expectations(
    errors: Iterable[Finding], expected: Iterable[Expectation | str]
) -> Mismatch:
    """Pair each expectation with one error.

    `RULE` takes an error anywhere. `RULE@NAME` takes one at that node, or at that tensor when the
    error has no node.
    """
    unmatched = list(errors)
    missing = []
    # Those with a place choose first, so that a bare rule cannot take the error that they need.
    for expectation in sorted(map(Expectation.parse, expected), key=lambda e: e.node is None):
        index = next((i for i, error in enumerate(unmatched) if _meets(error, expectation)), None)
        if index is None:
            missing.append(expectation)
        else:
            del unmatched[index]
    return Mismatch(tuple(missing), tuple(unmatched))


def _meets(error: Finding, expectation: Expectation) -> bool:
    place = error.tensor if error.node is None else error.node
    return error.rule == expectation.rule and expectation.node in (None, place)

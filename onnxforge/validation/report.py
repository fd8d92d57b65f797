"""The result of validating one model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxforge.model.index import Expectation
from onnxforge.validation.expectations import Mismatch, match_expectations
from onnxforge.validation.findings import Finding
from onnxforge.validation.rule_registry import RULES
from onnxforge.validation.rules.reading import UNREADABLE_FILE


@dataclass(frozen=True)
class Report:
    """What was found in one model, and the verdicts that follow from it."""

    path: str | None
    findings: tuple[Finding, ...]
    """Errors, then warnings, then notes."""
    runs: bool | None = None
    """Whether onnxruntime loaded and ran the model; None if that was not tried."""
    expected: tuple[Expectation, ...] = ()
    strict: bool = False
    ran_at: tuple[Mapping[str, int], ...] = field(default=(), hash=False)
    """The sizes of the open axes in each run that succeeded. An unnamed axis is `input[axis]`."""

    @property
    def errors(self) -> tuple[Finding, ...]:
        """The errors of the static checks."""
        errors = (finding for finding in self.findings if finding.severity == "error")
        return tuple(finding for finding in errors if RULES[finding.rule].static_error)

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """What is allowed, but seldom meant."""
        return tuple(finding for finding in self.findings if finding.severity == "warning")

    @property
    def notes(self) -> tuple[Finding, ...]:
        """What could not be checked."""
        return tuple(finding for finding in self.findings if finding.severity == "note")

    @property
    def checked(self) -> bool:
        """Whether the file could be validated at all."""
        return all(finding.rule != UNREADABLE_FILE.name for finding in self.findings)

    @property
    def valid(self) -> bool:
        """Whether the static checks found no error."""
        return self.checked and not self.errors

    @property
    def mismatch(self) -> Mismatch:
        """How the errors differ from those expected."""
        return match_expectations(self.errors, self.expected)

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The findings that keep the model from passing."""
        unexpected = set(map(id, self.mismatch.unexpected))

        def fails(finding: Finding) -> bool:
            rule = RULES[finding.rule]
            if finding.severity != "error":
                return self.strict and finding.severity == "warning"
            if rule.static_error:
                return id(finding) in unexpected
            # A model that is broken on purpose need not run.
            return rule.stage != "run" or not self.expected

        return tuple(filter(fails, self.findings))

    @property
    def passed(self) -> bool:
        """The overall verdict, with expectations, strictness and the run counted."""
        return not self.failures and not self.mismatch.missing

    def to_json(self) -> dict[str, object]:
        """Return the report as an entry of the JSON format."""
        return {
            "path": self.path,
            "valid": self.valid,
            "runs": self.runs,
            "ran_at": [dict(sizes) for sizes in self.ran_at],
            "passed": self.passed,
            "findings": [finding.to_json() for finding in self.findings],
            "expected": [expectation.to_json() for expectation in self.expected],
            "missing": [expectation.to_json() for expectation in self.mismatch.missing],
        }

"""The formats of validation's report. Names from a model stay plain text in each of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from onnxforge.cli import ci_reports, console
from onnxforge.cli.ci_reports import Annotation, AnnotationLevel, CaseResult
from onnxforge.cli.console import printable, style
from onnxforge.wording import count_of

if TYPE_CHECKING:
    from onnxforge.validation import Finding, Report

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_GITHUB_LEVELS: dict[str, AnnotationLevel] = {
    "error": "error",
    "warning": "warning",
    "note": "notice",
}
_SHOWN_PER_WARNING = 10


def as_text(reports: Sequence[Report], *, only_failures: bool = False) -> str:
    """Return the report for people: a verdict for each model, with its findings beneath it."""
    lines: list[str] = []
    for report in reports:
        if only_failures and report.passed:
            continue
        findings = report.failures if only_failures else _worth_showing(report)
        ran_at = [] if only_failures else _size_lines(report)
        details = [*ran_at, *finding_lines(findings), *_missing_lines(report)]
        verdict = style(_verdict(report), "green" if report.passed else "red")
        lines += [f"{style(printable(report.path or ''), 'bold')}: {verdict}", *details]
        if details and len(reports) > 1:
            lines.append("")
    if len(reports) > 1 and not only_failures:
        lines.append(summary(reports))
    return "\n".join(lines).rstrip("\n")


def summary(reports: Sequence[Report]) -> str:
    """Count the models that passed and failed."""
    passed = sum(report.passed for report in reports)
    return f"{count_of(len(reports), 'model')}: {passed:,} passed, {len(reports) - passed:,} failed"


def _worth_showing(report: Report) -> list[Finding]:
    """Leave out the errors that were expected: the verdict names them."""
    failures = set(report.failures)
    return [f for f in report.findings if f.severity != "error" or f in failures]


def _verdict(report: Report) -> str:
    if not report.checked:
        return "not validated"
    parts = ["valid" if report.valid else "invalid"]
    if report.expected and report.mismatch.exact:
        parts = [f"invalid as expected ({printable(', '.join(map(str, report.expected)))})"]
    elif report.expected:
        found = len(report.expected) - len(report.mismatch.missing)
        parts.append(f"with {found} of {count_of(len(report.expected), 'expected error')}")
        if others := len(report.mismatch.unexpected):
            parts[-1] += f" and {count_of(others, 'other')}"
    elif report.errors:
        parts.append(count_of(len(report.errors), "error"))
    if report.warnings:
        parts.append(count_of(len(report.warnings), "warning") + " (strict)" * report.strict)
    if report.runs is not None:
        parts.append(f"{'runs' if report.runs else 'does not run'} in onnxruntime")
    return ", ".join(parts)


def finding_lines(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield two lines for each finding, but only for the first few warnings of one rule."""
    seen: Counter[str] = Counter()
    for finding in findings:
        seen[finding.rule] += finding.severity != "error"
        if seen[finding.rule] <= _SHOWN_PER_WARNING:
            label = style(f"{finding.severity}[{finding.rule}]", _STYLES[finding.severity])
            yield f"{label}: {printable(finding.place)}" if finding.place else label
            yield f"  {printable(finding.message)}"
    for rule, count in seen.items():
        if count > _SHOWN_PER_WARNING:
            yield f"... and {count - _SHOWN_PER_WARNING:,} more of {rule}; --json lists them all"


def _size_lines(report: Report) -> list[str]:
    runs = (", ".join(f"{axis}={size}" for axis, size in sizes.items()) for sizes in report.ran_at)
    return [f"  ran at {printable(sizes)}" for sizes in runs]


def _missing(report: Report) -> list[str]:
    return [f"expected {item}, which was not found" for item in report.mismatch.missing]


def _missing_lines(report: Report) -> list[str]:
    return [f"{style('error', _STYLES['error'])}: {printable(line)}" for line in _missing(report)]


def as_json(reports: Sequence[Report]) -> str:
    """Return the report for programs."""
    return console.json_text({"models": [report.to_json() for report in reports]})


def as_github(reports: Sequence[Report]) -> str:
    """Return annotations on the models' files, for GitHub Actions."""
    return ci_reports.as_github([_as_case(report) for report in reports], summary(reports))


def as_junit(reports: Sequence[Report]) -> str:
    """Return JUnit XML with a test case for each model."""
    return ci_reports.as_junit([_as_case(report) for report in reports], "validate")


def _as_case(report: Report) -> CaseResult:
    failures = dict.fromkeys(report.failures)
    missing = _missing(report)
    annotations = [
        Annotation(
            "error" if finding in failures else _GITHUB_LEVELS[finding.severity],
            finding.rule,
            ": ".join(filter(None, [finding.place, finding.message])),
        )
        for finding in _worth_showing(report)
    ]
    return CaseResult(
        report.path or "",
        "passed" if report.passed else "failed" if report.checked else "error",
        _verdict(report),
        details=[*_plain_lines(failures), *missing],
        output=_plain_lines(finding for finding in report.findings if finding not in failures),
        annotations=annotations + [Annotation("error", "expected error", m) for m in missing],
    )


def _plain_lines(findings: Iterable[Finding]) -> list[str]:
    return [line for finding in findings for line in (finding.headline, f"  {finding.message}")]

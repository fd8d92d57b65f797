"""The formats of validation's report. Names from a model stay plain text in each of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from onnxforge.cli import console
from onnxforge.cli.console import printable, style

if TYPE_CHECKING:
    from onnxforge.validation import Finding, Report

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_SHOWN_PER_WARNING = 10


def as_text(reports: Sequence[Report], *, only_failures: bool = False) -> str:
    """Return the report for people: a verdict for each model, with its findings beneath it."""
    lines: list[str] = []
    for report in reports:
        if only_failures and report.passed:
            continue
        findings = report.failures if only_failures else _worth_showing(report)
        details = [*_finding_lines(findings), *_missing_lines(report)]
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
    return f"{_count(len(reports), 'model')}: {passed:,} passed, {len(reports) - passed:,} failed"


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
        parts.append(f"with {found} of {_count(len(report.expected), 'expected error')}")
        if others := len(report.mismatch.unexpected):
            parts[-1] += f" and {_count(others, 'other')}"
    elif report.errors:
        parts.append(_count(len(report.errors), "error"))
    if report.warnings:
        parts.append(_count(len(report.warnings), "warning") + " (strict)" * report.strict)
    if report.runs is not None:
        parts.append(f"{'runs' if report.runs else 'does not run'} in onnxruntime")
    return ", ".join(parts)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _finding_lines(findings: Sequence[Finding]) -> Iterator[str]:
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


def _missing(report: Report) -> list[str]:
    return [f"expected {item}, which was not found" for item in report.mismatch.missing]


def _missing_lines(report: Report) -> list[str]:
    return [f"{style('error', _STYLES['error'])}: {printable(line)}" for line in _missing(report)]


def as_json(reports: Sequence[Report]) -> str:
    """Return the report for programs."""
    return console.json_text({"models": [report.to_json() for report in reports]})


def as_github(reports: Sequence[Report]) -> str:
    """Return workflow commands, which GitHub Actions shows as annotations on the files."""
    lines = []
    for report in reports:
        failures = set(report.failures)
        for finding in _worth_showing(report):
            level = "error" if finding in failures else _GITHUB_LEVELS[finding.severity]
            message = ": ".join(filter(None, [finding.place, finding.message]))
            lines.append(_annotation(level, report, finding.rule, message))
        lines += [_annotation("error", report, "expected error", m) for m in _missing(report)]
    return "\n".join([*lines, summary(reports)])


def _annotation(level: str, report: Report, title: str, message: str) -> str:
    def escaped(text: str) -> str:
        return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))

    path = escaped(report.path or "").replace(":", "%3A").replace(",", "%2C")
    return f"::{level} file={path},title={title}::{escaped(message)}"


def as_junit(reports: Sequence[Report]) -> str:
    """Return JUnit XML with a test case for each model."""
    from xml.etree import ElementTree

    counts = {
        "tests": str(len(reports)),
        "failures": str(sum(report.checked and not report.passed for report in reports)),
        "errors": str(sum(not report.checked for report in reports)),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "onnxforge validate", **counts})
    for report in reports:
        name = _xml(report.path or "")
        case = ElementTree.SubElement(suite, "testcase", classname="onnxforge.validate", name=name)
        failures = dict.fromkeys(report.failures)
        if not report.passed:
            tag = "failure" if report.checked else "error"
            failure = ElementTree.SubElement(case, tag, message=_xml(_verdict(report)))
            failure.text = "\n".join([*map(_xml_lines, failures), *map(_xml, _missing(report))])
        if others := [finding for finding in report.findings if finding not in failures]:
            ElementTree.SubElement(case, "system-out").text = "\n".join(map(_xml_lines, others))
    ElementTree.indent(root)
    # The same text to a parser, and no command to a CI system that finds the report in its log.
    xml = ElementTree.tostring(root, "unicode").replace("::", ":&#58;").replace("##", "#&#35;")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}'


def _xml_lines(finding: Finding) -> str:
    return f"{_xml(finding.headline)}\n  {_xml(finding.message)}"


def _xml(text: str) -> str:
    """Spell out the characters that XML cannot hold, even as references."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")

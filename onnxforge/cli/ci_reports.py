"""JUnit XML and GitHub annotations, for any command whose result is a list of cases.

Whatever a case holds stays plain text in both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from onnxforge.cli.console import printable

AnnotationLevel = Literal["error", "warning", "notice"]
ReportedStatus = Literal["passed", "failed", "error", "skipped"]
"""With "error", the case could not be tried."""

_JUNIT_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class Annotation:
    """One message that GitHub shows on a case's file."""

    level: AnnotationLevel
    title: str
    message: str


@dataclass(frozen=True)
class CaseResult:
    """How one case came out."""

    path: str
    status: ReportedStatus
    message: str = ""
    """Why it did not pass, in one line."""
    details: Sequence[str] = ()
    """Lines that say more about that."""
    output: Sequence[str] = ()
    """Lines that are worth keeping, whatever the status."""
    annotations: Sequence[Annotation] = ()
    seconds: float | None = None
    group: str = ""
    """What tells apart results of the same case, such as the runtime."""


def as_github(cases: Sequence[CaseResult], summary: str) -> str:
    """Return workflow commands, which GitHub Actions shows as annotations, and then `summary`."""
    lines = [
        f"::{item.level} {_file_property(case)}title={_property(item.title)}"
        f"::{_escaped(item.message)}"
        for case in cases
        for item in case.annotations
    ]
    return "\n".join([*lines, summary])


def _file_property(case: CaseResult) -> str:
    return f"file={_property(case.path)}," if case.path else ""


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")


def as_junit(cases: Sequence[CaseResult], command: str) -> str:
    """Return JUnit XML with one test suite, which is named after `command`."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    statuses = Counter(case.status for case in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(statuses["failed"]),
        "errors": str(statuses["error"]),
    }
    if statuses["skipped"]:
        totals["skipped"] = str(statuses["skipped"])
    if times := [case.seconds for case in cases if case.seconds is not None]:
        totals["time"] = f"{sum(times):.3f}"
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", {"name": f"onnxforge {command}", **totals})
    for case in cases:
        classname = ".".join(filter(None, ["onnxforge", command, _xml(case.group)]))
        entry = SubElement(suite, "testcase", classname=classname, name=_xml(case.path))
        if case.seconds is not None:
            entry.set("time", f"{case.seconds:.3f}")
        if tag := _JUNIT_TAGS.get(case.status):
            cause = SubElement(entry, tag, message=_xml(case.message))
            cause.text = "\n".join(map(_xml, case.details))
        if case.output:
            SubElement(entry, "system-out").text = "\n".join(map(_xml, case.output))
    indent(root)
    # The same text to a parser, and no command to a CI system that finds the report in its log.
    xml = tostring(root, "unicode").replace("::", ":&#58;").replace("##", "#&#35;")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}'


def _xml(text: str) -> str:
    """Spell out the characters that XML cannot hold, even as references."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")

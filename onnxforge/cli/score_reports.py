"""The reports of `test` for CI: JUnit, GitHub annotations and Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxforge.cli import ci_reports
from onnxforge.cli.ci_reports import Annotation, CaseResult
from onnxforge.cli.console import printable, unstyled
from onnxforge.cli.repeat_command import RepeatCommand
from onnxforge.cli.score_groups import (
    describe_case,
    describe_counts,
    describe_operators,
    group_by_cause,
    title_of,
)
from onnxforge.suite.results import STATUSES, CaseScore, RuntimeScore, SuiteResult
from onnxforge.wording import count_of, first_few

# GitHub refuses a job's summary of more than 1 MiB.
_MOST_ROWS = 50
_LONGEST_CELL = 300


def summary(result: SuiteResult) -> str:
    """Return a line of totals for each runtime."""
    lines = (f"{title_of(runtime)}, {describe_counts(runtime)}" for runtime in result.runtimes)
    return "\n".join(map(printable, lines))


def gaps_in(result: SuiteResult) -> list[str]:
    """Return what keeps the run from being complete."""
    interruption = ["interrupted: the report has only the cases that were done"]
    return [*result.problems, *(interruption if result.interrupted else [])]


def as_junit(result: SuiteResult, repeat: RepeatCommand) -> str:
    """Return a test for each case in each runtime. One that is tolerated counts as skipped."""
    tests = [
        _junit_case(case, runtime, repeat) for runtime in result.runtimes for case in runtime.cases
    ]
    gaps = [CaseResult(gap.partition(": ")[0], "error", gap) for gap in gaps_in(result)]
    return ci_reports.as_junit([*tests, *gaps], "test")


def _junit_case(case: CaseScore, runtime: RuntimeScore, repeat: RepeatCommand) -> CaseResult:
    if case.status == "pass":
        return CaseResult(case.name, "passed", seconds=case.seconds, group=runtime.name)
    lines = describe_case(case).splitlines()
    return CaseResult(
        case.name,
        "failed" if case.failed else "skipped",
        ": ".join([case.status, *lines[:1]]),
        [*lines, repeat.of(case, runtime.name)],
        seconds=case.seconds,
        group=runtime.name,
    )


def as_github(result: SuiteResult, repeat: RepeatCommand) -> str:
    """Return an annotation for each cause, the worst first: GitHub shows only ten of a step's."""
    notes = [("", Annotation("error", "onnxforge test", gap)) for gap in gaps_in(result)]
    for runtime in result.runtimes:
        for group in group_by_cause(case for case in runtime.cases if case.failed):
            case = group.example
            lines = [f"{case.name}: {describe_case(case)}", repeat.of(case, runtime.name)]
            if others := [other.name for other in group.cases if other is not case]:
                lines.append(f"Likewise: {first_few(others, 20)}")
            title = f"{runtime.name}: {group.status} in {describe_operators(group.cases)}"
            notes.append((_file_of(case), Annotation("error", title, "\n".join(lines))))
        if better := [case.name for case in runtime.cases if case.improved]:
            title = f"{runtime.name}: better than the baseline"
            notes.append(("", Annotation("notice", title, first_few(better, 20))))
    cases = [CaseResult(path, "failed", annotations=[note]) for path, note in notes]
    return ci_reports.as_github(cases, unstyled(summary(result)))


def _file_of(case: CaseScore) -> str:
    """GitHub knows a file by its path in the repository, which is a step's working folder."""
    if case.model is None or not case.model.is_relative_to(Path.cwd()):
        return ""
    return case.model.relative_to(Path.cwd()).as_posix()


def as_markdown(result: SuiteResult, repeat: RepeatCommand) -> str:
    """Return a table of totals, and a table of causes for each runtime that fails."""
    present = {status for runtime in result.runtimes for status in runtime.counts}
    statuses = ["pass", *(status for status in STATUSES[:-1] if status in present)]
    totals = [
        [_cell(title_of(runtime)), *(f"{runtime.counts.get(status, 0):,}" for status in statuses)]
        for runtime in result.runtimes
    ]
    blocks = [
        f"## onnxforge test: {'passed' if result.passed else 'failed'}",
        *(f"Not tried: {_cell(gap)}" for gap in gaps_in(result)),
        _table(["Runtime", *statuses], totals),
    ]
    for runtime in result.runtimes:
        if details := list(_markdown_details(runtime, repeat)):
            blocks += [f"### {_cell(title_of(runtime))}", describe_counts(runtime), *details]
    return "\n\n".join(blocks)


def _markdown_details(runtime: RuntimeScore, repeat: RepeatCommand) -> Iterator[str]:
    if groups := group_by_cause(case for case in runtime.cases if case.failed):
        rows = [
            [
                group.status,
                f"{len(group.cases):,}",
                _cell(describe_operators(group.cases)),
                _cell(group.example.name),
                _cell(describe_case(group.example)),
            ]
            for group in groups[:_MOST_ROWS]
        ]
        yield _table(["Status", "Cases", "Operators", "Example", "Message"], rows)
        if rest := sum(len(group.cases) for group in groups[_MOST_ROWS:]):
            yield f"And {count_of(rest, 'more failure')}."
        yield f"To repeat one:\n\n    {repeat.of(groups[0].example, runtime.name)}"
    if better := [_cell(case.name) for case in runtime.cases if case.improved]:
        yield f"Better than the baseline: {first_few(better, _MOST_ROWS)}"


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def _cell(text: str) -> str:
    """Return text as a code span, in which no markup, link or mention takes effect."""
    text = unstyled(" ".join(text.split()))
    if len(text) > _LONGEST_CELL:
        text = f"{text[:_LONGEST_CELL]}..."
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    # A backslash before a bar would undo the bar's escape.
    text = re.sub(r"(\\*)\|", r"\1\1\\|", text)
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""

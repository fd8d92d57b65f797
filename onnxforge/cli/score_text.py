"""The report of `test` for a terminal. It fits one screen, unless every case is asked for."""

from __future__ import annotations

import itertools
import shutil
import sys
from collections.abc import Iterator, Sequence

from onnxforge.backends.verdict import FAILING
from onnxforge.cli.console import printable, style
from onnxforge.cli.repeat_command import RepeatCommand
from onnxforge.cli.score_groups import (
    CauseGroup,
    describe_case,
    describe_counts,
    describe_operators,
    group_by_cause,
    title_of,
)
from onnxforge.suite.results import STATUSES, CaseScore, RuntimeScore, SuiteResult
from onnxforge.wording import count_of, first_few

_GROUPS_ON_A_SCREEN = 8
_WIDTH_IN_A_LOG = 200
_FEW_CASES = 3
"""Up to this many cases are each shown with their whole message."""


def as_text(
    result: SuiteResult, repeat: RepeatCommand, *, verbose: bool, only_failures: bool = False
) -> str:
    """Return each runtime's failures, the worst first, and then each runtime's totals."""
    room = _GROUPS_ON_A_SCREEN // max(1, len(result.runtimes))
    lines: list[str] = []
    for runtime in result.runtimes:
        section = list(_section(runtime, repeat, room, verbose, only_failures))
        if section and len(result.runtimes) > 1:
            lines.append(style(printable(title_of(runtime)), "bold"))
        lines += [*section, ""] if section else []
    for runtime in result.runtimes:
        failed = any(case.failed for case in runtime.cases)
        if failed or not only_failures:
            colour = "red" if failed else "green" if result.passed else "yellow"
            title = style(printable(title_of(runtime)), "bold")
            lines.append(f"{title}, {style(describe_counts(runtime), colour)}")
    return "\n".join(lines)


def as_changes(result: SuiteResult) -> str:
    """Return what an update has changed in the baseline, and each runtime's totals."""
    lines = []
    for runtime in result.runtimes:
        changes = {
            "worse or new": [case.name for case in runtime.cases if case.worsened],
            "better": [case.name for case in runtime.cases if case.improved],
        }
        lines.append(f"{style(printable(title_of(runtime)), 'bold')}, {describe_counts(runtime)}")
        lines += [
            _fitted(f"    {kind}: {first_few(names, 5)}")
            for kind, names in changes.items()
            if names
        ]
    return "\n".join(lines)


def _section(
    runtime: RuntimeScore, repeat: RepeatCommand, room: int, verbose: bool, only_failures: bool
) -> Iterator[str]:
    failed = [case for case in runtime.cases if case.failed]
    others = [case for case in runtime.cases if not case.failed and case.status != "pass"]
    if only_failures:
        others = []
    if verbose or len(failed) + len(others) <= _FEW_CASES:
        yield from _each_case([*failed, *others])
    else:
        if len(failed) <= _FEW_CASES:
            yield from _each_case(failed)
        elif room < len(FAILING):
            yield from _by_status(failed)
        else:
            yield from _top(group_by_cause(failed), room)
        yield from _by_status([case for case in others if case.baseline is None])
    if (better := [case.name for case in runtime.cases if case.improved]) and not only_failures:
        names = printable(first_few(better, len(better) if verbose else 5))
        yield f"{style('better', 'bold green')}: {names}; --update-baseline records that"
    if failed:
        example = group_by_cause(failed)[0].example
        yield f"{style('To repeat one:', 'dim')} {repeat.of(example, runtime.name)}"


def _each_case(cases: Sequence[CaseScore]) -> Iterator[str]:
    for case in sorted(cases, key=lambda case: (not case.failed, STATUSES.index(case.status))):
        yield f"{_label(case.status, case.failed)}: {printable(case.name)}"
        yield from (f"    {printable(line)}" for line in describe_case(case).splitlines())


def _top(groups: Sequence[CauseGroup], room: int) -> Iterator[str]:
    """Show the largest groups. Each status gets its turn, so that none hides another."""
    by_status = [list(same) for _, same in itertools.groupby(groups, lambda group: group.status)]
    in_turn = [group for turn in itertools.zip_longest(*by_status) for group in turn if group]
    shown = {id(group) for group in in_turn[:room]}
    for group in groups:
        if id(group) in shown:
            yield _heading(group.status, group.cases)
            message = " ".join(describe_case(group.example).split())
            yield _fitted(f"    {group.example.name}: {message}")
    if rest := [case for group in in_turn[room:] for case in group.cases]:
        more = count_of(len(rest), "more failure")
        yield _fitted(f"and {more}, which -v lists: {describe_operators(rest)}")


def _by_status(cases: Sequence[CaseScore]) -> Iterator[str]:
    for status in STATUSES:
        if same := [case for case in cases if case.status == status]:
            yield _heading(status, same)


def _heading(status: str, cases: Sequence[CaseScore]) -> str:
    names = [case.name for case in cases]
    is_about_models = status in ("skipped", "accepted")
    subject = first_few(names, 2) if is_about_models else describe_operators(cases)
    text = _fitted(f"{count_of(len(cases), 'case')}, {subject}", indent=len(status) + 2)
    return f"{_label(status, cases[0].failed)}: {text}"


def _label(status: str, failed: bool) -> str:
    return style(status, "bold red" if failed else "yellow" if status in FAILING else "dim")


def _fitted(text: str, indent: int = 0) -> str:
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_IN_A_LOG
    width = max(columns, 40) - indent
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."

"""The baseline file: a line `RUNTIME CASE STATUS` for each case that is known not to pass."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxforge.errors import ForgeError
from onnxforge.suite.results import STATUSES, RuntimeScore
from onnxforge.system.atomic_files import folder_lock, write_file
from onnxforge.system.text_files import read_text
from onnxforge.wording import suggest

_BARE_WORD = r'[^\s"#]+'
_WORD = rf'({_BARE_WORD}|"(?:[^"\\]|\\.)*")'
_LINE = re.compile(rf"{_WORD}\s+{_WORD}\s+(\w+)\s*(#.*)?")


@dataclass(frozen=True)
class BaselineLine:
    """A known status, with the comments that its reader wrote."""

    status: str
    comment: str = ""
    comments_above: tuple[str, ...] = ()


@dataclass(frozen=True)
class Baseline:
    """The lines of a baseline, by runtime and case."""

    lines: Mapping[tuple[str, str], BaselineLine] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    """The comments before the first line."""
    footer: tuple[str, ...] = ()

    @property
    def runtimes(self) -> set[str]:
        """The runtimes that have a line."""
        return {runtime for runtime, _case in self.lines}

    def status_of(self, runtime: str, case: str) -> str:
        """Return the known status of a case. One without a line passes."""
        line = self.lines.get((runtime, case))
        return "pass" if line is None else line.status

    def updated(self, runtimes: Iterable[RuntimeScore]) -> Baseline:
        """Return this baseline with these results. The lines of what did not run stay."""
        lines = dict(self.lines)
        for runtime in runtimes:
            for case in runtime.cases:
                key = runtime.name, case.name
                if case.status == "pass":
                    lines.pop(key, None)
                elif key not in lines:
                    lines[key] = BaselineLine(case.status)
                elif case.status != "skipped":
                    lines[key] = replace(lines[key], status=case.status)
        return replace(self, lines=lines)

    def to_text(self) -> str:
        """Return the file's content. No column is aligned, so that one change is one line."""
        text = list(self.header)
        for (runtime, case), line in sorted(self.lines.items()):
            entry = f"{_as_word(runtime)} {_as_word(case)} {line.status}  {line.comment}"
            text += [*line.comments_above, entry.rstrip()]
        return "".join(f"{line}\n" for line in (*text, *self.footer))


def read_baseline(path: Path, *, may_be_missing: bool = False) -> Baseline:
    """Read a baseline, and refuse one with a line that is damaged or contradicts another."""
    if not os.path.lexists(path):
        if may_be_missing:
            return Baseline()
        raise ForgeError(f"{path}: there is no such baseline; --update-baseline writes it")
    lines: dict[tuple[str, str], BaselineLine] = {}
    header: tuple[str, ...] = ()
    comments: list[str] = []
    for number, text in enumerate(map(str.strip, read_text(path).split("\n")), start=1):
        if text.startswith("#"):
            comments.append(text)
        elif text:
            if not lines:
                header, comments = tuple(comments), []
            place = f"{path}: line {number}"
            key, line = _parse_line(text, place)
            if lines.get(key, line).status != line.status:
                raise ForgeError(
                    f"{place} says '{line.status}' of {key[1]}, and an earlier line "
                    f"'{lines[key].status}'; delete one of them"
                )
            lines.setdefault(key, replace(line, comments_above=tuple(comments)))
            comments = []
    return Baseline(lines, header, tuple(comments)) if lines else Baseline(header=tuple(comments))


def write_baseline(path: Path, runtimes: Iterable[RuntimeScore]) -> None:
    """Put these results into the file, safely beside a run that does so for another runtime."""
    with folder_lock(path.parent):
        baseline = read_baseline(path, may_be_missing=True).updated(runtimes)
        write_file(path, baseline.to_text().encode(), keep_unchanged=True)


def _parse_line(text: str, place: str) -> tuple[tuple[str, str], BaselineLine]:
    match = _LINE.fullmatch(text)
    if match is None:
        raise ForgeError(
            f"{place} must be RUNTIME CASE STATUS, as in 'tract ops/celu wrong', "
            f"and is {text[:80]!r}"
        )
    status = match[3].lower()
    if status not in STATUSES:
        raise ForgeError(f"{place}: there is no status '{match[3]}'.{suggest(status, STATUSES)}")
    try:
        runtime, case = (json.loads(word) if word[0] == '"' else word for word in match.group(1, 2))
    except ValueError as error:
        raise ForgeError(f"{place}: a name in quotes must be a JSON string") from error
    return (runtime, case), BaselineLine(status, match[4] or "")


def _as_word(name: str) -> str:
    if not name.isprintable():
        return json.dumps(name)
    return name if re.fullmatch(_BARE_WORD, name) else json.dumps(name, ensure_ascii=False)

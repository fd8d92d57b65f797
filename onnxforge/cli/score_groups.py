"""Groups the cases of `test` by cause and operator, for the reports that people read."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxforge.backends.messages import lasting_words
from onnxforge.suite.results import STATUSES, CaseScore, RuntimeScore
from onnxforge.wording import count_of, first_few

SEVERAL_OPERATORS = "(several operators)"

# The names in a user's model need not hold a digit, but come in quotes or brackets.
_ENCLOSED = re.compile(r"""'[^']*'|"[^"]*"|\[[^\[\]]*\]|\([^()]*\)""")
_CAUSE_LENGTH = 120


@dataclass(frozen=True)
class CauseGroup:
    """Cases with one status and, as far as their messages tell, one cause."""

    status: str
    cases: Sequence[CaseScore]

    @property
    def example(self) -> CaseScore:
        """The case that is the easiest to debug."""
        return min(self.cases, key=lambda case: (len(case.operators), len(case.name), case.name))


def operator_of(case: CaseScore) -> str:
    """Return the operator that a case is about. In a larger model none is blamed."""
    operators = [name for name in case.operators if name != "Constant"] or case.operators
    if not operators:
        return "(no operator)"
    return operators[0] if len(operators) == 1 else SEVERAL_OPERATORS


def describe_operators(cases: Iterable[CaseScore], most: int = 4) -> str:
    """Return the commonest operators, such as "Pad (3), Resize and 2 more"."""
    counts = Counter(map(operator_of, cases))
    if len(counts) == 1:
        return next(iter(counts))
    names = sorted(counts, key=lambda name: (name == SEVERAL_OPERATORS, -counts[name], name))
    return first_few([f"{name} ×{counts[name]}".removesuffix(" ×1") for name in names], most)


def group_by_cause(cases: Iterable[CaseScore]) -> list[CauseGroup]:
    """Return the groups, the worst status first, and within it the largest."""
    grouped: dict[tuple[str, str], list[CaseScore]] = defaultdict(list)
    for case in cases:
        grouped[case.status, _cause(case)].append(case)
    groups = [CauseGroup(status, members) for (status, _), members in grouped.items()]
    return sorted(groups, key=lambda group: (STATUSES.index(group.status), -len(group.cases)))


def _cause(case: CaseScore) -> str:
    operator = operator_of(case)
    if case.status in ("wrong", "crash", "timeout"):
        return operator  # These messages tell the symptom, and not the cause.
    message = _ENCLOSED.sub(" ", case.message.partition("\n")[0])
    return " ".join(lasting_words(message, [operator]))[:_CAUSE_LENGTH]


def title_of(runtime: RuntimeScore) -> str:
    """Return a runtime's name, with its version if it has one."""
    return f"{runtime.name} {runtime.version}".rstrip()


def describe_counts(runtime: RuntimeScore) -> str:
    """Return such as "12 cases: 9 pass, 1 crash, 2 wrong", and how that compares to a baseline."""
    counts = {"pass": 0} | runtime.counts
    text = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    if any(case.baseline for case in runtime.cases):
        worse = sum(case.worsened for case in runtime.cases)
        better = sum(case.improved for case in runtime.cases)
        text += f"; {worse:,} worse and {better:,} better than the baseline"
    return f"{count_of(len(runtime.cases), 'case')}: {text}"


def describe_case(case: CaseScore) -> str:
    """Return a case's message, after what the baseline says where that differs."""
    was = f"(was {case.baseline}) " if case.baseline not in (None, case.status) else ""
    return f"{was}{case.message}".rstrip()

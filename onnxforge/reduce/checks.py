"""Runs one candidate, and says whether it fails as the original did."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxforge.backends.deadline import Deadline
from onnxforge.backends.randomness import is_random
from onnxforge.backends.runner import Runner
from onnxforge.backends.tolerance import assumed_tolerance
from onnxforge.backends.verdict import Verdict, judge
from onnxforge.model import Model
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.failing_command import FailingCommand
from onnxforge.reduce.real_values import tolerance_of
from onnxforge.reduce.symptoms import MessageLikeness, WrongOutput, same_ending, wrong_outputs
from onnxforge.testdata.runtime_values import DataSet


@dataclass(frozen=True)
class Symptom:
    """How a candidate failed."""

    verdict: Verdict
    wrong: WrongOutput | None = None
    is_steady: bool = True
    """False for wrong values that rounding alone might explain."""


@dataclass
class FailureCheck:
    """A runtime, and what counts as a failure in it."""

    runner: Runner
    rtol: float | None = None
    atol: float | None = None
    match: re.Pattern[str] | None = None
    strict: bool = False
    """Whether "unsupported" is a failure."""
    deadline: Deadline = field(default_factory=Deadline)
    count: int = 0
    """How often the runtime has been run."""
    last: Verdict = field(default_factory=lambda: Verdict("skipped"))
    _likeness: MessageLikeness | None = None

    def failure(
        self, candidate: Candidate, source: Model | Path, like: Symptom | None = None
    ) -> Symptom | None:
        """Run `source`, which holds the candidate. With `like`, no other failure counts."""
        self._likeness = self._likeness or MessageLikeness(candidate.outline)
        is_command = isinstance(self.runner.backend, FailingCommand)
        compares = not is_command and (like is None or like.verdict.stage == "compare")
        data_set = candidate.data_set if compares else DataSet(candidate.inputs, {})
        random = bool(data_set.outputs) and is_random(candidate.model, candidate.inputs)
        # Measuring a tolerance takes a run of the reference, so it waits for a difference.
        rtol = assumed_tolerance(data_set.outputs.values()).rtol if self.rtol is None else self.rtol
        verdict = self.last = self.judge(source, data_set, rtol, self.atol or 0.0, random)
        found: Symptom | None = Symptom(verdict)
        if verdict.stage == "compare" and len(verdict.outputs) == len(data_set.outputs) > 0:
            found = self._wrong_values(candidate, verdict, random, like)
        if found is None or not found.verdict.fails(self.strict) or verdict.stage == "read":
            return None
        if self.match and not is_command and not self.match.search(found.verdict.message):
            return None
        if like is None or (found.wrong and like.wrong):
            return found
        before, after = like.verdict, found.verdict
        are_alike = same_ending if is_command else self._likeness.are_alike
        is_same = (before.status, before.stage) == (after.status, after.stage)
        return found if is_same and are_alike(before.message, after.message) else None

    def judge(
        self, source: Model | Path, data_set: DataSet, rtol: float, atol: float, random: bool
    ) -> Verdict:
        """Run the runtime once, and end it at the deadline."""

        def run() -> Verdict:
            self.count += 1
            return judge(
                self.runner, source, [data_set], rtol=rtol, atol=atol, random=random, keep=True
            )

        return self.deadline.verdict_in_time(self.runner, run)

    def tolerances(self, candidate: Candidate) -> tuple[float, float]:
        """Return the rtol and atol of a candidate: the user's, or else measured ones."""
        own = tolerance_of(candidate)
        return (
            own.rtol if self.rtol is None else self.rtol,
            own.atol if self.atol is None else self.atol,
        )

    def _wrong_values(
        self, candidate: Candidate, verdict: Verdict, random: bool, like: Symptom | None
    ) -> Symptom | None:
        expected = candidate.data_set.outputs

        def worst(rtol: float, atol: float) -> WrongOutput | None:
            wrong = wrong_outputs(expected, verdict.outputs, rtol, atol, random)
            alike = (one for one in wrong if not (like and like.wrong) or one.is_like(like.wrong))
            return max(alike, key=lambda one: one.size, default=None)

        if not worst(self.rtol or 0.0, self.atol or 0.0) or not (
            wrong := worst(*self.tolerances(candidate))
        ):
            self.last = Verdict("pass", "compare")
            return None
        is_steady = random or tolerance_of(candidate).steady
        if like and like.is_steady and not is_steady:
            return None
        self.last = wrong.verdict if verdict.status == "wrong" else replace(verdict, outputs=())
        return Symptom(self.last, wrong if verdict.status == "wrong" else None, is_steady)

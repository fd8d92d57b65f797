"""Holds the best candidate so far, and decides whether another takes its place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from onnxforge.backends.verdict import Verdict
from onnxforge.errors import ForgeError
from onnxforge.input_files import required_inputs
from onnxforge.model import Model
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.checks import FailureCheck, Symptom
from onnxforge.reduce.real_values import REFERENCE, ValueSource
from onnxforge.testdata.inputs import InputSpec, input_sets
from onnxforge.testdata.runtime_values import DataSet
from onnxforge.validation import validate

_Item = TypeVar("_Item")


class Reducer:
    """What a pass works with: it edits `best`, and offers the result to `accepts`."""

    def __init__(
        self, original: Candidate, symptom: Symptom, check: FailureCheck, values: ValueSource
    ) -> None:
        self.best = original
        self.symptom = symptom
        """How `best` fails."""
        self.goal = symptom
        """What a candidate's failure must be like."""
        self.check = check
        self.values = values
        self.attempts = 1
        """How often a candidate may be run before it counts as passing."""
        self.source_of: Callable[[Model], Model | Path] = lambda model: model
        """Gives a model the form in which the runtime gets it."""
        self.on_progress: Callable[[], None] = lambda: None
        """Called with each new `best`."""
        self.admits: Callable[[Model, DataSet, Verdict], bool] = lambda *_: True
        """A further condition on a candidate that fails alike."""
        self.broken_rules = broken_rules(original.model)
        self._seen = {original.fingerprint()}

    def accepts(self, candidate: Candidate | None) -> bool:
        """Make the candidate the best if it is new, as valid as the original, and fails alike."""
        if candidate is None or not self.is_new(candidate):
            return False
        source = self.source_of(candidate.model)
        for _ in range(self.attempts):
            if symptom := self.check.failure(candidate, source, self.goal):
                if not self.admits(candidate.model, candidate.data_set, symptom.verdict):
                    return False
                self.best, self.symptom = candidate, symptom
                self.goal = replace(self.goal, is_steady=symptom.is_steady)
                self.on_progress()
                return True
        return False

    def is_new(self, candidate: Candidate) -> bool:
        """Tell whether a candidate is sound and has not been run. From now on it counts as run."""
        if not self.is_sound(candidate) or (fingerprint := candidate.fingerprint()) in self._seen:
            return False
        self._seen.add(fingerprint)
        return True

    def still_fails(self) -> bool:
        """Run the best candidate again, in the form that `source_of` gives it."""
        source = self.source_of(self.best.model)
        return any(self.check.failure(self.best, source, self.goal) for _ in range(self.attempts))

    def is_sound(self, candidate: Candidate) -> bool:
        """Fill in what the candidate lacks, and tell whether it is worth a check."""
        self.check.deadline.check()
        if candidate.is_sound is None:
            candidate.is_sound = self._complete(candidate)
        return candidate.is_sound

    def _complete(self, candidate: Candidate) -> bool:
        if not self._fill_inputs(candidate):
            return False
        untyped = [
            info for info in candidate.model.proto.graph.output if not info.type.WhichOneof("value")
        ]
        if candidate.oracle != REFERENCE:
            fall_back = not candidate.oracle and self.best.oracle != REFERENCE
            self.values.evaluate(candidate, fall_back=fall_back and bool(self.best.oracle))
        if self.best.oracle and not candidate.oracle:
            return False
        if self.goal.verdict.stage == "compare" and not candidate.data_set.outputs:
            return False
        for info in untyped:
            info.type.CopyFrom(candidate.type_of(info.name))
        return broken_rules(candidate.model) <= self.broken_rules

    def _fill_inputs(self, candidate: Candidate) -> bool:
        given = candidate.inputs
        if not given.keys() >= set(required_inputs(candidate.model)):
            candidate.values, candidate.oracle = {}, ""
            names = {info.name for info in candidate.model.proto.graph.input}
            spec = InputSpec(values={name: given[name] for name in given if name in names})
            try:
                given = input_sets(candidate.model, spec)[0].values
            except ForgeError:
                # An original for which there were no inputs fails without them.
                return not self.best.inputs.keys() >= set(required_inputs(self.best.model))
        infos = candidate.model.proto.graph.input
        candidate.inputs = {info.name: given[info.name] for info in infos if info.name in given}
        return True

    def apply_most(
        self, items: Sequence[_Item], build: Callable[[list[_Item]], Candidate | None]
    ) -> None:
        """Apply as many edits as keep the failure: all, then by halves, quarters and so on.

        `build` makes a candidate with the edits that it is given, always from the same model.
        """
        applied: list[_Item] = []
        pending = [list(items)] if items else []
        while pending:
            chunk = pending.pop()
            if self.accepts(build(applied + chunk)):
                applied += chunk
            elif middle := len(chunk) // 2:
                pending += [chunk[middle:], chunk[:middle]]


def broken_rules(model: Model) -> set[str]:
    """Return the rules of `validate` that a model breaks."""
    return {finding.rule for finding in validate(model).errors}

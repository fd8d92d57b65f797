"""The model that the user brings: its data, and whether it fails at all."""

import os
from collections.abc import Iterator
from pathlib import Path

from onnxforge.backends.deadline import Deadline
from onnxforge.backends.randomness import is_random
from onnxforge.backends.smoke_run import why_too_costly
from onnxforge.errors import ForgeError, labelled
from onnxforge.input_files import InputSource, read_inputs
from onnxforge.model import Model, ModelSource, load_model
from onnxforge.model.index import Case
from onnxforge.model.outline import Outline
from onnxforge.model.text_formats import text_format_of
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.checks import FailureCheck, Symptom
from onnxforge.reduce.failing_command import FailingCommand
from onnxforge.reduce.real_values import REFERENCE, ValueSource, tolerance_of
from onnxforge.reduce.search import Reducer
from onnxforge.testdata.case_folders import read_case, read_data_set
from onnxforge.testdata.comparison import compare_outputs
from onnxforge.testdata.inputs import InputSpec, input_sets
from onnxforge.testdata.runtime_values import DataSet
from onnxforge.wording import count_of, first_few

_CONFIRMATIONS = 3
_FLAKY_ATTEMPTS = 4


class Original:
    """Reading one refuses a model or inputs that cannot be used."""

    def __init__(
        self,
        source: ModelSource,
        inputs: InputSource | None,
        seed: int,
        external_data_dir: str | os.PathLike[str] | None,
    ) -> None:
        stored: list[Path] = []
        self._case = Case("")
        if isinstance(source, str | os.PathLike) and (folder := Path(source)).is_dir():
            case = self._case = read_case(folder)
            source, stored = folder / case.model, [folder / name for name in case.data]
        self.model = load_model(source, external_data_dir)
        if excess := why_too_costly(self.model):
            raise ForgeError(f"{self.model.label}: {excess}")
        self.node_count = sum(1 for _ in Outline.of(self.model.proto).nodes())
        self.warnings: list[str] = []
        self._no_inputs: ForgeError | None = None
        self._tried: Candidate | None = None
        if inputs is not None:
            self._data_sets = [DataSet(read_inputs(inputs, self.model), {})]
        else:
            self._data_sets = [read_data_set(self.model, folder) for folder in stored]
        self._data_sets = self._data_sets or list(self._seeded(seed))

    def _seeded(self, seed: int) -> Iterator[DataSet]:
        try:
            with labelled(self.model.label):
                drawn = input_sets(self.model, InputSpec(seed))
        except ForgeError as error:  # It may fail before any input is needed.
            self._no_inputs = error
            yield DataSet({}, {})
        else:
            yield from (DataSet(inputs.values, {}) for inputs in drawn)

    @property
    def _source(self) -> Model | Path:
        """The runtime gets the user's own file where it can."""
        path = self.model.path
        if path is None or self.model.external_data_dir or text_format_of(path):
            return self.model
        return path if path.suffix and path.is_file() else self.model

    def confirm(
        self, check: FailureCheck, values: ValueSource, deadline: Deadline
    ) -> Reducer | None:
        """Run the model a few times, and return a reducer for the first data set that fails."""
        candidates: list[Candidate] = []
        for attempt in range(_CONFIRMATIONS):
            for number, data_set in enumerate(self._data_sets):
                if number == len(candidates):
                    candidates.append(self._evaluated(data_set, values))
                self._tried = candidates[number]
                if symptom := check.failure(self._tried, self._source):
                    self._refuse_without_inputs(check, symptom)
                    reducer = Reducer(self._tried, symptom, check, values)
                    self._repeat(reducer, attempt, deadline)
                    self._warn(reducer)
                    return reducer
                if check.last.stage == "read":
                    raise ForgeError(f"{self.model.label}: {check.last.message}")
            if deadline.has_passed:
                break
        return None

    def _evaluated(self, data_set: DataSet, values: ValueSource) -> Candidate:
        """A case's stored outputs give way to the reference, but not to onnxruntime."""
        stored = data_set.outputs
        candidate = Candidate(self.model, dict(data_set.inputs), stored)
        values.evaluate(candidate, fall_back=True)
        if not (stored and candidate.oracle) or is_random(self.model, data_set.inputs):
            return candidate
        own = tolerance_of(candidate)
        rtol, atol = max(own.rtol, self._case.rtol), max(own.atol, self._case.atol)
        if comparison := compare_outputs(
            stored, {name: candidate.values[name] for name in stored}, rtol=rtol, atol=atol
        ):
            return candidate
        if candidate.oracle != REFERENCE:
            return Candidate(self.model, candidate.inputs, stored)
        self.warnings.append(f"the reference differs from a stored output: {comparison.message}")
        return candidate

    def _refuse_without_inputs(self, check: FailureCheck, symptom: Symptom) -> None:
        backend = check.runner.backend
        needs_inputs = not isinstance(backend, FailingCommand) or "{inputs}" in backend.command
        if self._no_inputs and needs_inputs and symptom.verdict.stage == "run":
            raise ForgeError(f"{self._no_inputs}; give --inputs")

    def _repeat(self, reducer: Reducer, passes: int, deadline: Deadline) -> None:
        runs, failures = passes + 1, 1
        # Each repeat of a timeout takes the whole limit.
        most = 2 if reducer.symptom.verdict.status == "timeout" else _CONFIRMATIONS
        while runs < most and not deadline.has_passed:
            runs += 1
            failures += bool(reducer.check.failure(reducer.best, self._source, reducer.goal))
        if failures < runs:
            reducer.attempts = _FLAKY_ATTEMPTS
            self.warnings.append(
                f"the failure is flaky: it came in {failures} of {count_of(runs, 'run')}, "
                f"so each candidate got up to {_FLAKY_ATTEMPTS}"
            )

    def _warn(self, reducer: Reducer) -> None:
        best = reducer.best
        if reducer.broken_rules:
            rules = first_few(sorted(reducer.broken_rules))
            self.warnings.append(f"the original is invalid ({rules}), so the result may be too")
        elif best.oracle != REFERENCE:
            origin = "come from onnxruntime, unoptimised" if best.oracle else "are partly seeded"
            refusal = reducer.values.refusal
            self.warnings.append(f"the reference cannot run it ({refusal}), so values {origin}")

    def why_no_failure(self, check: FailureCheck, values: ValueSource) -> str:
        """Say what happened instead of the failure."""
        last, name = check.last, check.runner.backend.name
        if isinstance(check.runner.backend, FailingCommand):
            unmatched = ", or its output does not match --match" if check.match else ""
            return f"{name} exits with 0{unmatched}"
        if last.fails(check.strict):
            return f"{name} fails, but its message does not match --match: {last.message}"
        if last.status == "unsupported":
            return f"{name} does not support it, which is a failure with --strict: {last.message}"
        if self._tried and not self._tried.data_set.outputs:
            return f"{name} runs it, and the reference cannot check its outputs: {values.refusal}"
        oracle = self._tried.oracle if self._tried else ""
        against = {REFERENCE: "the reference's", "": "the stored ones"}.get(oracle)
        return f"the outputs of {name} match {against or 'those of onnxruntime, unoptimised'}"

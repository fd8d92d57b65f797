"""Shrinks a model that is in memory, in a runner that is open. Nothing is written."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from onnxforge.backends.deadline import Deadline, OutOfTimeError
from onnxforge.backends.randomness import is_random
from onnxforge.backends.runner import Runner
from onnxforge.backends.tolerance import assumed_tolerance, case_tolerance
from onnxforge.backends.verdict import Verdict
from onnxforge.model import Model
from onnxforge.model.index import Case
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.checks import FailureCheck
from onnxforge.reduce.passes import run_passes
from onnxforge.reduce.real_values import ValueSource, tolerance_of
from onnxforge.reduce.search import Reducer
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue


@dataclass(frozen=True)
class FailingCase:
    """A model with the data on which it fails."""

    model: Model
    data_set: DataSet
    """It has no outputs if nothing could compute them."""
    case: Case
    """Its tolerances, and whether it is random."""
    verdict: Verdict
    nodes: int
    checks: int

    @classmethod
    def of(cls, reducer: Reducer, *, final: bool = True) -> "FailingCase":
        """Return a reducer's best. Only a `final` one is worth a run to measure its tolerance."""
        best, check = reducer.best, reducer.check
        data_set = best.data_set
        tolerance = tolerance_of(best) if final else best.tolerance
        tolerance = tolerance or case_tolerance([assumed_tolerance(data_set.outputs.values())])
        case = Case(
            "",
            rtol=tolerance.rtol if check.rtol is None else check.rtol,
            atol=tolerance.atol if check.atol is None else check.atol,
            random=bool(data_set.outputs) and is_random(best.model, best.inputs),
        )
        verdict = reducer.symptom.verdict
        return cls(best.model, data_set, case, verdict, best.node_count, check.count)


def shrink(
    model: Model,
    inputs: Mapping[str, RuntimeValue],
    runner: Runner,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    strict: bool = False,
    max_time: float = math.inf,
    admits: Callable[[Model, DataSet, Verdict], bool] | None = None,
) -> FailingCase | None:
    """Return the smallest case that fails as `model` does, or None if that does not fail.

    The original is run once, whatever `max_time` is. With `strict`, "unsupported" is a failure.
    `admits` may turn down a smaller case that fails.
    """
    deadline = Deadline(max_time)
    with ExitStack() as cleanup:
        original = Candidate(model, dict(inputs))
        values = ValueSource(cleanup, runner.time_limit)
        values.evaluate(original, fall_back=True)
        check = FailureCheck(runner, rtol, atol, strict=strict)
        if (symptom := check.failure(original, model)) is None:
            return None
        check.deadline = values.deadline = deadline
        reducer = Reducer(original, symptom, check, values)
        reducer.admits = admits or reducer.admits
        with suppress(OutOfTimeError):
            run_passes(reducer)
        return FailingCase.of(reducer)

"""Finds out whether onnxruntime runs a model, without blaming the model for our choice of data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnxforge.backends.engine import OnnxRuntime, Outcome, Status
from onnxforge.model import Model
from onnxforge.testdata.inputs import InputSet, InputSpec, NoInputsError, input_attempts
from onnxforge.testdata.runtime_values import DataSet

_MAX_CRASHES = 2


@dataclass(frozen=True)
class Trial:
    """Whether a model loads and runs."""

    status: Status
    message: str
    node: str | None
    version: str
    data_sets: tuple[DataSet, ...] = ()
    """The runs' inputs and outputs, if they were asked for."""


def try_model(
    model: Model,
    runtime: OnnxRuntime,
    spec: InputSpec | None = None,
    *,
    from_file: bool = True,
    fetch: bool = False,
) -> Trial:
    """Load the model, and run it with each setting of its conditions.

    A model that was read from a file is tried as that file; pass `from_file=False` after editing.
    """
    data_sets = []
    with runtime.loaded(model, from_file=from_file) as outcome:
        try:
            runs = input_attempts(model, spec)
            for attempts in runs if outcome.status is Status.OK else ():
                inputs, outcome = _first_success(model, runtime, attempts, fetch)
                if outcome.status is not Status.OK:
                    break
                data_sets += [DataSet(inputs.values, outputs) for outputs in outcome.outputs]
        except NoInputsError as error:
            if outcome.status is Status.OK:
                outcome = Outcome(Status.NO_INPUTS, f"it loads, but was not run: {error}")
    kept = tuple(data_sets) if outcome.status is Status.OK else ()
    return Trial(outcome.status, outcome.message, outcome.node, runtime.version, kept)


def _first_success(
    model: Model, runtime: OnnxRuntime, attempts: Iterator[InputSet], fetch: bool
) -> tuple[InputSet, Outcome]:
    """Return the first inputs that run, or else the failure of the best ones."""
    best = next(attempts)
    first = outcome = runtime.run_loaded(model, best.values, fetch=fetch)
    inputs, crashes = best, 0
    while outcome.status in (Status.RUN_FAILED, Status.CRASHED):
        crashes += outcome.status is Status.CRASHED
        if crashes >= _MAX_CRASHES or (other := next(attempts, None)) is None:
            break
        inputs = other
        if outcome.status is Status.CRASHED and not runtime.reload():
            break
        outcome = runtime.run_loaded(model, inputs.values, fetch=fetch)
    if outcome.status is Status.OK:
        return inputs, outcome
    used = f" (inputs: {best.describe()})" if best.values else ""
    return best, replace(first, message=first.message + used)

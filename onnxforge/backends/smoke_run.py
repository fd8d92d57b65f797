"""Finds out whether a runtime runs a model, without blaming the model for our choice of data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxforge.backends.protocol import RunResult
from onnxforge.backends.runner import Runner
from onnxforge.inference.propagate import TOO_MANY_AXES, Propagator
from onnxforge.model import Model
from onnxforge.model.outline import Outline
from onnxforge.model.walk import scopes
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.testdata.inputs import InputSet, InputSpec, NoInputsError, input_attempts
from onnxforge.testdata.runtime_values import DataSet

_MAX_CRASHES = 2


@dataclass(frozen=True)
class Trial:
    """Whether a model loads and runs."""

    status: str
    """A `RunStatus`, with "load-failed" and "run-failed" in place of "error"; or "no-inputs"."""
    message: str = ""
    node: str | None = None
    """The node that the runtime blames, if it names one."""
    data_sets: tuple[DataSet, ...] = ()
    """The runs' inputs and outputs, if they were asked for."""
    refusal: str = ""
    """The runtime's own words, if it failed while loading the model."""


def try_model(
    model: Model,
    runner: Runner,
    spec: InputSpec | None = None,
    *,
    from_file: bool = True,
    fetch: bool = False,
) -> Trial:
    """Load the model, and run it with each setting of its conditions.

    A model that was read from a file is tried as that file; pass `from_file=False` after editing.
    """
    if excess := why_too_costly(model):
        return Trial("no-inputs", f"it was not run: {excess}")
    names = [info.name for info in model.proto.graph.output]
    data_sets = []
    with runner.loaded(model, from_file=from_file) as loading:
        try:
            runs = input_attempts(model, spec)
            for attempts in runs if loading.ok else ():
                inputs, result = _first_success(runner, attempts, fetch)
                if not result.ok:
                    used = f" (inputs: {inputs.describe()})" if inputs.values else ""
                    return _failed(model, result, runner.describe(result) + used)
                if fetch:
                    outputs = dict(zip(names, result.outputs, strict=len(set(names)) == len(names)))
                    data_sets.append(DataSet(inputs.values, outputs))
        except NoInputsError as error:
            if loading.ok:
                return Trial("no-inputs", f"it loads, but was not run: {error}")
    if not loading.ok:
        return _failed(model, loading, runner.describe(loading))
    return Trial("ok", data_sets=tuple(data_sets))


@paused_gc()
def why_too_costly(model: Model) -> str | None:
    """Say why a runtime would never finish even loading this model: its calls or ranks explode."""
    outline = Outline.of(model.proto)
    if outline.excess_of_calls:
        return outline.excess_of_calls
    propagator = Propagator(outline, model)
    propagator.run({})
    return TOO_MANY_AXES if propagator.lost_a_rank else None


def replay(model: Model, runner: Runner, data_sets: Sequence[DataSet]) -> Trial:
    """Load an unedited model, and run it on inputs that are known to suit it."""
    with runner.loaded(model, from_file=True) as result:
        for data_set in data_sets:
            result = runner.run(data_set.inputs, fetch=False) if result.ok else result
    return Trial("ok") if result.ok else _failed(model, result, runner.describe(result))


def _first_success(
    runner: Runner, attempts: Iterator[InputSet], fetch: bool
) -> tuple[InputSet, RunResult]:
    """Return the first inputs that run, or else the best ones and their failure."""
    inputs = best = next(attempts)
    first = result = runner.run(best.values, fetch=fetch)
    crashes = 0
    while result.stage == "run" and result.status in ("error", "crash"):
        crashes += result.status == "crash"
        if crashes >= _MAX_CRASHES or (other := next(attempts, None)) is None:
            break
        inputs, result = other, runner.run(other.values, fetch=fetch)
    return (inputs, result) if result.ok else (best, first)


def _failed(model: Model, result: RunResult, message: str) -> Trial:
    names = {node.name for scope in scopes(model.proto) for node in scope.body.node}
    node = next((name for name in reversed(result.nodes) if name in names), None)
    failed = "run-failed" if result.stage == "run" else "load-failed"
    status = failed if result.status == "error" else result.status
    return Trial(status, message, node, refusal=result.cause if result.stage == "load" else "")

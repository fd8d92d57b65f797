"""The verdict on one model and its data in one runtime."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onnxforge.backends.protocol import Backend, NarrowsDtypes, RunResult
from onnxforge.backends.runner import Runner
from onnxforge.errors import ForgeError
from onnxforge.model import Model, load_model
from onnxforge.model.text_formats import text_format_of
from onnxforge.tensors.dtypes import is_foreign_to_numpy
from onnxforge.testdata.comparison import Comparison, compare_outputs, compare_value
from onnxforge.testdata.inputs import input_sets
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue

CaseStatus = Literal[
    "pass", "unsupported", "accepted", "skipped", "wrong", "error", "crash", "timeout"
]
CaseStage = Literal["read", "load", "run", "compare"]

FAILING: frozenset[CaseStatus] = frozenset({"wrong", "error", "crash", "timeout"})
FAILING_IF_STRICT: frozenset[CaseStatus] = FAILING | {"unsupported", "accepted"}

_MAX_MESSAGE_LENGTH = 1000


@dataclass(frozen=True)
class Verdict:
    """What became of a case."""

    status: CaseStatus
    stage: CaseStage | None = None
    """How far the case came; None if it was skipped."""
    message: str = ""
    """One line, without the runtime's name. It may hold any character that the runtime wrote."""
    max_error: float | None = None
    """The largest absolute error. It is always finite."""
    data_set: int | None = None
    """The position of the data set that failed."""
    comparison: Comparison | None = None
    """For "wrong": which output differs, and in what."""
    nodes: tuple[str, ...] = ()
    """What may be the names of the nodes that the runtime blames."""
    outputs: Sequence[RuntimeValue] = field(default=(), repr=False, compare=False)
    """The outputs that differ, if `judge` was asked to keep them."""

    def fails(self, strict: bool = False) -> bool:
        """Tell whether this counts against the runtime."""
        return self.status in (FAILING_IF_STRICT if strict else FAILING)


def judge(
    runner: Runner,
    model: Model | str | os.PathLike[str],
    data_sets: Sequence[DataSet],
    *,
    invalid: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    random: bool = False,
    keep: bool = False,
) -> Verdict:
    """Run a model on each data set until one fails. A file is given to the runtime unread.

    An `invalid` model passes if it is refused, and needs no data. A data set without outputs only
    has to run. With `keep`, a verdict of outputs that differ holds them.
    """
    if not data_sets and not invalid:
        return Verdict("skipped", message="it has no test data")
    with _loaded(runner, model, at_once=invalid) as loading:
        if invalid:
            return _judge_invalid(runner, model, data_sets, loading)
        if not loading.ok:
            return _failed(loading)
        rules: dict[str, Any] = {"rtol": rtol, "atol": atol, "random": random}
        errors = []
        for number, data_set in enumerate(data_sets):
            lead = f"data set {number}: " if len(data_sets) > 1 else ""
            last = number == len(data_sets) - 1
            result = runner.run(data_set.inputs, fetch=bool(data_set.outputs), last=last)
            if not result.ok:
                return _failed(result, number, lead) if result.stage == "run" else _failed(result)
            outputs = _expected_ones(result.outputs, data_set, model)
            comparison = compare_outputs(data_set.outputs, outputs, **rules)
            if not comparison.matches:
                message = _one_line(lead + comparison.message)
                kept = outputs if keep else ()
                if gap := _dtype_gap(runner.backend, data_set, outputs, rules):
                    message = f"{gap}: {message}"
                    return Verdict("unsupported", "compare", message, None, number, outputs=kept)
                return Verdict(
                    "wrong", "compare", message, comparison.max_error, number, comparison, (), kept
                )
            if comparison.max_error is not None:
                errors.append(comparison.max_error)
    return Verdict("pass", "compare", max_error=max(errors, default=None))


@contextmanager
def _loaded(
    runner: Runner, model: Model | str | os.PathLike[str], *, at_once: bool
) -> Iterator[RunResult]:
    if isinstance(model, Model) or text_format_of(Path(model)) is not None:
        with runner.loaded(_as_model(model)) as loading:
            yield loading
    elif at_once:
        yield runner.load(model)
    else:
        runner.load_with_next_run(model)
        yield RunResult("ok", "load")
    runner.unload()


def _as_model(model: Model | str | os.PathLike[str]) -> Model:
    return model if isinstance(model, Model) else load_model(model)


def _expected_ones(
    outputs: Sequence[RuntimeValue], data_set: DataSet, model: Model | str | os.PathLike[str]
) -> Sequence[RuntimeValue]:
    """A data set may lack some outputs, and has one value for an output that is listed twice."""
    if len(outputs) <= len(data_set.outputs):
        return outputs
    names = [info.name for info in _as_model(model).proto.graph.output]
    if len(names) != len(outputs) or not data_set.outputs.keys() <= set(names):
        return outputs
    return [outputs[names.index(name)] for name in data_set.outputs]


def _failed(result: RunResult, data_set: int | None = None, lead: str = "") -> Verdict:
    assert result.status != "ok"
    activity = "loading" if result.stage == "load" else "running"
    words = {
        "crash": f"it crashed while {activity} ({result.cause})",
        "timeout": f"it was still {activity} after {result.cause}",
    }.get(result.status, result.cause)
    status = "unsupported" if result.status == "too-new" else result.status
    message = _one_line(lead + words)
    return Verdict(status, result.stage, message, data_set=data_set, nodes=result.nodes)


def _dtype_gap(
    backend: Backend, data_set: DataSet, outputs: Sequence[RuntimeValue], rules: dict[str, Any]
) -> str | None:
    """Say why outputs that differ do so only because the runtime cannot carry a dtype."""
    if len(outputs) != len(data_set.outputs):
        return None
    if isinstance(backend, NarrowsDtypes) and (gap := backend.lacks_precision(data_set, outputs)):
        return gap
    for expected, actual in zip(data_set.outputs.values(), outputs, strict=True):
        kind = compare_value(expected, actual, **rules).kind
        is_foreign = isinstance(expected, np.ndarray) and is_foreign_to_numpy(expected.dtype)
        if kind is not None and not (kind == "dtype" and is_foreign):
            return None
    return "it cannot carry the dtype"


def _judge_invalid(
    runner: Runner,
    model: Model | str | os.PathLike[str],
    data_sets: Sequence[DataSet],
    result: RunResult,
) -> Verdict:
    if result.stage == "read":
        return Verdict("skipped", message=_one_line(f"it cannot be written: {result.cause}"))
    if result.ok:
        try:
            runs = [data_set.inputs for data_set in data_sets] or [
                inputs.values for inputs in input_sets(_as_model(model))
            ]
        except ForgeError:
            if not getattr(runner.backend, "loads_when_run", False):
                return Verdict("accepted", "load", "it loaded an invalid model")
            runs = [{}]
        for inputs in runs:
            if not (result := runner.run(inputs, fetch=False)).ok:
                break
    if result.ok:
        return Verdict("accepted", "run", "it ran an invalid model")
    if result.status in ("crash", "timeout"):
        return _failed(result)
    return Verdict("pass", result.stage, _one_line(f"refused: {result.cause}"))


def _one_line(text: str) -> str:
    words = " ".join(text[: 4 * _MAX_MESSAGE_LENGTH].split())
    return words if len(words) <= _MAX_MESSAGE_LENGTH else words[:_MAX_MESSAGE_LENGTH] + "..."

"""Computes the outputs that a model should give: by onnx's reference evaluator, or onnxruntime."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from onnx import NodeProto

from onnxforge import inference
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import RunResult
from onnxforge.backends.reference import ReferenceBackend
from onnxforge.backends.runner import DEFAULT_TIME_LIMIT, Runner, is_installed
from onnxforge.backends.smoke_run import try_model
from onnxforge.model import Model
from onnxforge.model.walk import scopes, tensors
from onnxforge.operators import OperatorKey
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.inputs import InputSet, InputSpec, NoInputsError, input_sets
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue, describe
from onnxforge.wording import as_text

_RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial"}
    | {f"Random{name}" for name in ("Normal", "NormalLike", "Uniform", "UniformLike")}
)
_MAX_REASON_LENGTH = 300
# Past this, the evaluator's Python loops can take hours, so it gets a time limit.
_MAX_UNTIMED_ELEMENTS = 2**17


@dataclass(frozen=True)
class ExpectedData:
    """Test data for a model, or why there is none."""

    data_sets: tuple[DataSet, ...] = ()
    engine: Literal["reference", "onnxruntime"] | None = None
    reason: str = ""


class _ReferenceError(Exception):
    """The reference evaluator gave no usable outputs."""


@dataclass(frozen=True)
class Oracles:
    """The runtimes that compute expected outputs."""

    reference: Runner
    onnxruntime: Runner


@contextmanager
def open_oracles(scratch: str | None = None) -> Iterator[Oracles]:
    """Yield oracles for any number of models. Each starts its worker when it is first needed."""
    with (
        Runner(ReferenceBackend(), scratch=scratch) as reference,
        Runner(OnnxRuntimeBackend(), scratch=scratch) as onnxruntime,
    ):
        yield Oracles(reference, onnxruntime)


def expected_outputs(model: Model, oracles: Oracles, spec: InputSpec | None = None) -> ExpectedData:
    """Make inputs and compute their outputs."""
    try:
        sets = input_sets(model, spec)
    except NoInputsError as error:
        return ExpectedData(reason=str(error))
    if (operator := _random_operator(model, sets)) is not None:
        return ExpectedData(reason=f"the result of its {operator} differs from runtime to runtime")
    try:
        return ExpectedData(_by_reference(model, sets, oracles.reference), "reference")
    except _ReferenceError as error:
        words = " ".join(str(error).split())
        if len(words) > _MAX_REASON_LENGTH:
            words = words[:_MAX_REASON_LENGTH] + "..."
        reason = f"onnx's reference evaluator cannot run it ({words})"
    if not is_installed(oracles.onnxruntime.backend):
        return ExpectedData(
            reason=f"{reason}, and onnxruntime is not installed: pip install onnxruntime"
        )
    trial = try_model(model, oracles.onnxruntime, spec, from_file=False, fetch=True)
    if trial.status != "ok":
        return ExpectedData(reason=f"{reason}, and {trial.message}")
    return ExpectedData(trial.data_sets, "onnxruntime")


def _nodes(model: Model) -> Iterator[NodeProto]:
    return (node for scope in scopes(model.proto) for node in scope.body.node)


def _random_operator(model: Model, sets: tuple[InputSet, ...]) -> str | None:
    for node in _nodes(model):
        key = OperatorKey.of(node)
        if key.is_standard(*_RANDOM_OPERATORS):
            return node.op_type
        flags = node.input[2:] if key.is_standard("Dropout") else []
        if any(_is_true(model, name, sets[0]) for name in flags):
            return "Dropout in training mode"
    return None


def _is_true(model: Model, name: str, inputs: InputSet) -> bool:
    """Tell whether `name` is an input or a constant that holds True."""
    if name in inputs.values:
        return bool(np.any(np.asarray(inputs.values[name])))
    stored = (site.tensor for site in tensors(model.proto) if site.name == name)
    return any(inference.ValueFacts.from_tensor(tensor, model).scalar for tensor in stored)


def _by_reference(model: Model, sets: tuple[InputSet, ...], runner: Runner) -> tuple[DataSet, ...]:
    # Without a limit, which oracle answers does not depend on how busy the machine is.
    runner.time_limit = DEFAULT_TIME_LIMIT if _may_take_hours(model, sets) else math.inf
    data_sets = []
    with runner.loaded(model) as loading:
        _check_ok(loading)
        for inputs in sets:
            _check_ok(result := runner.run(inputs.values))
            outputs = {
                info.name: _as_declared(info.name, value, inference.ValueFacts.from_type(info.type))
                for info, value in zip(model.proto.graph.output, result.outputs, strict=True)
            }
            data_sets.append(DataSet(inputs.values, outputs))
    return tuple(data_sets)


def _may_take_hours(model: Model, sets: tuple[InputSet, ...]) -> bool:
    return any(node.op_type == "Loop" for node in _nodes(model)) or any(
        sum(value.size for value in inputs.values.values() if isinstance(value, np.ndarray))
        > _MAX_UNTIMED_ELEMENTS
        for inputs in sets
    )


def _check_ok(result: RunResult) -> None:
    if not result.ok:
        lead = {"timeout": "it was still running after ", "crash": "it crashed: "}
        raise _ReferenceError(lead.get(result.status, "") + result.cause)


def _as_declared(name: str, result: Any, kind: inference.ValueFacts) -> RuntimeValue:
    """Return a result as the type that the output declares; the evaluator is loose about those."""
    element = kind.element or inference.UNKNOWN
    if kind.kind == "optional":
        # The evaluator's Optional wraps its value in a list.
        wrapped = isinstance(result, list) and len(result) == 1
        if wrapped and (element.kind == "tensor" or not isinstance(result[0], np.ndarray)):
            result = result[0]
        return None if result is None else _as_declared(name, result, element)
    if kind.kind == "sequence" and isinstance(result, list):
        return [_as_declared(name, item, element) for item in result]
    if kind.kind == "map" and isinstance(result, dict):
        return {key: _as_declared(name, item, element) for key, item in result.items()}
    if kind.element is not None or not isinstance(result, np.ndarray | np.generic | int | float):
        raise _ReferenceError(f"it gives no {kind} for '{as_text(name)}'")
    array = np.asarray(result)
    if kind.dtype in DTYPES:
        with np.errstate(all="ignore"):
            array = array.astype(DTYPES[kind.dtype].numpy, copy=False)
    if inference.conflict(kind, inference.ValueFacts.tensor(0, array.shape)) == "shape":
        raise _ReferenceError(f"it gives {describe(array)} for '{as_text(name)}', which is {kind}")
    return array

"""Computes the outputs that a model should give: by onnx's reference evaluator, or onnxruntime."""

from collections.abc import Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from onnx import NodeProto

from onnxforge import inference
from onnxforge.backends.engine import OnnxRuntime, Status, has_onnxruntime
from onnxforge.backends.smoke_run import try_model
from onnxforge.backends.worker import evaluate_reference
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.model.walk import scopes, tensors
from onnxforge.system.child import CrashError, RequestError, TimeLimitError
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.inputs import InputSet, InputSpec, NoInputsError, input_sets
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue, describe
from onnxforge.wording import as_text

_RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial"}
    | {f"Random{name}" for name in ("Normal", "NormalLike", "Uniform", "UniformLike")}
)
_MAX_REASON_LENGTH = 300
# Past this, the evaluator's Python loops can take hours, so it gets a process and a time limit.
_MAX_ELEMENTS_IN_PROCESS = 2**17


@dataclass(frozen=True)
class Expected:
    """Test data for a model, or why there is none."""

    data_sets: tuple[DataSet, ...] = ()
    engine: Literal["reference", "onnxruntime"] | None = None
    reason: str = ""


class _ReferenceError(Exception):
    """The reference evaluator gave no usable outputs."""


def expected_outputs(
    model: Model, spec: InputSpec | None = None, runtime: OnnxRuntime | None = None
) -> Expected:
    """Make inputs and compute their outputs. `runtime` saves starting a process for each model."""
    try:
        sets = input_sets(model, spec)
    except NoInputsError as error:
        return Expected(reason=str(error))
    if (operator := _random_operator(model, sets)) is not None:
        return Expected(reason=f"the result of its {operator} differs from runtime to runtime")
    with nullcontext(runtime) if runtime else OnnxRuntime() as child_runtime:
        try:
            return Expected(_by_reference(model, sets, child_runtime), "reference")
        except _ReferenceError as error:
            words = " ".join(str(error).split())
            if len(words) > _MAX_REASON_LENGTH:
                words = words[:_MAX_REASON_LENGTH] + "..."
            reason = f"onnx's reference evaluator cannot run it ({words})"
        if not has_onnxruntime():
            return Expected(
                reason=f"{reason}, and onnxruntime is not installed: pip install onnxruntime"
            )
        trial = try_model(model, child_runtime, spec, from_file=False, fetch=True)
    if trial.status is not Status.OK:
        return Expected(reason=f"{reason}, and {trial.message}")
    return Expected(trial.data_sets, "onnxruntime")


def _nodes(model: Model) -> Iterator[NodeProto]:
    return (node for scope in scopes(model.proto) for node in scope.body.node)


def _random_operator(model: Model, sets: tuple[InputSet, ...]) -> str | None:
    for node in _nodes(model):
        if node.op_type in _RANDOM_OPERATORS and node.domain in ("", "ai.onnx"):
            return node.op_type
        flags = node.input[2:] if node.op_type == "Dropout" else []
        if any(_is_true(model, name, sets[0]) for name in flags):
            return "Dropout in training mode"
    return None


def _is_true(model: Model, name: str, inputs: InputSet) -> bool:
    """Tell whether `name` is an input or a constant that holds True."""
    if name in inputs.values:
        return bool(np.any(np.asarray(inputs.values[name])))
    stored = (site.tensor for site in tensors(model.proto) if site.name == name)
    return any(inference.ValueFacts.from_tensor(tensor, model).scalar for tensor in stored)


def _by_reference(
    model: Model, sets: tuple[InputSet, ...], runtime: OnnxRuntime
) -> tuple[DataSet, ...]:
    try:
        content = model.to_proto().SerializeToString()
    except ForgeError as error:
        raise _ReferenceError(error) from error
    may_not_end = any(node.op_type == "Loop" for node in _nodes(model))
    data_sets = []
    for inputs in sets:
        elements = sum(v.size for v in inputs.values.values() if isinstance(v, np.ndarray))
        apart = may_not_end or elements > _MAX_ELEMENTS_IN_PROCESS
        results = _evaluate(content, inputs, runtime if apart else None)
        outputs = {
            info.name: _as_declared(info.name, result, inference.ValueFacts.from_type(info.type))
            for info, result in zip(model.proto.graph.output, results, strict=True)
        }
        data_sets.append(DataSet(inputs.values, outputs))
    return tuple(data_sets)


def _evaluate(content: bytes, inputs: InputSet, runtime: OnnxRuntime | None) -> list[Any]:
    try:
        if runtime is None:
            # Some of the evaluator's operators write into their operands.
            return evaluate_reference(content, deepcopy(inputs.values))
        seconds = runtime.time_limit
        return list(runtime.child.request("reference", content, inputs.values, seconds=seconds))
    except TimeLimitError as error:
        raise _ReferenceError(f"it was still running after {seconds:g} s") from error
    except CrashError as error:
        raise _ReferenceError(f"it crashed: {error}") from error
    except RequestError as error:
        raise _ReferenceError(f"{error.kind}: {error}") from error
    except Exception as error:  # It checks nothing, so it fails with whatever numpy raises.
        raise _ReferenceError(f"{type(error).__name__}: {error}") from error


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

"""Reads the file of `--inputs`, and checks it against a model's inputs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxforge.bundle import unpack
from onnxforge.errors import ForgeError, file_errors, labelled
from onnxforge.inference import ValueFacts, conflict
from onnxforge.model import Model
from onnxforge.model.text_formats import text_format_of
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.files import READERS, read_arrays
from onnxforge.tensors.type_text import format_shape
from onnxforge.testdata.case_folders import data_sets_in, read_data_set
from onnxforge.testdata.given_values import given_value
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.wording import as_text, count_of, first_few, listed, quoted, suggest

InputSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
"""A file of tensors, a bundle, the folder of a data set or of a case, or values by name."""


def read_inputs(source: InputSource, model: Model) -> dict[str, RuntimeValue]:
    """Return a value for each input, in the order of the graph and with its declared dtype.

    An input with an initializer may be left out. Floats are rounded to the input's precision.
    Raises `ForgeError` for a missing or unknown name, and for a value that does not fit.
    """
    with labelled(_label(source)):
        return fit_inputs(_read(source, model), model)


def fit_inputs(values: Mapping[str, Any], model: Model) -> dict[str, RuntimeValue]:
    """Check values by name against a model's inputs, as `read_inputs` does."""
    declared = _declared(model)
    _check_names(values, model)
    return {
        name: _fitted(name, values[name], kind) for name, kind in declared.items() if name in values
    }


def read_samples(source: InputSource, model: Model) -> list[dict[str, RuntimeValue]]:
    """Return the inputs of several runs, from tensors with the samples along their first axis.

    That axis is either one more than the input has, or its batch. A batch of a fixed size takes
    that many samples in each run.
    """
    declared = _declared(model)
    with labelled(_label(source)):
        values = _read(source, model)
        _check_names(values, model)
        runs = {name: _runs(name, np.asarray(values[name]), declared[name]) for name in values}
        if len({len(parts) for parts in runs.values()}) > 1:
            counts = [f"{len(parts):,} for {quoted(name)}" for name, parts in runs.items()]
            raise ForgeError(f"its tensors hold different numbers of samples: {first_few(counts)}")
        each_run = (dict(zip(runs, run, strict=True)) for run in zip(*runs.values(), strict=True))
        return [fit_inputs(run, model) for run in each_run]


def _runs(name: str, samples: NDArray[Any], declared: ValueFacts) -> list[NDArray[Any]]:
    if not samples.ndim or not len(samples):
        raise ForgeError(f"{quoted(name)} holds no samples along its first axis")
    shape = declared.shape
    if shape is not None and samples.ndim == len(shape) + 1:
        return [samples[index, ...] for index in range(len(samples))]
    batch = shape[0] if shape and isinstance(shape[0], int) and shape[0] else 1
    if len(samples) % batch:
        raise ForgeError(
            f"the input {quoted(name)} is {declared}, so {count_of(len(samples), 'sample')} "
            "do not fill its batches"
        )
    return [samples[start : start + batch] for start in range(0, len(samples), batch)]


def _label(source: InputSource) -> str:
    if not isinstance(source, str | os.PathLike | Mapping):
        raise ForgeError(f"inputs are a path or a dict by name, not a {type(source).__name__}")
    return "the inputs" if isinstance(source, Mapping) else str(Path(source))


def _declared(model: Model) -> dict[str, ValueFacts]:
    return {info.name: ValueFacts.from_type(info.type) for info in model.proto.graph.input}


def required_inputs(model: Model) -> list[str]:
    """Return the inputs that have no initializer to fall back on."""
    graph = model.proto.graph
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [info.name for info in graph.input if info.name not in stored]


def _read(source: InputSource, model: Model) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    path = Path(source)
    if path.is_dir():
        inner = data_sets_in(path)
        return read_data_set(model, path / inner[0] if inner else path).inputs
    suffix = path.suffix.lower()
    if suffix == ".onnx" or text_format_of(path):
        return _by_name(unpack(path, as_numpy=True), model)
    if suffix not in READERS:
        with file_errors("read", path):
            path.stat()
        kinds = listed([*READERS, "a bundle (.onnx)", "a folder with input_0.pb"], "or")
        raise ForgeError(f"inputs come from {kinds}")
    arrays = read_arrays(path)
    # numpy calls the tensors that were saved without a name arr_0, arr_1 and so on.
    unnamed = suffix == ".npy" or list(arrays) == [f"arr_{i}" for i in range(len(arrays))]
    if unnamed and not arrays.keys() <= _declared(model).keys():
        return _by_name(list(arrays.values()), model)
    return arrays


def _by_name(value: Any, model: Model) -> Mapping[str, Any]:
    """Name a bundle's values: a dict by its keys, and a list by the order of the inputs."""
    if isinstance(value, Mapping):
        declared = _declared(model)
        return dict(pair for key in value for pair in _leaves(str(key), value[key], declared))
    values = value if isinstance(value, list | tuple) else [value]
    names = required_inputs(model)
    if len(values) != len(names):
        raise ForgeError(
            f"it holds {count_of(len(values), 'value')} without a name, "
            f"and {model.label} needs {count_of(len(names), 'input')}"
        )
    return dict(zip(names, values, strict=True))


def _leaves(name: str, value: Any, declared: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    """Flatten what is no input itself, with the dots of `unpack` and of exporters: "past.0.key"."""
    if name not in declared and isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}.{key}", item, declared)
    elif name in declared or value is not None:
        yield name, value


def _check_names(values: Mapping[str, Any], model: Model) -> None:
    declared = _declared(model)
    missing = [name for name in required_inputs(model) if name not in values]
    for name in values:
        if name not in declared:
            known = [as_text(other) for other in missing or declared]
            hint = suggest(str(name), known)
            hint = hint or f" It takes {first_few([*map(quoted, declared)], 5) or 'none'}."
            raise ForgeError(f"{model.label} has no input '{name}'.{hint}")
    if missing:
        named = first_few([quoted(name) for name in missing], 5)
        raise ForgeError(f"there is no value for {named}, which {model.label} needs")


def _fitted(name: str, given: Any, declared: ValueFacts) -> RuntimeValue:
    try:
        value = given_value(given, declared)
        _check_value(given, value, declared)
    except ForgeError as error:
        raise ForgeError(f"the input {quoted(name)} is {declared}: {error}") from error
    return value


def _check_value(given: Any, value: RuntimeValue, declared: ValueFacts) -> None:
    """Refuse what `given_value` lets through: another shape, digits as text, and overflow."""
    if declared.element is not None:
        if declared.kind == "sequence" and isinstance(value, list):
            for given_item, item in zip(given, value, strict=True):
                _check_value(given_item, item, declared.element)
        elif declared.kind == "optional":
            _check_value(given, value, declared.element)
    elif isinstance(value, np.ndarray):
        if conflict(declared, ValueFacts.tensor(0, value.shape)) == "shape":
            raise ForgeError(f"it cannot have the shape {format_shape(value.shape)}")
        dtype, before = DTYPES.get(declared.dtype), np.asarray(given)
        if dtype is None or dtype.kind == "string" or before.dtype == value.dtype:
            return
        if before.dtype.kind in "USO":
            raise ForgeError("it cannot hold strings")
        if dtype.kind == "float" and (lost := np.isfinite(before) & ~np.isfinite(value)).any():
            raise ForgeError(f"{dtype.name} cannot hold the value {before[lost][0]}")

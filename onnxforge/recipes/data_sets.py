"""The inputs and expected outputs of a model, in the layout of ONNX's backend tests."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TypeProto, ValueInfoProto

from onnxforge import inference
from onnxforge.backends.expected import DataRequest, ExpectedData, expected_outputs
from onnxforge.backends.witnesses import Oracles
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.recipes.product import GivenValues, Sample
from onnxforge.testdata.given_values import given_value
from onnxforge.testdata.inputs import InputSpec
from onnxforge.wording import suggest


def make_test_data(
    model: Model, samples: Sequence[Sample], seed: int, oracles: Oracles, *, by_position: bool
) -> ExpectedData:
    """The data sets of one model. A recipe that describes its own gets no others unasked."""
    requests = [_request(model, sample, seed) for sample in samples]
    if all(request.further for request in requests):
        requests.insert(0, DataRequest(InputSpec(seed=seed)))
    vary = not samples or any(sample.further for sample in samples)
    return expected_outputs(model, oracles, requests, vary=vary, by_position=by_position)


def share_samples(
    samples: Sequence[Sample], models: Mapping[str, Model]
) -> dict[str, list[Sample]]:
    """Give each model, by file name, the part of each sample that concerns it."""
    shares: dict[str, list[Sample]] = {name: [] for name in models}
    for sample in samples:
        if sample.model is not None:
            _check_known("model", [sample.model], models)
        chosen = {name: model for name, model in models.items() if sample.model in (None, name)}
        parts = {name: _known_part(sample, model) for name, model in chosen.items()}
        for name, part in parts.items():
            shares[name].append(part)
        for what, given in (("input", sample.inputs), ("output", sample.outputs)):
            if isinstance(given, Mapping):
                ends = (getattr(model.proto.graph, what) for model in chosen.values())
                _check_known(what, given, {value.name for end in ends for value in end})
        dims = {dim for model in chosen.values() for dim in _symbolic_dims(model)}
        _check_known("dimension", sample.dims, dims)
    return shares


def _check_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ForgeError(f"ctx.test_data: there is no {what} {name!r}.{suggest(name, known)}")


def _known_part(sample: Sample, model: Model) -> Sample:
    """The sample with its values by name, and without what this model does not have."""
    graph = model.proto.graph
    defaults = {tensor.name for tensor in graph.initializer}
    fed = [value for value in graph.input if value.name not in defaults]
    by_position = not isinstance(sample.inputs, Mapping) and len(sample.inputs) <= len(fed)
    dims = _symbolic_dims(model)
    return replace(
        sample,
        inputs=_by_name(sample.inputs, fed if by_position else list(graph.input), "inputs"),
        outputs=_by_name(sample.outputs, list(graph.output), "outputs"),
        dims={name: size for name, size in sample.dims.items() if name in dims},
    )


def _symbolic_dims(model: Model) -> set[str]:
    return {dim for value in model.proto.graph.input for dim in _dims_of(value.type)}


def _dims_of(declared: TypeProto) -> set[str]:
    if declared.HasField("sequence_type"):
        return _dims_of(declared.sequence_type.elem_type)
    if declared.HasField("optional_type"):
        return _dims_of(declared.optional_type.elem_type)
    return {dim.dim_param for dim in declared.tensor_type.shape.dim if dim.dim_param}


def _by_name(values: GivenValues, declared: list[ValueInfoProto], what: str) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        if len(values) > len(declared):
            raise ForgeError(
                f"ctx.test_data got {len(values)} {what}, and the model has {len(declared)}."
            )
        values = {info.name: value for info, value in zip(declared, values, strict=False)}
    try:
        return {
            info.name: given_value(values[info.name], inference.ValueFacts.from_type(info.type))
            for info in declared
            if info.name in values
        }
    except ForgeError as error:
        raise ForgeError(f"ctx.test_data: {error}.") from error


def _request(model: Model, sample: Sample, seed: int) -> DataRequest:
    inputs, outputs = dict(sample.inputs), dict(sample.outputs)
    graph = model.proto.graph
    if not sample.further:
        _check_shapes("input", inputs, graph.input)
    _check_shapes("output", outputs, graph.output)
    spec = InputSpec(seed=seed, values=inputs, sizes=sample.dims)
    return DataRequest(spec, outputs, sample.further)


def _check_shapes(what: str, values: Mapping[str, Any], declared: Iterable[ValueInfoProto]) -> None:
    for info in declared:
        if isinstance(array := values.get(info.name), np.ndarray):
            kind = inference.ValueFacts.from_type(info.type)
            if inference.conflict(kind, inference.ValueFacts.tensor(0, array.shape)) == "shape":
                raise ForgeError(
                    f"the {what} {info.name!r} is {kind}, so it cannot have the shape "
                    f"{list(array.shape)}"
                )

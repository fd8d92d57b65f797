"""`extract`: cuts the part between named tensors out of a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import ModelProto

from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import Backend
from onnxforge.backends.reference import ReferenceBackend
from onnxforge.backends.runner import Runner, is_installed
from onnxforge.backends.smoke_run import try_model
from onnxforge.errors import ForgeError, labelled
from onnxforge.inference import UNKNOWN, ValueFacts, merge
from onnxforge.inference.propagate import ModelFacts, propagate
from onnxforge.model import (
    ExternalData,
    ExternalDataError,
    Model,
    ModelSource,
    load_model,
    walk,
    write_model,
)
from onnxforge.model.edits import (
    GraphEdits,
    drop_dead_code,
    drop_unused_imports,
    remove_entries,
    set_outputs,
)
from onnxforge.model.external import is_external
from onnxforge.model.lifting import enclosing, lift_subgraph
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Body, Outline
from onnxforge.model.renaming import ScopedName, resolve
from onnxforge.reduce.tensor_names import find_tensors
from onnxforge.system.atomic_files import is_stream
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.type_text import describe_type
from onnxforge.wording import as_text, quoted

_FIRST_IDENTITY_OF_SEQUENCES = 14


@dataclass(frozen=True)
class Extraction:
    """The part that `extract` cut out. All but `lazy_model` is public."""

    inputs: Mapping[str, str]
    """The type of each, such as "float32[batch,8]"."""
    outputs: Mapping[str, str]
    nodes: int
    """How many there are, those of subgraphs and functions included."""
    files: tuple[Path, ...]
    warnings: tuple[str, ...]
    lazy_model: Model = field(repr=False)

    @property
    def model(self) -> ModelProto:
        """The part, with all its weights in memory."""
        return self.lazy_model.to_proto()

    def to_json(self) -> dict[str, object]:
        """The result as `extract --json` gives it."""
        return {
            "inputs": [{"name": name, "type": kind} for name, kind in self.inputs.items()],
            "outputs": [{"name": name, "type": kind} for name, kind in self.outputs.items()],
            "nodes": self.nodes,
            "files": [str(path) for path in self.files],
            "warnings": list(self.warnings),
        }


def extract(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    from_tensors: str | Iterable[str] = (),
    to_tensors: str | Iterable[str] = (),
    external_data: ExternalData | None = None,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> Extraction:
    """Cut out what computes `to_tensors` from `from_tensors`, and write it to `output` if given.

    The part keeps those inputs of the model that it still needs. Without `to_tensors`, its outputs
    are those of the graph that the tensors lie in, which may be a subgraph.
    """
    starts, ends = _each_once(from_tensors), _each_once(to_tensors)
    if not (starts or ends):
        raise ForgeError("name a tensor to cut at, with --from or --to")
    part = load_model(model, external_data_dir)
    _note_data_files(part)
    with labelled(part.label):
        warnings = _cut(part, starts, ends)
    files: tuple[Path, ...] = ()
    graph = part.proto.graph
    if output is not None:
        written = write_model(part, output, external_data)
        files, warnings = tuple(f.path for f in written.files), [*warnings, *written.warnings]
    inputs, outputs = (
        {as_text(info.name): describe_type(info.type) for info in infos}
        for infos in (graph.input, graph.output)
    )
    nodes = sum(1 for _ in Outline.of(part.proto).nodes())
    # Writing over the input moves the weights that `part` points to.
    result = load_model(files[-1]) if files and not is_stream(files[-1]) else part
    return Extraction(inputs, outputs, nodes, files, tuple(warnings), result)


def _note_data_files(model: Model) -> None:
    """The writer spares the data files that it has seen, and a part may need none of them."""
    for site in walk.tensors(model.proto):
        if is_external(site.tensor):
            with suppress(ExternalDataError):  # It is raised again if the part needs the tensor.
                model.payload(site.tensor)


def _each_once(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _cut(model: Model, start_names: list[str], end_names: list[str]) -> list[str]:
    """Edit the model down to the part, and return warnings."""
    proto = model.proto
    proto.ClearField("training_info")
    outline = Outline.of(proto)
    body, values = find_tensors(outline, [*start_names, *end_names])
    start_values, end_values = values[: len(start_names)], values[len(start_names) :]
    end_values = end_values or [resolve(body, name, len(body.nodes)) for name in body.outputs]
    facts = propagate(outline, model=model)
    fed = {
        (scope, name): _body_input(facts, scope, position).to_type()
        for scope in enclosing(body)[:-1]
        for position, name in enumerate(scope.inputs)
    }
    known = {value: facts.value(*value).without_contents() for value in (*values, *end_values)}
    undefined_before = set(outline.main.free)
    uncopyable = _uncopyable_results(facts, body, opsets(proto).get("", 0))
    renamed = lift_subgraph(outline, body, fed)
    types = {renamed.get(value, value[1]): kind for value, kind in known.items()}
    starts, ends = (
        list(dict.fromkeys(renamed.get(value, value[1]) for value in chosen))
        for chosen in (start_values, end_values)
    )
    if fed:
        lifted = Outline.of(proto)
        facts = propagate(lifted, model=model)
        types = {name: merge(facts.value(lifted.main, name), types[name]) for name in types}
    types |= _observed_types(model, {n: kind for n, kind in types.items() if not _is_whole(kind)})

    set_outputs(proto.graph, {name: types[name].to_type() for name in ends})
    edits = GraphEdits(Outline.of(proto))
    for name in starts:
        edits.make_input(edits.outline.main, name, types[name].to_type())
    edits.apply()
    drop_dead_code(Outline.of(proto), inputs=True)
    for value in uncopyable:
        _drop_copy(Outline.of(proto), renamed.get(value, value[1]))
    drop_unused_imports(proto)
    edges = {info.name for info in (*proto.graph.input, *proto.graph.output)}
    remove_entries(proto.graph.value_info, lambda info: info.name in edges)
    _check_connected(Outline.of(proto), starts, undefined_before, body.path)
    return _check_types(proto)


def _body_input(facts: ModelFacts, body: Body, position: int) -> ValueFacts:
    """What a Loop carries may change its shape at each turn. A part takes the rank of the first."""
    kind, loop = facts.value(body, body.inputs[position]), body.owner
    if kind.kind != "tensor" or kind.shape is not None or not (loop and loop.is_standard("Loop")):
        return kind
    initial = facts.inputs_of(loop)[position : position + 1]
    shape = () if position < 2 else initial[0].shape if initial else None
    return ValueFacts.tensor(kind.dtype, None if shape is None else [None] * len(shape))


def _uncopyable_results(facts: ModelFacts, body: Body, opset: int) -> list[ScopedName]:
    """Lifting gives the results of an If through Identity, which took no sequence at first."""
    if opset >= _FIRST_IDENTITY_OF_SEQUENCES:
        return []
    return [
        (holder.body, name)
        for scope in enclosing(body)
        if (holder := scope.owner) and holder.is_standard("If")
        for name in holder.outputs
        if name and facts.value(holder.body, name).kind == "sequence"
    ]


def _drop_copy(part: Outline, name: str) -> None:
    """Remove the Identity that gives `name`, if the part has it. Inputs and outputs keep names."""
    main, edits = part.main, GraphEdits(part)
    if not (copy := main.definitions.get(name)):
        return
    source = copy.inputs[0]
    if name not in main.outputs:
        edits.bypass(copy, source)
    elif source in (*main.inputs, *main.outputs):
        raise ForgeError(
            f"{quoted(source)} and {quoted(name)} are one sequence, which no operator copies "
            f"before opset {_FIRST_IDENTITY_OF_SEQUENCES}; cut at only one of them"
        )
    else:
        edits.remove(copy)
        edits.apply()  # The name is free only after this.
        edits = GraphEdits(Outline.of(part.proto))
        edits.rename(edits.outline.main, source, name)
    edits.apply()


def _check_connected(
    part: Outline, starts: Sequence[str], undefined_before: set[str], path: str
) -> None:
    main = part.main
    for name in starts:
        if name not in main.inputs:
            raise ForgeError(f"no output of the part is computed from {quoted(name)}")
    for name in (*main.free, *main.outputs):
        if name not in main.definitions and name not in undefined_before and path != main.path:
            raise ForgeError(
                f"{quoted(name)} is a result of the node that runs {path}, so a part cannot "
                "hold both it and a tensor from inside"
            )


def _is_whole(kind: ValueFacts) -> bool:
    """Whether this may be the type of a model's input or output, which needs a rank."""
    return _has_dtype(kind) and (kind.kind != "tensor" or kind.shape is not None)


def _has_dtype(kind: ValueFacts) -> bool:
    if kind.element is not None:
        return _has_dtype(kind.element)
    return bool(kind.dtype) or kind.kind == "opaque"


def _observed_types(model: Model, partial: Mapping[str, ValueFacts]) -> dict[str, ValueFacts]:
    """Run the model as far as these tensors, to learn what inference cannot: dtype and rank."""
    if not partial:
        return {}
    probe = model.copy()
    probe.proto.graph.ClearField("output")
    for name in partial:
        probe.proto.graph.output.add(name=name)
    drop_dead_code(Outline.of(probe.proto), inputs=True)
    backends: list[Backend] = [OnnxRuntimeBackend(), ReferenceBackend()]
    for backend in filter(is_installed, backends):
        with Runner(backend) as runner:
            data_sets = try_model(probe, runner, from_file=False, fetch=True).data_sets
        if data_sets:
            seen = {name: {_type_of(data.outputs[name]) for data in data_sets} for name in partial}
            return {n: merge(seen[n].pop(), partial[n]) for n in partial if len(seen[n]) == 1}
    return {}


def _type_of(value: object) -> ValueFacts:
    if not isinstance(value, np.ndarray):
        return UNKNOWN
    return ValueFacts.tensor(dtype_of(value.dtype).number, [None] * value.ndim)


def _check_types(proto: ModelProto) -> list[str]:
    warnings = []
    for info in (*proto.graph.input, *proto.graph.output):
        kind = ValueFacts.from_type(info.type)
        if not _has_dtype(kind):
            raise ForgeError(
                f"the type of {quoted(info.name)} can be neither inferred nor found by a run; "
                "declare it in the model's value_info, or cut elsewhere"
            )
        if not _is_whole(kind):
            warnings.append(f"the rank of {quoted(info.name)} is unknown, so it has no shape")
    return warnings

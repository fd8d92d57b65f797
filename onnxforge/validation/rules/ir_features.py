"""Rules on what the model's IR version allows: element types, and the fields of later versions."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import FunctionProto, GraphProto, TypeProto

from onnxforge.model.outline import Body, Outline
from onnxforge.tensors.dtypes import DTYPES, known_to_onnx
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.validation.repairs.declarations import TENSOR_KINDS, declarations_in, element_of
from onnxforge.validation.repairs.versions import change_ir_version
from onnxforge.wording import first_few, quoted

_FIRST_IR_WITH_OPTIONALS = 8
_FIRST_IR_WITH_OVERLOADS = 10


@rule(
    "dtype-too-new",
    "error",
    "file",
    "A tensor or a declared value has an element type that came after the model's IR version.",
    why="A reader of that IR version cannot know the type, and onnx's checker refuses the model. "
    "Quantizers cause it when they add int4 or float8 weights and leave `ir_version` as it was.",
    fix="Raise `ir_version` to the one that the message gives.",
    phase=Phase.VALUES,
    once=True,
)
def dtype_too_new(main: Body, context: CheckContext) -> Iterator[Issue]:
    version = context.outline.proto.ir_version
    too_new = {n for n, d in DTYPES.items() if 0 < version < d.ir_version and known_to_onnx(d)}
    users: dict[str, tuple[Body, int]] = {}
    for body in context.outline.bodies if too_new else ():
        for site in body.tensors:
            if (dtype := site.tensor.data_type) in too_new:
                users.setdefault(site.name, (body, dtype))
        for value in declarations_in(body):
            if (dtype := value.type.tensor_type.elem_type or _held_dtype(value.type)) in too_new:
                users.setdefault(value.name, (body, dtype))
    if users:
        name = max(users, key=lambda name: DTYPES[users[name][1]].ir_version)
        body, number = users.pop(name)
        needed = DTYPES[number].ir_version
        also = f" (also too new: {first_few([quoted(other) for other in users])})" if users else ""
        message = (
            f"{quoted(name)} is {DTYPES[number].name}, which needs IR version {needed}, "
            f"but the model has {version}{also}"
        )
        yield Issue(
            message, body.definitions.get(name) or body, name, repair=change_ir_version(needed)
        )


def _held_dtype(declared: TypeProto) -> int:
    if (kind := declared.WhichOneof("value")) in TENSOR_KINDS:
        return int(getattr(declared, kind).elem_type)
    return 0 if (element := element_of(declared)) is None else _held_dtype(element)


@rule(
    "feature-too-new",
    "warning",
    "file",
    "The model uses a part of the format that came after its IR version.",
    why="A reader of that IR version skips fields that it does not know, and so would miss "
    "functions, overloads or sparse weights. Current tools read them whatever the version.",
    fix="Raise `ir_version` to the one that the message gives.",
    phase=Phase.VALUES,
    once=True,
)
def feature_too_new(main: Body, context: CheckContext) -> Iterator[Issue]:
    version = context.outline.proto.ir_version
    if not 0 < version < onnx.IR_VERSION:
        return
    features = _features(context.outline, version)
    if late := {feature: since for feature, since in features if since > version}:
        feature = max(late, key=late.__getitem__)
        message = f"the IR version is {version}, but {feature} came with IR version {late[feature]}"
        yield Issue(message, repair=change_ir_version(late[feature]))


def _features(outline: Outline, version: int) -> Iterator[tuple[str, int]]:
    """Yield the features in use that bear on what a model means, each with its first IR version."""
    if outline.proto.training_info:
        yield "training information", 7
    if outline.proto.configuration:
        yield "device configurations", 11
    for body in outline.bodies if version < _FIRST_IR_WITH_OVERLOADS else ():
        if isinstance(body.proto, FunctionProto):
            yield from _function_features(body.proto)
        elif version < _FIRST_IR_WITH_OPTIONALS:
            yield from _graph_features(body, body.proto)


def _function_features(function: FunctionProto) -> Iterator[tuple[str, int]]:
    yield "local functions", 8
    if function.attribute_proto:
        yield "defaults for a function's attributes", 9
    if function.overload:
        yield "overloads of functions", _FIRST_IR_WITH_OVERLOADS
    if function.value_info:
        yield "a function's value_info", _FIRST_IR_WITH_OVERLOADS


def _graph_features(body: Body, graph: GraphProto) -> Iterator[tuple[str, int]]:
    if graph.quantization_annotation:
        yield "quantization annotations", 5
    if any(site.sparse is not None for site in body.tensors):
        yield "sparse constants", 6
    kinds = {value.type.WhichOneof("value") for value in (*graph.input, *graph.output)}
    if "optional_type" in kinds:
        yield "optional values", _FIRST_IR_WITH_OPTIONALS
    if "sparse_tensor_type" in kinds:
        yield "sparse tensor types", _FIRST_IR_WITH_OPTIONALS

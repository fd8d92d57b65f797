"""Rules on the types and shapes that a model declares for its values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from onnx import TensorProto, TypeProto

from onnxforge.inference import ValueFacts
from onnxforge.model.outline import Body
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.validation.checks import CheckContext, Issue, Phase, check
from onnxforge.validation.findings import Finding, Rule
from onnxforge.validation.repairs.declarations import (
    TENSOR_KINDS,
    DeclarationRepairs,
    declarations_in,
    dimensions_of,
    element_of,
)
from onnxforge.validation.rules.storage import NEGATIVE_DIMENSION
from onnxforge.wording import quoted

_DTYPES = frozenset(TensorProto.DataType.values()) - {TensorProto.UNDEFINED}


MISSING_TYPE = Rule(
    "missing-type",
    "error",
    "structure",
    "An input or output of the model has no type, or no known element type.",
    why="They are the model's interface, from which callers make their buffers. Only subgraphs "
    "may leave types out.",
    fix="Declare the type. `onnx.shape_inference.infer_shapes` fills in those of outputs.",
)
MISSING_SHAPE = Rule(
    "missing-shape",
    "error",
    "structure",
    "A tensor input or output of the model has no shape, not even a rank.",
    why="The spec requires the rank, and onnx's checker refuses the model, though onnxruntime "
    "runs it.",
    fix="Declare the shape. Sizes may be named or unset, and a scalar has the empty shape.",
)


MALFORMED_TYPE = Rule(
    "malformed-type",
    "error",
    "structure",
    "An input or output of the model has a type that ONNX does not have.",
    why="An optional cannot hold another optional, and the keys of a map are integers or strings. "
    "onnx's checker lets both pass, but no runtime can make such a value.",
    fix="Declare the type that callers really pass.",
)
_KEY_KINDS = ("int", "uint", "string")


@check(Phase.VALUES, once=True)
def _interface(main: Body, context: CheckContext) -> Iterator[Issue]:
    graph = context.outline.proto.graph
    faults = {
        value.name: (*fault, value.type)
        for value in (*graph.output, *graph.input)
        if (fault := _incomplete(value.type))
    }
    repairs = DeclarationRepairs(context.outline)
    for name, (broken, lack, declared) in faults.items():
        # An output that nothing produces is a fault already.
        if name in main.definitions:
            unsound = [name] if _has_unknown_dtype(declared) else []
            repair = None
            if broken is not MALFORMED_TYPE:
                repair = partial(repairs.fill_in, name, broken is MISSING_SHAPE)
            yield Issue(f"{quoted(name)} {lack}", main, name, unsound, broken, repair)


def _incomplete(declared: TypeProto, *, nested: bool = False) -> tuple[Rule, str] | None:
    kind = declared.WhichOneof("value")
    if kind is None:
        return MISSING_TYPE, "does not say what it holds" if nested else "has no type: declare one"
    if kind in TENSOR_KINDS:
        tensor = getattr(declared, kind)
        if tensor.elem_type not in _DTYPES:
            number = f" that onnx knows: it is {tensor.elem_type}" if tensor.elem_type else ""
            return MISSING_TYPE, f"has no element type{number}"
        if not nested and not tensor.HasField("shape"):
            return MISSING_SHAPE, "has an element type but no shape: declare at least its rank"
    element = element_of(declared)
    if kind == "optional_type" and declared.optional_type.elem_type.HasField("optional_type"):
        return MALFORMED_TYPE, "is an optional of an optional: declare it as optional once"
    key = DTYPES.get(declared.map_type.key_type)
    if key and (key.kind not in _KEY_KINDS or 0 < key.bits < 8):
        return MALFORMED_TYPE, f"is a map with keys of {key.name}, not of integers or strings"
    return None if element is None else _incomplete(element, nested=True)


def _has_unknown_dtype(declared: TypeProto) -> bool:
    """Whether the element type is a number without meaning, which every user would refuse."""
    value = ValueFacts.from_type(declared)
    while value.element is not None:
        value = value.element
    return bool(value.dtype) and value.dtype not in _DTYPES


def with_inferred_type(finding: Finding, outputs: Mapping[str, ValueFacts]) -> Finding:
    """Add to a finding of a missing shape what the output would rightly be declared as."""
    inferred = outputs.get(finding.tensor or "") if finding.rule == MISSING_SHAPE.name else None
    if inferred is None or inferred.shape is None:
        return finding
    return replace(finding, message=f"{finding.message}; inference gives {inferred}")


@check(Phase.VALUES)
def _negative_sizes(body: Body, context: CheckContext) -> Iterator[Issue]:
    negative = {
        value.name: sizes for value in declarations_in(body) if (sizes := _negative(value.type))
    }
    repairs = DeclarationRepairs(context.outline)
    for name, sizes in negative.items():
        message = f"{quoted(name)} is declared with the size {sizes[0]}: name it or leave it unset"
        yield Issue(
            message,
            body,
            name,
            rule=NEGATIVE_DIMENSION,
            repair=repairs.open_negative_sizes(body, name),
        )


def _negative(declared: TypeProto) -> list[int]:
    # A negative size takes ten bytes that end like this, so most types need no closer look.
    if b"\xff\x01" not in declared.SerializeToString():
        return []
    return [dim.dim_value for dim in dimensions_of(declared) if dim.dim_value < 0]

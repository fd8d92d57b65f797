"""Repairs that make a declared type say what inference finds, and change no more of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto

from onnxforge.inference import ValueFacts, conflict
from onnxforge.inference.placed_problems import PlacedProblem
from onnxforge.inference.propagate import ModelFacts
from onnxforge.model.edits import GraphEdits
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.checks import Repair
from onnxforge.wording import quoted

TENSOR_KINDS = ("tensor_type", "sparse_tensor_type")


def declarations_in(body: Body) -> list[ValueInfoProto]:
    """Return the inputs, the `value_info` and the outputs of a body."""
    if isinstance(body.proto, GraphProto):
        return [*body.proto.input, *body.proto.value_info, *body.proto.output]
    return list(body.proto.value_info)


def element_of(declared: TypeProto) -> TypeProto | None:
    """Return what a sequence, an optional or a map holds."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            return declared.sequence_type.elem_type
        case "optional_type":
            return declared.optional_type.elem_type
        case "map_type":
            return declared.map_type.value_type
    return None


def dimensions_of(declared: TypeProto) -> Iterator[TensorShapeProto.Dimension]:
    """Yield the dimensions of a type, or of what it holds."""
    if (kind := declared.WhichOneof("value")) in TENSOR_KINDS:
        yield from getattr(declared, kind).shape.dim
    elif (element := element_of(declared)) is not None:
        yield from dimensions_of(element)


class DeclarationRepairs:
    """Makes the repairs of one model's declarations."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._entries: dict[Body, dict[str, list[ValueInfoProto]]] = {}

    @cached_property
    def _symbols(self) -> set[str]:
        """Inference also names sizes by formulas of its own, which mean nothing to other tools."""
        entries = (entry for body in self._outline.bodies for entry in declarations_in(body))
        return {dim.dim_param for entry in entries for dim in dimensions_of(entry.type)}

    def _entries_of(self, body: Body, name: str) -> Sequence[ValueInfoProto]:
        if body not in self._entries:
            self._entries[body] = {}
            for entry in declarations_in(body):
                self._entries[body].setdefault(entry.name, []).append(entry)
        return self._entries[body].get(name, ())

    def fill_in(self, name: str, lacks_shape: bool, facts: ModelFacts) -> Repair | None:
        """Complete the type of an output of the model. What an input takes cannot be inferred."""
        main = self._outline.main
        inferred = facts.value(main, name)
        innermost = inferred
        while innermost.element is not None:
            innermost = innermost.element
        is_known = innermost.shape is not None if lacks_shape else innermost.dtype
        if not is_known or name in main.inputs:
            return None

        def apply(edits: GraphEdits) -> None:
            for entry in self._entries_of(main, name):
                _restate(entry.type, inferred, self._symbols)

        return Repair(f"declared {quoted(name)} as {inferred}", apply)

    def correct(self, problem: PlacedProblem) -> Repair | None:
        """Correct the declaration that `problem` found to contradict its value."""
        name, inferred = problem.value, problem.inferred
        if name is None or inferred is None:
            return None
        body = problem.at.body if isinstance(problem.at, Node) else problem.at
        entries = self._entries_of(body, name)
        wrong = [e for e in entries if conflict(ValueFacts.from_type(e.type), inferred)]

        def apply(edits: GraphEdits) -> None:
            for entry in wrong:
                if problem.calls:  # Another call of the function may need the type as it is.
                    entry.ClearField("type")
                else:
                    _restate(entry.type, inferred, self._symbols)

        if problem.calls:
            return Repair(f"left the type of {quoted(name)} open, to suit every call", apply)
        # An input is listed first. To make it fit its default changes what callers may pass.
        changes_input = name in body.inputs and bool(wrong) and wrong[0] is entries[0]
        return Repair(f"declared {quoted(name)} as {inferred}", apply, safe=not changes_input)

    def open_negative_sizes(self, body: Body, name: str) -> Repair:
        """Leave each size unset that is declared as negative."""

        def apply(edits: GraphEdits) -> None:
            for entry in self._entries_of(body, name):
                for dim in dimensions_of(entry.type):
                    if dim.dim_value < 0:
                        dim.ClearField("dim_value")

        return Repair(f"left the negative sizes of {quoted(name)} unset", apply)


def _restate(declared: TypeProto, inferred: ValueFacts, symbols: Collection[str]) -> None:
    """Change what contradicts `inferred`, and add a missing element type or rank."""
    if inferred.kind == "unknown":
        return
    field = f"{inferred.kind}_type"
    getattr(declared, field).SetInParent()
    if inferred.kind == "map":
        declared.map_type.key_type = inferred.dtype or declared.map_type.key_type
    if inferred.element is not None and (element := element_of(declared)) is not None:
        _restate(element, inferred.element, symbols)
    if field not in TENSOR_KINDS:
        return
    tensor = getattr(declared, field)
    tensor.elem_type = inferred.dtype or tensor.elem_type
    if inferred.shape is None:
        return
    if tensor.HasField("shape") and len(tensor.shape.dim) == len(inferred.shape):
        for dim, size in zip(tensor.shape.dim, inferred.shape, strict=True):
            if isinstance(size, int) and dim.HasField("dim_value") and dim.dim_value >= 0:
                dim.dim_value = size
        return
    tensor.shape.SetInParent()
    del tensor.shape.dim[:]
    for size in inferred.shape:
        dim = tensor.shape.dim.add()
        if isinstance(size, int):
            dim.dim_value = size
        elif size in symbols:
            dim.dim_param = size

"""Passes that drop what is optional: operands, attributes, metadata and unused parts."""

from collections.abc import Callable, Iterator
from functools import partial

from onnx import FunctionProto, ModelProto

from onnxforge.errors import ForgeError
from onnxforge.model import Model, walk
from onnxforge.model.edits import drop_dead_code, drop_unused_imports, remove_entries
from onnxforge.model.external import is_external
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Node, Outline
from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import find_operator
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.search import Reducer
from onnxforge.reduce.shared_weights import weight_bytes

_MOST_INLINED_BYTES = 2**24

_OptionalPart = tuple[int, str, int | str]
"""A node's number, one of its fields, and a position or an attribute's name there."""


def drop_optional_parts(reducer: Reducer) -> None:
    """Drop optional inputs, unused optional outputs, and attributes that have a default."""
    base = reducer.best
    parts = [
        (number, *part)
        for number, node in enumerate(base.outline.nodes())
        for part in _optional_parts(base.model.proto, node)
    ]
    # Most that cannot go are found without a check, and would spoil each group that they are in.
    possible = [part for part in parts if reducer.is_sound(_without(base, [part]))]
    reducer.apply_most(possible, partial(_without, base))


def _optional_parts(proto: ModelProto, node: Node) -> Iterator[tuple[str, int | str]]:
    key = OperatorKey.of(node.proto, imports_of(proto, node.body))
    # Without a schema, nothing tells that the node would still be valid.
    if (operator := find_operator(node.op_type, key.domain, key.opset)) is None:
        return
    for position, name in enumerate(node.inputs if operator.inputs else ()):
        formal = operator.input(position)
        is_spare = position >= len(operator.inputs) if formal.variadic else not formal.required
        # Without its count or its condition, a Loop may never end.
        if name and is_spare and not node.bodies:
            yield "input", position
    for position, name in enumerate(node.outputs if operator.outputs else ()):
        formal = operator.output(position)
        if name and name not in node.body.needed and not (formal.required or formal.variadic):
            yield "output", position
    for attribute in node.attributes:
        if attribute.name not in operator.required_attributes:
            yield "attribute", attribute.name


def _without(base: Candidate, parts: list[_OptionalPart]) -> Candidate:
    candidate = base.edited()
    candidate.forget_shapes()
    proto = candidate.model.proto
    nodes = list(Outline.of(proto).nodes())
    for number, field, place in parts:
        entries = getattr(nodes[number].proto, field)
        if isinstance(place, int):
            entries[place] = ""
        else:
            remove_entries(entries, lambda attribute, name=place: attribute.name == name)  # type: ignore[misc]
    for number, field, _ in parts:
        entries = getattr(nodes[number].proto, field)
        while field != "attribute" and entries and not entries[-1]:
            del entries[-1]
    drop_dead_code(Outline.of(proto), inputs=True)
    return candidate


def drop_unused_parts(reducer: Reducer) -> None:
    """Drop the inputs, initializers and functions that the other passes had to leave."""
    base = reducer.best
    main = base.outline.main
    read = {*main.outputs, *(name for node in main.nodes for name in node.reads)}
    called = {id(f.proto) for node in base.outline.nodes() if (f := base.outline.callee(node))}
    functions = base.model.proto.functions
    unused: list[str | int] = [*(n for n in {*main.inputs, *main.initializers} if n not in read)]
    unused.sort(key=repr)
    unused += [number for number, function in enumerate(functions) if id(function) not in called]

    def without(parts: list[str | int]) -> Candidate:
        candidate = base.edited(same_values=True)
        proto, gone = candidate.model.proto, set(parts)
        for entries in (proto.graph.input, proto.graph.initializer, proto.graph.value_info):
            remove_entries(entries, lambda entry: entry.name in gone)
        remove_entries(proto.graph.sparse_initializer, lambda sparse: sparse.values.name in gone)
        for number in sorted((part for part in gone if isinstance(part, int)), reverse=True):
            del proto.functions[number]
        return candidate

    reducer.apply_most(unused, without)


def drop_metadata(reducer: Reducer) -> None:
    """Drop doc strings, metadata, inner shapes and unused imports, and inline external data."""
    base = reducer.best

    def without(edits: list[Callable[[Model], None]]) -> Candidate | None:
        candidate = base.edited(same_values=True)
        try:
            for edit in edits:
                edit(candidate.model)
        except ForgeError:  # Its external data is missing, which may be the very fault.
            return None
        return candidate

    edits: list[Callable[[Model], None]] = [
        _drop_texts,
        _drop_value_info,
        _drop_imports,
        _inline_data,
    ]
    reducer.apply_most(edits, without)


def _drop_texts(model: Model) -> None:
    proto = model.proto
    for field in ("producer_name", "producer_version", "domain", "model_version", "training_info"):
        proto.ClearField(field)
    owners = [proto, *(site.tensor for site in walk.tensors(proto))]
    for body in (scope.body for scope in walk.scopes(proto)):
        owners += [body, *body.node, *body.value_info]
        if not isinstance(body, FunctionProto):
            owners += [*body.input, *body.output]
    for owner in owners:
        owner.ClearField("doc_string")
        owner.ClearField("metadata_props")


def _drop_value_info(model: Model) -> None:
    for scope in walk.scopes(model.proto):
        scope.body.ClearField("value_info")


def _drop_imports(model: Model) -> None:
    drop_unused_imports(model.proto)


def _inline_data(model: Model) -> None:
    external = [site.tensor for site in walk.tensors(model.proto) if is_external(site.tensor)]
    if external and weight_bytes(model) <= _MOST_INLINED_BYTES:
        for tensor in external:
            model.make_inline(tensor)

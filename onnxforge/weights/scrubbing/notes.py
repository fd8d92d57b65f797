"""Doc strings and metadata: the text that a model runs without."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, TensorProto, TypeProto

from onnxforge.model import markers
from onnxforge.model.external import is_external
from onnxforge.model.outline import Body, Outline
from onnxforge.weights.record import KEY, Record, mark, read_record
from onnxforge.wording import as_text, describe_size

_PRODUCER_FIELDS = ("producer_name", "producer_version", "domain")


def attributes_in(body: Body) -> Iterator[AttributeProto]:
    """Yield the attributes of a body's nodes, and a function's defaults."""
    if isinstance(body.proto, FunctionProto):
        yield from body.proto.attribute_proto
    for node in body.nodes:
        yield from node.attributes


def value_infos(body: Body) -> list[Any]:
    """Return all that a body declares of its values."""
    proto = body.proto
    ends = [*proto.input, *proto.output] if isinstance(proto, GraphProto) else []
    return [*ends, *proto.value_info]


def types_in(body: Body) -> Iterator[TypeProto]:
    """Yield every type in a body, those inside sequences, maps and optionals too."""
    pending = [info.type for info in value_infos(body)]
    for attribute in attributes_in(body):
        pending += [attribute.tp] * attribute.HasField("tp") + attribute.type_protos[:]
    for declared in pending:
        yield declared
        kind = declared.WhichOneof("value")
        if kind in ("sequence_type", "optional_type"):
            pending.append(getattr(declared, kind).elem_type)
        elif kind == "map_type":
            pending.append(declared.map_type.value_type)


def dimensions(declared: TypeProto) -> list[Any]:
    """Return the dimensions of a dense or a sparse tensor's type."""
    return [*declared.tensor_type.shape.dim, *declared.sparse_tensor_type.shape.dim]


def _described(outline: Outline) -> Iterator[Any]:
    """Yield each message that has both a doc string and metadata."""
    yield outline.proto
    for body in outline.all_bodies:
        yield body.proto
        yield from value_infos(body)
        yield from (node.proto for node in body.nodes)
        yield from (site.tensor for site in body.tensors)


def _documented(outline: Outline) -> Iterator[Any]:
    """Yield each message whose doc string is not empty."""
    yield from (message for message in _described(outline) if message.doc_string)
    yield from (a for body in outline.all_bodies for a in attributes_in(body) if a.doc_string)


def _denoted(outline: Outline) -> Iterator[Any]:
    types = (declared for body in outline.all_bodies for declared in types_in(body))
    return (part for each in types for part in (each, *dimensions(each)) if part.denotation)


def _is_marked(message: Any) -> bool:
    return isinstance(message, (TensorProto, AttributeProto)) and markers.has_marker(message)


def find_docs(outline: Outline) -> Iterator[str]:
    """Yield the doc strings and denotations, without the markers of stripping."""
    for message in _documented(outline):
        if _is_marked(message):
            yield (read_record(message) or Record()).doc_string
        else:
            yield as_text(message.doc_string).removesuffix(markers.MARKER).removesuffix("-")
    yield from (as_text(part.denotation) for part in _denoted(outline))


def scrub_docs(outline: Outline) -> None:
    """Remove what `find_docs` finds."""
    was_marked = markers.has_model_marker(outline.proto)
    for message in _documented(outline):
        if _is_marked(message):
            statistics = (read_record(message) or Record()).statistics
            mark(message, markers.recorded_sparsity(message), Record(statistics))
        else:
            message.ClearField("doc_string")
    for part in _denoted(outline):
        part.ClearField("denotation")
    if was_marked:
        markers.mark_model(outline.proto)


def find_metadata(outline: Outline) -> Iterator[str]:
    """Yield the metadata, the producer, and the size of fields that onnx does not know."""
    proto = outline.proto
    yield from (as_text(getattr(proto, field)) for field in _PRODUCER_FIELDS)
    for message in _described(outline):
        for entry in message.metadata_props[:]:
            if entry.key != KEY:
                yield as_text(entry.value) or as_text(entry.key)
    for body in outline.all_bodies:
        for site in body.tensors:
            if site.tensor.external_data and not is_external(site.tensor):
                yield from (as_text(entry.value) for entry in site.tensor.external_data)
    known = ModelProto()
    known.CopyFrom(proto)
    known.DiscardUnknownFields()
    if unknown := proto.ByteSize() - known.ByteSize():
        yield f"{describe_size(unknown)} in unknown fields"


def scrub_metadata(outline: Outline) -> None:
    """Remove what `find_metadata` finds, the model's version, and quantization annotations."""
    for field in (*_PRODUCER_FIELDS, "model_version"):
        outline.proto.ClearField(field)
    outline.proto.DiscardUnknownFields()
    for message in _described(outline):
        record = read_record(message) if _is_marked(message) else None
        message.ClearField("metadata_props")
        if record is not None:
            mark(message, markers.recorded_sparsity(message), record)
        if isinstance(message, GraphProto):
            message.ClearField("quantization_annotation")
        elif isinstance(message, TensorProto) and not is_external(message):
            message.ClearField("external_data")

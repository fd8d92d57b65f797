"""Writes a model's graphs as text, a line for each node, so that text tools can compare them."""

import zlib
from collections.abc import Iterable, Iterator

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

from onnxforge import progress
from onnxforge.errors import ForgeError
from onnxforge.model import Model, walk
from onnxforge.model.descriptions import describe_attribute, is_cut_short, operator_name, quote
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.markers import is_stripped
from onnxforge.show.summary import summarize
from onnxforge.system.payloads import Buffer
from onnxforge.tensors.dtypes import DTYPES, describe_dtype
from onnxforge.tensors.encoding import element_count
from onnxforge.tensors.type_text import describe_tensor, describe_type, format_shape
from onnxforge.wording import as_text

_INDENT = "  "
_SHAPE_ELEMENTS = 8
"""Integer tensors up to this size are shapes and axes, which are part of reading the graph."""


def list_model(model: Model) -> list[str]:
    """Return the lines of the summary, the main graph and each function.

    A checksum stands for the values of a weight, so that a changed weight changes its line.
    """
    with progress.task("Reading weights", len(model.proto.graph.initializer)) as advance:
        lines = list(_graph(model, "graph", model.proto.graph, advance))
    for function in model.proto.functions:
        lines += ["", *_function(model, function)]
    return [*summarize(model).lines(), "", *lines]


def _graph(
    model: Model, title: str, graph: GraphProto, advance: progress.Advance = progress.uncounted
) -> Iterator[str]:
    yield f"{title} {quote(graph.name)} {{"
    yield from _indented(_typed("input", graph.input))
    for tensor in graph.initializer:
        yield f"{_INDENT}weight {as_text(tensor.name)}: {_tensor(model, tensor)}"
        advance(1)
    for sparse in graph.sparse_initializer:
        yield f"{_INDENT}weight {as_text(sparse.values.name)}: {_sparse(model, sparse)}"
    yield from _indented(_nodes(model, graph))
    yield from _indented(_typed("output", graph.output))
    yield "}"


def _function(model: Model, function: FunctionProto) -> Iterator[str]:
    parameters = [
        *map(as_text, function.input),
        *(f"@{as_text(name)}" for name in function.attribute),
        *(f"@{_attribute(model, default)}" for default in function.attribute_proto),
    ]
    yield f"function {walk.function_label(function)}({', '.join(parameters)}) {{"
    yield from _indented(_nodes(model, function))
    yield from (f"{_INDENT}output {as_text(name)}" for name in function.output)
    yield "}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)


def _typed(keyword: str, values: Iterable[ValueInfoProto]) -> Iterator[str]:
    return (f"{keyword} {as_text(value.name)}: {describe_type(value.type)}" for value in values)


def _nodes(model: Model, body: GraphProto | FunctionProto) -> Iterator[str]:
    declared = {value.name: f": {describe_type(value.type)}" for value in body.value_info}
    for node in body.node:
        outputs = ", ".join((as_text(name) or "_") + declared.get(name, "") for name in node.output)
        name = f"  # {as_text(node.name)}" if node.name else ""
        yield f"{outputs} = {operator_name(node)}({', '.join(_arguments(model, node))}){name}"
        for attribute, graph in walk.subgraphs(node):
            yield from _indented(_graph(model, attribute, graph))


def _arguments(model: Model, node: NodeProto) -> Iterator[str]:
    yield from (as_text(name) or "_" for name in node.input)
    for attribute in node.attribute:
        if not (attribute.HasField("g") or attribute.graphs):
            yield _attribute(model, attribute)


def _attribute(model: Model, attribute: AttributeProto) -> str:
    if attribute.HasField("t"):
        value = _tensor(model, attribute.t)
    elif attribute.HasField("sparse_tensor"):
        value = _sparse(model, attribute.sparse_tensor)
    elif attribute.tensors:
        value = f"[{', '.join(_tensor(model, tensor) for tensor in attribute.tensors)}]"
    elif is_cut_short(attribute):
        value = f"{describe_attribute(attribute)} {_checksum([attribute.SerializeToString()])}"
    else:
        value = describe_attribute(attribute)
    return f"{as_text(attribute.name)}={value}"


def _sparse(model: Model, sparse: SparseTensorProto) -> str:
    dense = describe_dtype(sparse.values.data_type) + format_shape(sparse.dims)
    return f"{dense} sparse: {_tensor(model, sparse.values)} at {_tensor(model, sparse.indices)}"


def _tensor(model: Model, tensor: TensorProto) -> str:
    return f"{describe_tensor(tensor)} {_contents(model, tensor)}"


def _contents(model: Model, tensor: TensorProto) -> str:
    if is_stripped(tensor):
        return "stripped"
    if is_external(tensor):
        # git hands textconv a copy of the model alone, so the text must not depend on the data.
        return f"in {quote(external_entries(tensor).get('location', ''))}"
    try:
        if _is_part_of_graph(tensor):
            return f"{{{', '.join(map(_element, model.array(tensor).flat))}}}"
        if tensor.data_type == TensorProto.STRING:
            return _checksum(b"%d:%s" % (len(item), item) for item in tensor.string_data)
        return _checksum(model.whole_payload(tensor).chunks())
    except ForgeError:
        return "unreadable"  # Saying why is the job of `validate`.


def _checksum(chunks: Iterable[Buffer]) -> str:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return f"crc32:{checksum:08x}"


def _is_part_of_graph(tensor: TensorProto) -> bool:
    is_index = tensor.data_type in (TensorProto.INT64, TensorProto.INT32) and len(tensor.dims) < 2
    return tensor.data_type in DTYPES and element_count(tensor) <= (
        _SHAPE_ELEMENTS if is_index else 1
    )


def _element(value: object) -> str:
    return quote(value) if isinstance(value, str) else str(value)

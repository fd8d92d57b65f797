"""Short texts for the parts of a model, for `show` and for differences."""

from collections.abc import Iterable

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto

from onnxforge.model.walk import scopes
from onnxforge.operators.table import canonical_domain
from onnxforge.tensors.type_text import describe_tensor, describe_type
from onnxforge.wording import as_text, count_of

LONGEST_STRING = 80
LONGEST_LIST = 16


def quote(value: object) -> str:
    """Return a field's value, a number, a string or a list of them, cut short if it is long."""
    if isinstance(value, str | bytes):
        text = as_text(value)
        return repr(text) if len(text) <= LONGEST_STRING else f"{text[:LONGEST_STRING]!r}..."
    if isinstance(value, float):
        return str(np.float32(value))  # Every float field that gets here has 32 bits.
    if isinstance(value, Iterable):
        items = list(value)
        rest = f", ... {len(items):,} in all" if len(items) > LONGEST_LIST else ""
        return f"[{', '.join(map(quote, items[:LONGEST_LIST]))}{rest}]"
    return str(value)


SIMPLE_ATTRIBUTE_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}


def is_cut_short(attribute: AttributeProto) -> bool:
    """Tell whether `describe_attribute` leaves out part of a string or a list."""
    lists = (attribute.floats, attribute.ints, attribute.strings)
    return any(len(items) > LONGEST_LIST for items in lists) or any(
        len(as_text(text)) > LONGEST_STRING for text in (attribute.s, *attribute.strings)
    )


def describe_attribute(attribute: AttributeProto) -> str:
    """Return an attribute's value. Of a tensor this gives the type alone, of a graph its size."""
    if attribute.ref_attr_name:
        return f"@{as_text(attribute.ref_attr_name)}"
    if attribute.type in SIMPLE_ATTRIBUTE_FIELDS:
        return quote(getattr(attribute, SIMPLE_ATTRIBUTE_FIELDS[attribute.type]))
    match attribute.type:
        case AttributeProto.TENSOR:
            return describe_tensor(attribute.t)
        case AttributeProto.GRAPH:
            return f"graph of {count_of(len(attribute.g.node), 'node')}"
        case AttributeProto.TYPE_PROTO:
            return describe_type(attribute.tp)
    return f"<{AttributeProto.AttributeType.Name(attribute.type).lower()}>"


def operator_name(node: NodeProto) -> str:
    """Return the node's operator, after its domain unless that is the default one."""
    domain = f"{as_text(node.domain)}." if canonical_domain(node.domain) else ""
    overload = f":{as_text(node.overload)}" if node.overload else ""
    return f"{domain}{as_text(node.op_type)}{overload}"


def operator_names(model: ModelProto) -> set[str]:
    """Return the operators of all the model's graphs and functions."""
    return {operator_name(node) for scope in scopes(model) for node in scope.body.node}


def describe_node(node: NodeProto) -> str:
    """Return a node as "c = MatMul(a, b)"."""
    outputs, inputs = (", ".join(map(as_text, names)) for names in (node.output, node.input))
    return f"{outputs} = {operator_name(node)}({inputs})"

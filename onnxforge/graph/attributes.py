"""Attributes: from a recipe's arguments to graphsurgeon's values, and from those to protobuf.

The operator's schema decides the type wherever the value suits it, so `alpha=1` is a float and
`axes=[]` a list of ints. A value that does not suit it keeps its own type, for `validate` to find.
"""

import enum
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from onnxforge.graph import gs_types
from onnxforge.graph.errors import GraphError
from onnxforge.graph.lazy_values import ProtoValues
from onnxforge.graph.literals import to_array
from onnxforge.graph.values import Initializer, dtype_number
from onnxforge.operators.registry import DTYPE_ATTRIBUTES

# Each type: the Python classes that stand for it, its field, its plural and the plural's field.
_TYPES: dict[int, tuple[type | tuple[type, ...], str, int, str]] = {
    AttributeProto.INT: (int, "i", AttributeProto.INTS, "ints"),
    AttributeProto.FLOAT: ((int, float), "f", AttributeProto.FLOATS, "floats"),
    AttributeProto.STRING: ((str, bytes), "s", AttributeProto.STRINGS, "strings"),
    AttributeProto.TENSOR: (gs_types.Constant, "t", AttributeProto.TENSORS, "tensors"),
    AttributeProto.GRAPH: (
        (gs_types.SurgeonGraph, onnx.GraphProto),
        "g",
        AttributeProto.GRAPHS,
        "graphs",
    ),
    AttributeProto.SPARSE_TENSOR: (
        onnx.SparseTensorProto,
        "sparse_tensor",
        AttributeProto.SPARSE_TENSORS,
        "sparse_tensors",
    ),
    AttributeProto.TYPE_PROTO: (onnx.TypeProto, "tp", AttributeProto.TYPE_PROTOS, "type_protos"),
}
_SINGULAR = {plural: singular for singular, (_, _, plural, _) in _TYPES.items()}
_PLAIN = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING)
_PLAIN_CLASSES = frozenset({int, float, str})
_TENSOR_LITERALS = (int, float, complex, str, bytes, list, tuple, range, np.generic)

Filler = Callable[[Any, Any], None]
"""Fills an empty `TensorProto` or `GraphProto` from a graphsurgeon constant or graph."""


def is_plain(value: object) -> bool:
    """Tell whether a value is a Python number or string, or a flat list of those."""
    if type(value) is list:
        return _PLAIN_CLASSES.issuperset(map(type, value))
    return type(value) in _PLAIN_CLASSES


def normalize(key: str, value: Any, wanted: int | None) -> Any:
    """Turn an argument into the value that a graphsurgeon node holds for it."""
    if wanted == AttributeProto.INT and type(value) is int:
        return value
    if wanted == AttributeProto.INTS and is_plain(value) and type(value) is list:
        return list(value)
    if isinstance(value, gs_types.Node.AttributeRef | AttributeProto):
        return value
    if wanted == AttributeProto.TENSOR and isinstance(value, _TENSOR_LITERALS):
        value = to_array(value)
    if wanted in _PLAIN or _SINGULAR.get(wanted or 0) in _PLAIN:
        value = _as_python(key, value, is_scalar=wanted in _PLAIN)
    if wanted == AttributeProto.INT and key in DTYPE_ATTRIBUTES and isinstance(value, str):
        return dtype_number(value)
    if wanted == AttributeProto.SPARSE_TENSOR and isinstance(value, gs_types.Constant):
        return value._values.tensor
    if isinstance(value, list | tuple | range):
        return [_item(item, wanted == AttributeProto.FLOATS) for item in value]
    return _item(value, wanted == AttributeProto.FLOAT)


def _as_python(key: str, value: Any, is_scalar: bool) -> Any:
    """Unwrap what would be an input in a newer opset."""
    if isinstance(value, gs_types.Constant):
        value = value.values
    if isinstance(value, np.ndarray):
        return value.item() if is_scalar and value.size == 1 else value.tolist()
    if key == "k" and isinstance(value, list) and len(value) == 1:
        return value[0]
    return value


def _item(value: Any, wants_float: bool) -> Any:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int):
        return float(value) if wants_float else int(value)
    if isinstance(value, np.ndarray):
        return Initializer("", to_array(value))
    if isinstance(value, onnx.TensorProto):
        return Initializer(value.name, ProtoValues(value))
    if isinstance(value, type | np.dtype):
        return dtype_number(value)
    return value


def attribute_type(key: str, value: Any, wanted: int | None = None) -> int:
    """Give the `AttributeProto` type of a normalized value."""
    if isinstance(value, list) and not value:
        return wanted if wanted is not None and wanted in _SINGULAR else AttributeProto.INTS
    for singular, (classes, _, plural, _) in _TYPES.items():
        if isinstance(value, classes):
            return singular
        if isinstance(value, list) and all(isinstance(item, classes) for item in value):
            return plural
    if isinstance(value, gs_types.Variable):
        raise GraphError(
            f"{key!r} is not an input at this opset, so it cannot take the computed value "
            f"{value.name!r}. Give a literal, or build for a newer opset."
        )
    raise GraphError(f"The attribute {key!r} cannot hold {reprlib.repr(value)}.")


def write_attribute(
    proto: AttributeProto, key: str, value: Any, wanted: int | None, fill: Filler
) -> None:
    """Write a normalized value into an empty attribute."""
    if isinstance(value, AttributeProto):
        proto.CopyFrom(value)
        proto.name = key
        return
    proto.name = key
    if isinstance(value, gs_types.Node.AttributeRef):
        proto.ref_attr_name = value.name
        kind = wanted or gs_types.convert_to_onnx_attr_type(value.type) or 0
    else:
        kind = attribute_type(key, value, wanted)
        try:
            _write_value(proto, kind, value, fill)
        except ValueError as error:
            raise GraphError(f"The attribute {key!r} cannot hold its value: {error}") from error
    proto.type = kind  # type: ignore[assignment]


def _write_value(proto: AttributeProto, kind: int, value: Any, fill: Filler) -> None:
    if kind in _PLAIN:
        setattr(proto, _TYPES[kind][1], _encoded(value))
    elif kind in _TYPES:
        _write_message(getattr(proto, _TYPES[kind][1]), value, fill)
    elif _SINGULAR[kind] in _PLAIN:
        getattr(proto, _TYPES[_SINGULAR[kind]][3]).extend(map(_encoded, value))
    else:
        for item in value:
            _write_message(getattr(proto, _TYPES[_SINGULAR[kind]][3]).add(), item, fill)


def _encoded(item: Any) -> Any:
    return item.encode() if isinstance(item, str) else item


def _write_message(message: Any, value: Any, fill: Filler) -> None:
    message.SetInParent()
    if isinstance(value, gs_types.Constant | gs_types.SurgeonGraph):
        fill(message, value)
    else:
        message.CopyFrom(value)

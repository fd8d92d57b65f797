"""Reads attributes and stored tensors into the values that kernels take."""

from typing import Any

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto

from onnxforge.backends.reference.kernels import Array
from onnxforge.model import Model

_SCALARS = {AttributeProto.FLOAT: "f", AttributeProto.INT: "i", AttributeProto.TYPE_PROTO: "tp"}
_LISTS = {AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints"}


def attribute_value(attribute: AttributeProto, model: Model) -> Any:
    """Return the value of an attribute that is not a graph."""
    kind = attribute.type
    if kind in _SCALARS:
        return getattr(attribute, _SCALARS[kind])
    if kind in _LISTS:
        return getattr(attribute, _LISTS[kind])[:]
    if kind == AttributeProto.STRING:
        return _text(attribute.s)
    if kind == AttributeProto.STRINGS:
        return [_text(item) for item in attribute.strings]
    if kind == AttributeProto.TENSOR:
        return stored_array(attribute.t, model)
    if kind == AttributeProto.SPARSE_TENSOR:
        return dense_array(attribute.sparse_tensor, model)
    raise NotImplementedError(f"attribute '{attribute.name}' is of a kind that it cannot read")


def stored_array(tensor: TensorProto, model: Model) -> Array:
    """Return a tensor's values, read-only, since every run shares them."""
    return read_only(model.array(tensor))


def dense_array(sparse: SparseTensorProto, model: Model) -> Array:
    """Return a sparse tensor with its zeros filled in."""
    values, indices = model.array(sparse.values), model.array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return read_only(dense)


def read_only(array: Array) -> Array:
    """Return a view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")

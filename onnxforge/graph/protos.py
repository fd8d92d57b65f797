"""Writes one graphsurgeon node or constant as protobuf, for the export and for inference."""

from typing import Any

import numpy as np
import onnx

from onnxforge.graph import gs_types
from onnxforge.graph.arguments import OperatorSignature
from onnxforge.graph.attributes import Filler, normalize, write_attribute
from onnxforge.graph.lazy_values import PayloadValues
from onnxforge.graph.values import Initializer
from onnxforge.model import Model
from onnxforge.system.payloads import MemoryPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import encode, make_tensor


def node_fields(node: gs_types.Node) -> dict[str, Any]:
    """Give the fields of a `NodeProto`, but for its attributes. None leaves a field unset."""
    return {
        "input": [tensor.name for tensor in node.inputs],
        "output": [tensor.name for tensor in node.outputs],
        "name": node.name or None,
        "op_type": node.op,
        "domain": node.domain or None,
    }


def write_attributes(
    proto: onnx.NodeProto, attrs: dict[str, Any], signature: OperatorSignature, fill: Filler
) -> None:
    """Add attributes in the order of their names."""
    for key in sorted(attrs):
        wanted = signature.attributes.get(key)
        # A recipe may have edited `attrs` since the builder normalized them.
        value = normalize(key, attrs[key], wanted)
        write_attribute(proto.attribute.add(), key, value, wanted, fill)


def write_tensor(
    proto: onnx.TensorProto, name: str, constant: gs_types.Constant, model: Model
) -> None:
    """Fill an empty tensor. Large data stays outside it, among the payloads of `model`."""
    values = constant._values
    if isinstance(values, PayloadValues):
        proto.data_type = values.lazy.dtype.number
        proto.dims.extend(values.shape)
        model.set_payload(proto, values.lazy.payload)
    elif isinstance(values, gs_types.LazyValues):
        assert isinstance(values.tensor, onnx.TensorProto)
        proto.CopyFrom(values.tensor)
    else:
        _write_array(proto, constant, model)
    if name:
        proto.name = name
    else:
        proto.ClearField("name")


def _write_array(proto: onnx.TensorProto, constant: gs_types.Constant, model: Model) -> None:
    array = np.asarray(constant.values)
    dtype = dtype_of(constant.export_dtype)
    wants_typed_field = isinstance(constant, Initializer) and constant.typed_field
    if dtype.number != onnx.TensorProto.STRING:
        array = array.astype(dtype.numpy, copy=False)
    if wants_typed_field or dtype.number == onnx.TensorProto.STRING:
        proto.CopyFrom(make_tensor("", array, typed_field=True))
    else:
        proto.data_type = dtype.number
        proto.dims.extend(array.shape)
        model.set_payload(proto, MemoryPayload(encode(array)))


def sparse_tensor_of(constant: gs_types.Constant) -> onnx.SparseTensorProto | None:
    """Give the proto of a sparse constant, or None for a dense one."""
    values = constant._values
    if isinstance(values, gs_types.SparseValues):
        assert isinstance(values.tensor, onnx.SparseTensorProto)
        return values.tensor
    return None

"""Writes types and shapes as every message and listing gives them."""

from collections.abc import Iterable

from onnx import TensorProto, TensorShapeProto, TypeProto

from onnxforge.tensors.dtypes import describe_dtype
from onnxforge.wording import as_text


def format_shape(shape: Iterable[object] | None) -> str:
    """Return a shape as "[batch,?,3]", or "[...]" if the rank is unknown."""
    if shape is None:
        return "[...]"
    return "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"


def describe_tensor(tensor: TensorProto) -> str:
    """Return the type of a stored tensor as "float32[4,5]"."""
    return describe_dtype(tensor.data_type) + format_shape(tensor.dims)


def describe_type(value_type: TypeProto) -> str:
    """Return a declared type as "float32[batch,3]" or "sequence<int64[?]>"."""
    match value_type.WhichOneof("value"):
        case "tensor_type":
            return _tensor_type(value_type.tensor_type)
        case "sparse_tensor_type":
            return f"sparse<{_tensor_type(value_type.sparse_tensor_type)}>"
        case "sequence_type":
            return f"sequence<{describe_type(value_type.sequence_type.elem_type)}>"
        case "optional_type":
            return f"optional<{describe_type(value_type.optional_type.elem_type)}>"
        case "map_type":
            key = describe_dtype(value_type.map_type.key_type)
            return f"map<{key},{describe_type(value_type.map_type.value_type)}>"
        case None:
            return "untyped"
    return "opaque"


def _tensor_type(tensor: TypeProto.Tensor | TypeProto.SparseTensor) -> str:
    shape = map(_size, tensor.shape.dim) if tensor.HasField("shape") else None
    return describe_dtype(tensor.elem_type) + format_shape(shape)


def _size(dim: TensorShapeProto.Dimension) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") else as_text(dim.dim_param) or None

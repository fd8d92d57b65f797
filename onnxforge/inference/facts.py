"""What is known about a value before the model runs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from onnx import SparseTensorProto, TensorProto, TypeProto, numpy_helper

from onnxforge.errors import ForgeError
from onnxforge.tensors.dtypes import describe_dtype, dtype_of
from onnxforge.tensors.type_text import format_shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from onnxforge.model import Model

Kind = Literal["tensor", "sparse_tensor", "sequence", "optional", "map", "opaque", "unknown"]
Dim = int | str | None
Shape = tuple[Dim, ...]
Item = int | float | str | None

INDEX_TYPES = frozenset({TensorProto.INT32, TensorProto.INT64})
FLOAT_TYPES = frozenset({TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16})
_OTHER_TRACKED_TYPES = FLOAT_TYPES | {TensorProto.BOOL, TensorProto.INT16}

# Shapes, axes and indices are integers; other types matter only as scalars and short vectors,
# such as the limits of a Range and the scales of a Resize.
MAX_INDEX_ITEMS = 1024
_MAX_OTHER_ITEMS = 16
_MAX_BOUNDED_ITEMS = 1 << 16
_MAX_TRACKED_RANK = 8

# Exporters write these for any unknown size, so two of them need not be equal.
_NAMELESS = frozenset({"", "?", "*", "-1", "None", "none", "unknown", "dynamic"})


class ValueFacts(NamedTuple):
    """The type, shape and contents of a value, as far as they are known.

    A tuple rather than a dataclass, because every node hashes its inputs to find a cached result.
    """

    kind: Kind = "unknown"
    #: The element type, or a map's key type; 0 if unknown.
    dtype: int = 0
    #: Sizes, symbols, and None for an unknown size; None if even the rank is unknown.
    shape: Shape | None = None
    #: What a sequence, optional or map holds.
    element: ValueFacts | None = None
    #: A small tensor's items, flat. A string is a symbolic size, and None an unknown item.
    contents: tuple[Item, ...] | None = None
    #: The least and greatest item of an integer constant that is too large for `contents`.
    bounds: tuple[int, int] | None = None
    #: The number of items in a sequence, or 0 for an optional that is known to be empty.
    length: int | None = None

    @staticmethod
    def tensor(dtype: int, shape: Iterable[Dim] | None = None) -> ValueFacts:
        """A tensor with unknown contents."""
        return ValueFacts("tensor", dtype, None if shape is None else tuple(shape))

    @staticmethod
    def from_type(proto: TypeProto) -> ValueFacts:
        """What a declared type says. A negative size counts as unknown."""
        match proto.WhichOneof("value"):
            case "tensor_type":
                return ValueFacts(
                    "tensor", proto.tensor_type.elem_type, _read_shape(proto.tensor_type)
                )
            case "sparse_tensor_type":
                sparse = proto.sparse_tensor_type
                return ValueFacts("sparse_tensor", sparse.elem_type, _read_shape(sparse))
            case "sequence_type":
                return ValueFacts(
                    "sequence", element=ValueFacts.from_type(proto.sequence_type.elem_type)
                )
            case "optional_type":
                return ValueFacts(
                    "optional", element=ValueFacts.from_type(proto.optional_type.elem_type)
                )
            case "map_type":
                element = ValueFacts.from_type(proto.map_type.value_type)
                return ValueFacts("map", proto.map_type.key_type, element=element)
            case "opaque_type":
                return ValueFacts("opaque")
        return UNKNOWN

    @staticmethod
    def from_array(array: NDArray[Any]) -> ValueFacts:
        """A constant, with its contents if it is small."""
        dtype = dtype_of(array.dtype).number
        return _constant(dtype, array)

    @staticmethod
    def from_tensor(tensor: TensorProto, model: Model | None = None) -> ValueFacts:
        """A stored constant. Its data is read only if it is small, through `model` if given."""
        dtype, dims = tensor.data_type, tuple(tensor.dims[:])
        unread, is_worth_reading = _stored_type(dtype, dims)
        array = _read(tensor, model) if is_worth_reading else None
        return unread if array is None else _constant(dtype, array)

    @staticmethod
    def from_sparse(sparse: SparseTensorProto) -> ValueFacts:
        """The dense tensor that a sparse constant stands for."""
        shape = (None if size < 0 else size for size in sparse.dims)
        return ValueFacts.tensor(sparse.values.data_type, shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size in it is a known number."""
        known = tuple(size for size in self.shape or () if isinstance(size, int))
        return known if known == self.shape else None

    @property
    def scalar(self) -> int | float | None:
        """The only item, if there is exactly one and it is a known number or boolean."""
        if self.contents is None or len(self.contents) != 1:
            return None
        item = self.contents[0]
        return None if isinstance(item, str) else item

    def without_contents(self) -> ValueFacts:
        """The type and shape alone."""
        return ValueFacts(self.kind, self.dtype, self.shape, self.element)

    def without_dtype(self) -> ValueFacts:
        """A tensor's shape alone."""
        return ValueFacts.tensor(0, self.shape) if self.kind == "tensor" else UNKNOWN

    def without_shape(self) -> ValueFacts:
        """The type alone, at every depth."""
        element = None if self.element is None else self.element.without_shape()
        return ValueFacts(self.kind, self.dtype, None, element)

    def to_type(self) -> TypeProto:
        """The type and shape as onnx declares them."""
        proto = TypeProto()
        element = self.element or UNKNOWN
        match self.kind:
            case "tensor":
                _write_tensor_type(proto.tensor_type, self)
            case "sparse_tensor":
                _write_tensor_type(proto.sparse_tensor_type, self)
            case "sequence":
                proto.sequence_type.elem_type.CopyFrom(element.to_type())
            case "optional":
                proto.optional_type.elem_type.CopyFrom(element.to_type())
            case "map":
                proto.map_type.key_type = self.dtype
                proto.map_type.value_type.CopyFrom(element.to_type())
            case "opaque":
                proto.opaque_type.SetInParent()
        return proto

    def __str__(self) -> str:
        dtype = describe_dtype(self.dtype) if self.dtype else "tensor"
        match self.kind:
            case "tensor":
                return dtype + format_shape(self.shape)
            case "sparse_tensor":
                return f"sparse<{dtype}{format_shape(self.shape)}>"
            case "sequence" | "optional":
                return f"{self.kind}<{self.element or UNKNOWN}>"
            case "map":
                return f"map<{dtype}, {self.element or UNKNOWN}>"
        return self.kind


UNKNOWN = ValueFacts()


@lru_cache(maxsize=1024)
def _stored_type(dtype: int, dims: tuple[int, ...]) -> tuple[ValueFacts, bool]:
    """What a stored tensor's header tells, and whether its values would tell more."""
    if dims and min(dims) < 0:
        return ValueFacts.tensor(dtype, (None if size < 0 else size for size in dims)), False
    bounded = dtype in INDEX_TYPES and _has_at_most(_MAX_BOUNDED_ITEMS, dims)
    return ValueFacts("tensor", dtype, dims), bounded or is_tracked(dtype, dims)


def with_shape(tensor: ValueFacts, shape: Shape | None) -> ValueFacts:
    """A tensor of the same type, with a shape that was worked out."""
    if shape is None:
        return ValueFacts.tensor(tensor.dtype)
    # Claimed sizes can add up to more than a file can state.
    stated = (None if isinstance(dim, int) and not 0 <= dim < 2**63 else dim for dim in shape)
    return ValueFacts.tensor(tensor.dtype, stated)


def is_tracked(dtype: int, sizes: tuple[int, ...]) -> bool:
    """Whether the items of such a tensor are worth following through the graph."""
    if dtype in INDEX_TYPES:
        return _has_at_most(MAX_INDEX_ITEMS, sizes)
    is_vector = len(sizes) <= 1 and dtype in _OTHER_TRACKED_TYPES
    return is_vector and _has_at_most(_MAX_OTHER_ITEMS, sizes)


def unequal(first: Item, second: Item) -> bool:
    """Whether two sizes are both numbers, and not the same."""
    return isinstance(first, int) and isinstance(second, int) and first != second


def conflict(declared: ValueFacts, inferred: ValueFacts) -> Literal["type", "shape"] | None:
    """How two descriptions of one value contradict each other, if they do."""
    if declared.kind == "unknown" or inferred.kind == "unknown":
        return None
    if declared.kind != inferred.kind:
        return "type"
    if declared.dtype and inferred.dtype and declared.dtype != inferred.dtype:
        return "type"
    if declared.element is not None and inferred.element is not None:
        return conflict(declared.element, inferred.element)
    if declared.shape is None or inferred.shape is None:
        return None
    if len(declared.shape) != len(inferred.shape):
        return "shape"
    return "shape" if any(map(unequal, declared.shape, inferred.shape)) else None


def merge(declared: ValueFacts, inferred: ValueFacts) -> ValueFacts:
    """All that either description knows. Where they conflict, `inferred` stands."""
    if inferred.kind == "unknown":
        return declared
    if declared == inferred or declared.kind == "unknown" or conflict(declared, inferred):
        return inferred
    if declared.shape is None or inferred.shape is None:
        shape = declared.shape if inferred.shape is None else inferred.shape
    else:
        shape = tuple(map(better_dim, declared.shape, inferred.shape))
    element = inferred.element
    if declared.element is not None:
        element = merge(declared.element, element or UNKNOWN)
    return inferred._replace(dtype=inferred.dtype or declared.dtype, shape=shape, element=element)


def better_dim(first: Dim, second: Dim) -> Dim:
    """The more exact of two descriptions of one size; the second on a tie."""
    if second is None or (isinstance(first, int) and isinstance(second, str)):
        return first
    return second


def union(first: ValueFacts, second: ValueFacts) -> ValueFacts:
    """What holds of a value that may be either."""
    if first == second:
        return first
    if first.kind != second.kind:
        return UNKNOWN
    shape = None
    if (
        first.shape is not None
        and second.shape is not None
        and len(first.shape) == len(second.shape)
    ):
        pairs = zip(first.shape, second.shape, strict=True)
        shape = tuple(one if one == other else None for one, other in pairs)
    element = None
    if first.element is not None and second.element is not None:
        element = union(first.element, second.element)
    return ValueFacts(first.kind, first.dtype if first.dtype == second.dtype else 0, shape, element)


def _has_at_most(count: int, sizes: tuple[int, ...]) -> bool:
    # An empty tensor may claim any size on its other axes, which numpy could not hold.
    return len(sizes) <= _MAX_TRACKED_RANK and math.prod(size or 1 for size in sizes) <= count


def _constant(dtype: int, array: NDArray[Any]) -> ValueFacts:
    if is_tracked(dtype, array.shape):
        return ValueFacts("tensor", dtype, array.shape, contents=tuple(array.ravel().tolist()))
    if dtype in INDEX_TYPES and 0 < array.size <= _MAX_BOUNDED_ITEMS:
        return ValueFacts("tensor", dtype, array.shape, bounds=(int(array.min()), int(array.max())))
    return ValueFacts("tensor", dtype, array.shape)


def _read(tensor: TensorProto, model: Model | None) -> NDArray[Any] | None:
    """A tensor's data, or None if it is stripped or damaged, which is for others to report."""
    try:
        if model is not None:
            return model.array(tensor)
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
    except (ForgeError, ValueError, OSError):
        return None
    return None


def _read_shape(proto: TypeProto.Tensor | TypeProto.SparseTensor) -> Shape | None:
    if not proto.HasField("shape"):
        return None
    shape: list[Dim] = []
    for dim in proto.shape.dim:
        if dim.HasField("dim_value"):
            shape.append(dim.dim_value if dim.dim_value >= 0 else None)
        else:
            symbol = dim.dim_param
            shape.append(symbol if isinstance(symbol, str) and symbol not in _NAMELESS else None)
    return tuple(shape)


def _write_tensor_type(proto: TypeProto.Tensor | TypeProto.SparseTensor, value: ValueFacts) -> None:
    proto.elem_type = value.dtype
    if value.shape is None:
        return
    proto.shape.SetInParent()
    for size in value.shape:
        dim = proto.shape.dim.add()
        if isinstance(size, str):
            dim.dim_param = size
        elif size is not None:
            dim.dim_value = size

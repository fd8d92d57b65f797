"""Converts between numpy arrays and the two ways in which a TensorProto stores values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.system.payloads import Buffer
from onnxforge.tensors.dtypes import DType, dtype_of

TYPED_FIELDS = (
    "float_data",
    "int32_data",
    "string_data",
    "int64_data",
    "double_data",
    "uint64_data",
)
_ENTRY_TYPES = {
    "float_data": "<f4",
    "double_data": "<f8",
    "int32_data": "<i4",
    "int64_data": "<i8",
    "uint64_data": "<u8",
}


def element_count(tensor: TensorProto) -> int:
    """Return the number of elements that the tensor's dims claim."""
    return math.prod(tensor.dims)


def expected_size(tensor: TensorProto) -> int:
    """Return the bytes that the tensor's dims and dtype call for in `raw_data`."""
    return dtype_of(tensor.data_type).raw_size(element_count(tensor))


def make_tensor(name: str, array: NDArray[Any], *, typed_field: bool = False) -> TensorProto:
    """Return a self-contained tensor of `array`, in `raw_data` or in its dtype's typed field."""
    dtype = dtype_of(array.dtype)
    tensor = TensorProto(dims=array.shape, data_type=dtype.number)
    if name:
        tensor.name = name
    if dtype.kind == "string":
        tensor.string_data.extend(_encode_string(item) for item in array.ravel().tolist())
    elif typed_field:
        fill_typed_field(tensor, encode(array))
    else:
        tensor.raw_data = bytes(encode(array))
    return tensor


def _encode_string(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str):
        raise ForgeError(f"a string tensor cannot hold {item!r}")
    try:
        return item.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise ForgeError(f"the string {item!r} cannot be written as UTF-8") from error


def decode_strings(tensor: TensorProto) -> NDArray[Any]:
    """Return the elements of a string tensor, flat. Bytes that are not UTF-8 survive as escapes."""
    strings = [item.decode("utf-8", "surrogateescape") for item in tensor.string_data]
    return np.array(strings, dtype=object)


def encode(array: NDArray[Any]) -> memoryview:
    """Return the values of `array` as `raw_data` lays them out, without a copy where possible."""
    dtype = dtype_of(array.dtype)
    if dtype.kind == "string":
        raise ForgeError("strings have no raw_data form")
    octets = np.ascontiguousarray(array, dtype=dtype.numpy).reshape(-1).view(np.uint8)
    return (_pack_bits(octets, dtype.bits) if dtype.bits < 8 else octets).data


def decode(data: Buffer, dtype: DType, shape: Sequence[int]) -> NDArray[Any]:
    """Return the array that `data` lays out as `raw_data` does. It may be a read-only view."""
    octets = np.frombuffer(data, np.uint8)
    if dtype.bits < 8:
        octets = _unpack_bits(octets, dtype.bits, math.prod(shape))
    return octets.view(dtype.numpy).reshape(tuple(shape))


def _group_layout(bits: int) -> tuple[int, int, type[np.unsignedinteger[Any]]]:
    """Return the elements and bytes in the shortest whole-byte run, and a word that holds it."""
    group_bits = math.lcm(bits, 8)
    return group_bits // bits, group_bits // 8, np.uint8 if group_bits == 8 else np.uint32


def _pack_bits(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    per_group, group_bytes, word = _group_layout(bits)
    words = np.zeros(-(-codes.size // per_group), word)
    for position in range(per_group):
        column = (codes[position::per_group] & (2**bits - 1)).astype(word)
        words[: column.size] |= column << (bits * position)
    packed = words.view(np.uint8).reshape(-1, words.itemsize)[:, :group_bytes].reshape(-1)
    return np.ascontiguousarray(packed[: (codes.size * bits + 7) // 8])


def _unpack_bits(packed: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    per_group, group_bytes, word = _group_layout(bits)
    words = np.zeros(-(-packed.size // group_bytes), word)
    for position in range(group_bytes):
        column = packed[position::group_bytes].astype(word)
        words[: column.size] |= column << (8 * position)
    codes = np.empty((words.size, per_group), np.uint8)
    for position in range(per_group):
        codes[:, position] = (words >> (bits * position)) & (2**bits - 1)
    return codes.reshape(-1)[:count]


def _entry_layout(dtype: DType) -> str:
    """Return the numpy type of the piece of `raw_data` that one typed-field entry holds."""
    if dtype.field in ("float_data", "double_data"):
        return _ENTRY_TYPES[dtype.field]
    signed = dtype.kind == "int" and dtype.bits >= 8
    return f"<{'i' if signed else 'u'}{max(dtype.bits // 8, 1)}"


def read_typed_field(tensor: TensorProto) -> memoryview:
    """Return what the tensor's typed field holds, laid out as in `raw_data`."""
    dtype = dtype_of(tensor.data_type)
    field = getattr(tensor, dtype.field)
    entries = np.fromiter(field, _ENTRY_TYPES[dtype.field], len(field))
    octets = entries.astype(_entry_layout(dtype), copy=False).view(np.uint8)
    # Only 6-bit types are packed in raw_data yet take one entry for each element.
    return (_pack_bits(octets, 6) if dtype.bits == 6 else octets).data


def fill_typed_field(tensor: TensorProto, data: Buffer) -> None:
    """Append `data`, laid out as in `raw_data`, to the tensor's typed field."""
    dtype = dtype_of(tensor.data_type)
    entries = np.frombuffer(data, _entry_layout(dtype))
    if dtype.bits == 6:
        entries = _unpack_bits(entries, 6, element_count(tensor))
    getattr(tensor, dtype.field).extend(entries.tolist())

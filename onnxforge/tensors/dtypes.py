"""The element types of ONNX: how each is named, stored and seen by numpy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.wording import suggest

DTypeKind = Literal["float", "int", "uint", "bool", "complex", "string"]


@dataclass(frozen=True)
class DType:
    """One element type."""

    number: int
    onnx_name: str
    """Its name in `TensorProto`, in lower case: "float", "double", "float8e4m3fn"."""
    numpy: np.dtype[Any]
    kind: DTypeKind
    bits: int
    """The width of one element in `raw_data`; 0 for strings, which cannot be stored there."""
    field: str
    """The typed field that holds its values when `raw_data` does not."""
    ir_version: int
    """The first IR version that has it."""

    def __hash__(self) -> int:
        return self.number

    @cached_property
    def name(self) -> str:
        """The name that messages use: ONNX's, but with the width of float32 and float64."""
        return {"float": "float32", "double": "float64"}.get(self.onnx_name, self.onnx_name)

    def raw_size(self, count: int) -> int:
        """Return the bytes that `count` elements take in `raw_data`."""
        return (count * self.bits + 7) // 8

    def field_size(self, count: int) -> int:
        """Return the entries that `count` elements take in the typed field."""
        if self.kind == "complex":
            return 2 * count
        return self.raw_size(count) if self.bits in (2, 4) else count


_ROWS: tuple[tuple[int, str, Any, DTypeKind, int, str, int], ...] = (
    (1, "float", np.float32, "float", 32, "float_data", 1),
    (2, "uint8", np.uint8, "uint", 8, "int32_data", 1),
    (3, "int8", np.int8, "int", 8, "int32_data", 1),
    (4, "uint16", np.uint16, "uint", 16, "int32_data", 1),
    (5, "int16", np.int16, "int", 16, "int32_data", 1),
    (6, "int32", np.int32, "int", 32, "int32_data", 1),
    (7, "int64", np.int64, "int", 64, "int64_data", 1),
    (8, "string", np.object_, "string", 0, "string_data", 1),
    (9, "bool", np.bool_, "bool", 8, "int32_data", 1),
    (10, "float16", np.float16, "float", 16, "int32_data", 1),
    (11, "double", np.float64, "float", 64, "double_data", 1),
    (12, "uint32", np.uint32, "uint", 32, "uint64_data", 1),
    (13, "uint64", np.uint64, "uint", 64, "uint64_data", 1),
    (14, "complex64", np.complex64, "complex", 64, "float_data", 1),
    (15, "complex128", np.complex128, "complex", 128, "double_data", 1),
    (16, "bfloat16", ml_dtypes.bfloat16, "float", 16, "int32_data", 4),
    (17, "float8e4m3fn", ml_dtypes.float8_e4m3fn, "float", 8, "int32_data", 9),
    (18, "float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, "float", 8, "int32_data", 9),
    (19, "float8e5m2", ml_dtypes.float8_e5m2, "float", 8, "int32_data", 9),
    (20, "float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, "float", 8, "int32_data", 9),
    (21, "uint4", ml_dtypes.uint4, "uint", 4, "int32_data", 10),
    (22, "int4", ml_dtypes.int4, "int", 4, "int32_data", 10),
    (23, "float4e2m1", ml_dtypes.float4_e2m1fn, "float", 4, "int32_data", 11),
    (24, "float8e8m0", ml_dtypes.float8_e8m0fnu, "float", 8, "int32_data", 12),
    (25, "uint2", ml_dtypes.uint2, "uint", 2, "int32_data", 13),
    (26, "int2", ml_dtypes.int2, "int", 2, "int32_data", 13),
    (27, "float6e2m3", ml_dtypes.float6_e2m3fn, "float", 6, "int32_data", 14),
    (28, "float6e3m2", ml_dtypes.float6_e3m2fn, "float", 6, "int32_data", 14),
)

DTYPES = {row[0]: DType(row[0], row[1], np.dtype(row[2]), *row[3:]) for row in _ROWS}
"""Every dtype by its number, including those that are newer than the installed onnx."""

_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}
_BY_NAME = {
    name: dtype
    for dtype in DTYPES.values()
    for name in (dtype.numpy.name, dtype.onnx_name, dtype.name)
}


def is_foreign_to_numpy(dtype: np.dtype[Any]) -> bool:
    """Tell whether numpy has this dtype only through ml_dtypes. Few bindings can carry those."""
    return dtype.type.__module__ == "ml_dtypes"


def dtype_of(spec: Any) -> DType:
    """Return the dtype for an ONNX number, a name, or anything that numpy takes as a dtype.

    A name is read as ONNX reads it, so "float" is float32.
    """
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, (int, np.integer)):
        if spec not in DTYPES:
            raise ForgeError(f"{spec} is not the number of an ONNX dtype")
        return DTYPES[int(spec)]
    if isinstance(spec, str):
        if spec.lower() not in _BY_NAME:
            raise ForgeError(f"'{spec}' is not an ONNX dtype.{suggest(spec, _BY_NAME)}")
        return _BY_NAME[spec.lower()]
    return _from_numpy(spec)


def _from_numpy(spec: Any) -> DType:
    try:
        numpy_dtype = np.dtype(spec)
    except TypeError as error:
        raise ForgeError(f"{spec!r} is not a dtype") from error
    if numpy_dtype.kind in "OSUT":
        return DTYPES[TensorProto.STRING]
    native = numpy_dtype if numpy_dtype.isnative else numpy_dtype.newbyteorder("=")
    if spec is None or native not in _BY_NUMPY:
        raise ForgeError(f"ONNX has no dtype for {spec}")
    return _BY_NUMPY[native]


def describe_dtype(number: int) -> str:
    """Name the dtype with this number for a message, whether or not there is one."""
    if number in DTYPES:
        return DTYPES[number].name
    return "undefined" if number == TensorProto.UNDEFINED else f"dtype {number}"


def known_to_onnx(dtype: DType) -> bool:
    """Tell whether the installed onnx is new enough to have this dtype."""
    return dtype.number in TensorProto.DataType.DESCRIPTOR.values_by_number

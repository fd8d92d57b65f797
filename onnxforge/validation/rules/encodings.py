"""Checks that the entries of a stored tensor are values of its dtype. storage.py calls this."""

from __future__ import annotations

from onnx import TensorProto

from onnxforge.model import Model
from onnxforge.tensors.dtypes import DType
from onnxforge.validation.findings import Rule
from onnxforge.wording import as_text

# A writer that gets the encoding wrong does so throughout, so the start of a tensor shows it.
_CHECKED_ENTRIES = 1024

IRREGULAR_ENCODING = Rule(
    "irregular-encoding",
    "warning",
    "file",
    "A stored bool is neither 0 nor 1, an integer exceeds its dtype, or a string is not UTF-8.",
    why="The spec allows none of these, and readers differ on what they make of them.",
    fix="Make the tensor with `onnx.numpy_helper.from_array`. Keep other bytes in a uint8 tensor.",
)


def bad_bit_pattern(tensor: TensorProto, dtype: DType) -> str | None:
    """Describe an entry of `int32_data` that is not the bits of a narrow float, if there is one."""
    if dtype.kind != "float" or dtype.bits < 8:
        return None
    if (entry := _entry_outside(tensor, range(2**dtype.bits))) is None:
        return None
    return f"is {dtype.name}, so int32_data must hold its bits as unsigned numbers, not {entry}"


def irregular_value(model: Model, tensor: TensorProto, dtype: DType) -> str | None:
    """Describe a stored value that the dtype does not have, if there is one."""
    if dtype.kind == "string":
        for index, text in enumerate(tensor.string_data[:_CHECKED_ENTRIES]):
            if as_text(text).encode() != text:
                return f"holds a string that is not UTF-8, at index {index}"
        return None
    if dtype.kind == "bool":
        entry = _entry_outside(tensor, range(2))
        if (
            entry is None
            and (byte := max(model.payload(tensor).read(0, _CHECKED_ENTRIES), default=0)) > 1
        ):
            entry = byte
    elif dtype.kind in ("int", "uint") and dtype.bits in (8, 16):
        least = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
        entry = _entry_outside(tensor, range(least, least + 2**dtype.bits))
    else:
        return None
    return None if entry is None else f"is {dtype.name}, but holds the number {entry}"


def _entry_outside(tensor: TensorProto, allowed: range) -> int | None:
    entries = tensor.int32_data[:_CHECKED_ENTRIES]
    extremes = (min(entries), max(entries)) if entries else ()
    return next((entry for entry in extremes if entry not in allowed), None)

"""Reads and writes .safetensors files, a piece at a time.

The library parses and checks the header. It reads a tensor only as a whole, and writes only from
memory, so the bytes are moved here.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from onnxforge.errors import ForgeError
from onnxforge.system.atomic_files import write_file
from onnxforge.system.payloads import FileSpan, JoinedPayload, MemoryPayload, Payload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.lazy_tensor import LazyTensor

_DTYPE_NAMES = {
    "BOOL": "bool",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F4": "float4e2m1",
    "F8_E4M3": "float8e4m3fn",
    "F8_E4M3FNUZ": "float8e4m3fnuz",
    "F8_E5M2": "float8e5m2",
    "F8_E5M2FNUZ": "float8e5m2fnuz",
    "F8_E8M0": "float8e8m0",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_CODES = {dtype_of(name): code for code, name in _DTYPE_NAMES.items()}
_MAX_HEADER_BYTES = 100_000_000


@dataclass(frozen=True)
class SafetensorsEntry:
    """One tensor of a file, whose type may be one that we cannot read."""

    name: str
    code: str
    """The format's name for the type, such as "BF16"."""
    shape: tuple[int, ...]
    payload: Payload

    def tensor(self) -> LazyTensor:
        """Return the tensor, or refuse its type."""
        if self.code not in _DTYPE_NAMES:
            raise ForgeError(f"'{self.name}' is of the type {self.code}, which cannot be read")
        return LazyTensor(dtype_of(_DTYPE_NAMES[self.code]), self.shape, self.payload)


def read_header(path: Path) -> list[SafetensorsEntry]:
    """Return the entries in the order of their bytes. Damage raises a `SafetensorError`."""
    with safe_open(path, "numpy", backend="pread") as file:
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
        types = {name: (s.get_dtype(), tuple(s.get_shape())) for name, s in slices.items()}
    # The library has checked that the tensors follow the header and each other without a gap.
    whole = FileSpan.of(path)
    offset = 8 + int.from_bytes(whole.read(0, 8), "little")
    entries = []
    for name, (code, shape) in types.items():
        size = math.prod(shape) * _bits(code) // 8
        entries.append(SafetensorsEntry(name, code, shape, whole.part(offset, size)))
        offset += size
    return entries


def _bits(code: str) -> int:
    """The width of a type: the first number in its code, which only BOOL lacks."""
    number = re.search(r"\d+", code)
    return int(number[0]) if number else 8


def read_safetensors(path: Path, open_files: ExitStack) -> Iterator[tuple[str, LazyTensor]]:
    """Return the tensors with their names."""
    try:
        entries = read_header(path)
    except SafetensorError as error:
        raise ForgeError(f"not a .safetensors file: {error}") from error
    return ((entry.name, entry.tensor()) for entry in entries)


def legal_name(name: str) -> str:
    """Return `name` as a .safetensors file may hold it."""
    return f"{name}~" if name == "__metadata__" else name


def refusal(tensor: LazyTensor) -> str | None:
    """Say what about a tensor a .safetensors file cannot hold, if anything."""
    if tensor.dtype not in _CODES:
        return f"which is {tensor.dtype.name}"
    if tensor.count * tensor.dtype.bits % 8:
        return f"whose {tensor.dtype.name} values do not fill whole bytes"
    return None


def write_safetensors(path: Path, tensors: Mapping[str, LazyTensor]) -> None:
    """Write a JSON header, and then the bytes of the tensors."""
    # Widest first, so that every tensor is aligned for readers that map the file.
    in_order = sorted(tensors.items(), key=lambda item: -item[1].dtype.bits)
    header, offset = {}, 0
    for name, tensor in in_order:
        code, end = _CODES[tensor.dtype], offset + tensor.size
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        raise ForgeError(f"{path}: the names are too many for .safetensors; write .npz")
    start = MemoryPayload(len(text).to_bytes(8, "little") + text)
    write_file(path, JoinedPayload([start, *(tensor.payload for _, tensor in in_order)]))

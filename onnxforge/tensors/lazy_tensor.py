"""A tensor whose bytes are read or computed only when needed, a piece at a time."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError, file_errors
from onnxforge.system.payloads import FileSpan, MemoryPayload, Payload, StreamedPayload
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.tensors.encoding import decode, encode
from onnxforge.wording import describe_size

BLOCK_ELEMENTS = 2**18
"""A multiple of 8, so that a block of any type is whole bytes, and small enough for the cache."""

_ALWAYS_FITS = 2**28


@dataclass(frozen=True)
class LazyTensor:
    """A dtype, a shape and the values: bytes as `raw_data` lays them out, or strings."""

    dtype: DType
    shape: tuple[int, ...]
    payload: Payload
    strings: tuple[bytes, ...] = ()
    string_type: dict[str, Any] | None = None
    """How numpy held the strings, as a bundle's metadata says it."""

    @property
    def count(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """The bytes that the values take."""
        return self.payload.size + sum(map(len, self.strings))

    def blocks(self, elements: int = BLOCK_ELEMENTS) -> Iterator[NDArray[Any]]:
        """Yield the numbers in order, as flat arrays. `elements` of them must be whole bytes."""
        starts = range(0, self.count, elements)
        blocks = self.payload.blocks(self.dtype.raw_size(elements))
        for start, block in zip(starts, blocks, strict=True):
            yield decode(block, self.dtype, [min(elements, self.count - start)])

    def to_array(self) -> NDArray[Any]:
        """Return the values as a new, writable array."""
        if self.dtype.kind == "string":
            return _strings_to_array(self)
        check_fits_memory(self.count * self.dtype.numpy.itemsize)
        array = np.empty(self.shape, self.dtype.numpy)
        if self.dtype.bits >= 8:
            self.read_into(array.reshape(-1).view(np.uint8))
        else:
            for number, block in enumerate(self.blocks()):
                array.reshape(-1)[number * BLOCK_ELEMENTS :][: block.size] = block
        return array

    def read_into(self, target: NDArray[np.uint8]) -> None:
        """Fill `target` with the payload. A file's bytes go there with no copy on the way."""
        rest, payload = target.data, self.payload
        if not isinstance(payload, FileSpan):
            for chunk in payload.chunks():
                rest[: len(chunk)] = chunk
                rest = rest[len(chunk) :]
            return
        with payload.file.open() as file, file_errors("read", payload.file.path):
            file.seek(payload.offset)
            while len(rest):
                if not (count := file.readinto(rest)):
                    raise payload.file.changed_error()
                rest = rest[count:]


def check_fits_memory(size: int) -> None:
    """Refuse what would get the process killed: a tiny file can describe any size."""
    if size > _ALWAYS_FITS:
        with suppress(AttributeError, ValueError, OSError):  # Not every system can say.
            if size > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")) > 0:
                raise ForgeError(
                    f"it takes {describe_size(size)}, "
                    f"and this machine has {describe_size(memory)} of memory"
                )


def pieces(array: Any) -> Iterator[Any]:
    """Yield views that cover a numpy array or a torch tensor in row order, none of them large."""
    count = math.prod(array.shape)
    if count <= BLOCK_ELEMENTS:
        yield array
    elif rows := BLOCK_ELEMENTS // (count // len(array)):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for index in range(len(array)):
            yield from pieces(array[index])


def from_array(array: NDArray[Any]) -> LazyTensor:
    """Return an array of any layout and byte order, which is not copied as a whole."""
    dtype = dtype_of(array.dtype)
    if dtype.kind == "string":
        return _strings_from_array(array)
    if dtype.bits >= 8 and array.flags.c_contiguous and array.dtype.isnative:
        return LazyTensor(dtype, array.shape, MemoryPayload(encode(array)))

    def in_row_order() -> Iterator[memoryview]:
        for piece in pieces(array):
            # Gathered in its own order first, so that it is reordered within the cache.
            ordered = np.ascontiguousarray(piece.copy("K"), dtype.numpy)
            yield ordered.reshape(-1).view(np.uint8).data

    def packed() -> Iterator[memoryview]:
        for block in unpacked.blocks(BLOCK_ELEMENTS):
            yield encode(np.frombuffer(block, dtype.numpy))

    unpacked = StreamedPayload(array.nbytes, in_row_order)
    narrow = StreamedPayload(dtype.raw_size(array.size), packed)
    return LazyTensor(dtype, array.shape, narrow if dtype.bits < 8 else unpacked)


def _strings_from_array(array: NDArray[Any]) -> LazyTensor:
    items = array.ravel().tolist()
    holds_bytes = array.dtype.kind == "S" or (bool(items) and isinstance(items[0], bytes))
    for item in items:
        if not isinstance(item, bytes if holds_bytes else str):
            raise ForgeError(
                f"an array of objects must hold only str or only bytes, not {type(item).__name__}"
            )
    string_type: dict[str, Any] = {"items": "bytes" if holds_bytes else "str"}
    if array.dtype.kind in "SU":
        string_type["width"] = array.dtype.itemsize // (1 if holds_bytes else 4)
    elif array.dtype.kind == "T":
        string_type["width"] = "variable"
    strings = tuple(items if holds_bytes else map(encode_text, items))
    return LazyTensor(dtype_of(array.dtype), array.shape, MemoryPayload(b""), strings, string_type)


def encode_text(text: str) -> bytes:
    """Return `text` in UTF-8, or refuse it."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        character = ascii(text[error.start])
        raise ForgeError(f"ONNX's strings are UTF-8, which cannot hold {character}") from error


def _strings_to_array(tensor: LazyTensor) -> NDArray[Any]:
    string_type = tensor.string_type or {}
    holds_bytes, width = string_type.get("items") == "bytes", string_type.get("width")
    items = [s if holds_bytes else s.decode("utf-8", "surrogateescape") for s in tensor.strings]
    dtype: Any = object
    if width == "variable":
        dtype = np.dtypes.StringDType()
    elif isinstance(width, int):
        width = max([width, *map(len, items)])
        check_fits_memory(4 * width * max(len(items), 1))
        dtype = f"{'S' if holds_bytes else 'U'}{width}"
    return np.array(items, dtype).reshape(tensor.shape)

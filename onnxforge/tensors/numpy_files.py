"""Reads .npy and .npz files and writes .npz files, a piece at a time and never as a pickle."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal
from urllib.parse import quote

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from onnx import TensorProto

from onnxforge import progress
from onnxforge.errors import ForgeError, labelled
from onnxforge.system.atomic_files import atomic_output
from onnxforge.system.limits import MAX_RANK
from onnxforge.system.payloads import CHUNK_SIZE, FileSpan, Payload, StreamedPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.lazy_tensor import LazyTensor, check_fits_memory, from_array

_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,  # It differs only in names of fields, which we refuse.
}
# What zipfile and numpy's header parser raise for a damaged or encrypted file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    RuntimeError,
    TokenError,
    SyntaxError,
)
_MAX_MEMBER_NAME = 2**16 - 5
# A name in a .npz is a file name in a zip archive, which must not lead out of a folder.
_UNSAFE_MEMBER = re.compile(r"^/|^[A-Za-z]:[/\\]|(^|/)\.\./|[\x00-\x1f\\]")


@contextmanager
def _damage_of(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ForgeError(f"{what}: {error}") from error


def read_npy(path: Path, open_files: ExitStack) -> Iterator[tuple[str, LazyTensor]]:
    """Yield the file's one tensor, named after the file."""
    with path.open("rb") as file, _damage_of("not a .npy file"):
        yield path.stem, _array(file, path.stat().st_size, partial(FileSpan.of, path))


def read_npz(path: Path, open_files: ExitStack) -> Iterator[tuple[str, LazyTensor]]:
    """Yield the tensors with their names. They can be read until `open_files` is closed."""
    with _damage_of("not a .npz file"):
        archive = open_files.enter_context(zipfile.ZipFile(path))
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        with labelled(f"'{name}'"), _damage_of("not an array"), archive.open(member) as file:
            array = _array(file, member.file_size, partial(_member_span, archive, member))
        yield name, array


def _member_span(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, offset: int, size: int
) -> Payload:
    def produce() -> Iterator[bytes]:
        with _damage_of(f"{archive.filename}: it is damaged"), archive.open(member) as file:
            file.read(offset)
            while chunk := file.read(CHUNK_SIZE):
                yield chunk

    return StreamedPayload(size, produce)


def _array(file: IO[bytes], file_size: int, span: Callable[[int, int], Payload]) -> LazyTensor:
    """Return the array in a .npy stream. `span` gives its bytes, by their offset and size."""
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("it does not start as numpy's files do; a pickle is never read")
    read_header = _HEADER_READERS.get(tuple(file.read(2)))  # type: ignore[arg-type]
    if read_header is None:
        raise ValueError("its version is not 1.0, 2.0 or 3.0")
    shape, by_columns, numpy_dtype = read_header(file)
    if numpy_dtype.hasobject:
        raise ForgeError(
            "it holds pickled objects, and reading those could run any code; "
            "save numbers, or strings of a fixed width"
        )
    if numpy_dtype.kind == "V" and numpy_dtype.names is None:
        raise ForgeError("numpy saved it without its dtype, as it does bfloat16; use .safetensors")
    dtype, size = dtype_of(numpy_dtype), math.prod(shape) * numpy_dtype.itemsize
    if min(shape, default=0) < 0 or len(shape) > MAX_RANK or file.tell() + size != file_size:
        held = file_size - file.tell()
        raise ForgeError(f"it holds {held:,} bytes, which is not an array of shape {shape}")
    if size and numpy_dtype.isnative and not by_columns and dtype.kind != "string":
        return LazyTensor(dtype, shape, span(file.tell(), size))
    check_fits_memory(max(size, math.prod(shape)))
    order: Literal["C", "F"] = "F" if by_columns else "C"
    return from_array(np.ndarray(shape, numpy_dtype, file.read(size), order=order))


def legal_name(name: str) -> str:
    """Return `name` as a .npz file may hold it."""
    return quote(name, safe="") if _UNSAFE_MEMBER.search(name) else name


def refusal(tensor: LazyTensor) -> str | None:
    """Say what about a tensor a .npz file cannot hold, if anything."""
    if tensor.dtype.number > TensorProto.COMPLEX128:
        return f"which is {tensor.dtype.name}"
    if any(string.endswith(b"\0") for string in tensor.strings):
        return "which has a string that ends in a zero byte"
    return None


def write_npz(path: Path, tensors: Mapping[str, LazyTensor]) -> None:
    """Write the tensors, uncompressed and in their order."""
    if any(len(name.encode()) > _MAX_MEMBER_NAME for name in tensors):
        raise ForgeError(f"{path}: a key is too long for .npz; write .safetensors")
    total = sum(tensor.payload.size for tensor in tensors.values())
    with (
        atomic_output(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        progress.task(f"Writing {path.name}", total) as advance,
    ):
        for name, tensor in tensors.items():
            # A ZipInfo of our own has a fixed date, so the same tensors give the same bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                if tensor.dtype.kind == "string":
                    npy.write_array(member, _fixed_width(tensor), allow_pickle=False)
                    continue
                header = {"descr": tensor.dtype.numpy.str, "fortran_order": False}
                npy.write_array_header_1_0(member, {**header, "shape": tensor.shape})
                for chunk in tensor.payload.chunks():
                    advance(member.write(chunk))


def _fixed_width(tensor: LazyTensor) -> NDArray[Any]:
    """Return strings as numpy saves them without a pickle."""
    string_type = tensor.string_type or {}
    width = string_type.get("width")
    fixed = {**string_type, "width": width if isinstance(width, int) else 1}
    return replace(tensor, string_type=fixed).to_array()

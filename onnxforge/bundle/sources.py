"""Reads the files that `onnxforge pack` takes. Their tensors stay on disk until needed."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib import format as npy
from onnx import SequenceProto, TensorProto
from safetensors import SafetensorError, safe_open

from onnxforge.bundle.reader import labelled
from onnxforge.bundle.stored import Stored, check_fits_memory, from_array
from onnxforge.errors import ForgeError, file_errors
from onnxforge.system.limits import MAX_PROTOBUF_BYTES, MAX_RANK
from onnxforge.system.payloads import CHUNK_SIZE, FileSpan, Payload, StreamedPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.runtime_values import from_message
from onnxforge.wording import as_text

SAFETENSORS_DTYPES = {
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

Entries = Iterator[tuple[str, Any]]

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


@contextmanager
def read_files(paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """Yield the tensors of all the files by name. They can be read until the block ends."""
    tensors: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    with ExitStack() as open_files:
        for path in paths:
            reader = READERS.get(path.suffix.lower())
            with labelled(str(path)), file_errors("read", path):
                path.open("rb").close()
                if reader is None:
                    raise ForgeError("only .npz, .npy, .safetensors and .pb files can be packed")
                for name, tensor in reader(path, open_files):
                    if name in origins:
                        raise ForgeError(f"it has a tensor '{name}', and so has {origins[name]}")
                    tensors[name], origins[name] = tensor, path
        yield tensors


@contextmanager
def _damage_of(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ForgeError(f"{what}: {error}") from error


def _read_npy(path: Path, open_files: ExitStack) -> Entries:
    def span(offset: int, size: int) -> Payload:
        return FileSpan.of(path, offset, size)

    with path.open("rb") as file, _damage_of("not a .npy file"):
        yield path.stem, _array(file, path.stat().st_size, span)


def _read_npz(path: Path, open_files: ExitStack) -> Entries:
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


def _array(file: IO[bytes], file_size: int, span: Callable[[int, int], Payload]) -> Stored:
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
        return Stored(dtype, shape, span(file.tell(), size))
    check_fits_memory(max(size, math.prod(shape)))
    order: Literal["C", "F"] = "F" if by_columns else "C"
    return from_array(np.ndarray(shape, numpy_dtype, file.read(size), order=order))


def _read_safetensors(path: Path, open_files: ExitStack) -> Entries:
    try:
        with safe_open(path, "numpy", backend="pread") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            types = {name: (s.get_dtype(), tuple(s.get_shape())) for name, s in slices.items()}
    except SafetensorError as error:
        raise ForgeError(f"not a .safetensors file: {error}") from error
    # The library has checked that the tensors follow the header and each other without a gap.
    whole = FileSpan.of(path)
    offset = 8 + int.from_bytes(whole.read(0, 8), "little")
    for name, (code, shape) in types.items():
        if code not in SAFETENSORS_DTYPES:
            raise ForgeError(f"'{name}' is of the type {code}, which cannot be packed")
        dtype = dtype_of(SAFETENSORS_DTYPES[code])
        size = dtype.raw_size(math.prod(shape))
        yield name, Stored(dtype, shape, whole.part(offset, size))
        offset += size


def _read_pb(path: Path, open_files: ExitStack) -> Entries:
    """A .pb file does not say what it holds, so it is tried as a tensor and as a sequence."""
    if path.stat().st_size > MAX_PROTOBUF_BYTES:
        raise ForgeError("it is past 2 GB, where protobuf ends")
    content = path.read_bytes()
    for message in (TensorProto(), SequenceProto()):
        try:
            message.ParseFromString(content)
            value = from_message(message)
        except (DecodeError, ForgeError) as error:
            if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
                raise ForgeError("its values are in another file, which is not read") from error
            continue
        if _is_complete(message):
            yield as_text(message.name) or path.stem, value
            return
    raise ForgeError("it holds neither a whole TensorProto nor a SequenceProto")


def _is_complete(message: TensorProto | SequenceProto) -> bool:
    """Tell a message of this type from another that merely parses as one."""
    if isinstance(message, TensorProto):
        return not message.HasField("segment")
    size = message.ByteSize()
    message.DiscardUnknownFields()
    known_kind = message.elem_type in SequenceProto.DataType.values() and message.elem_type
    return bool(known_kind) and not message.sparse_tensor_values and message.ByteSize() == size


READERS: dict[str, Callable[[Path, ExitStack], Entries]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    ".pb": _read_pb,
}

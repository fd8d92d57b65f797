"""The files that hold tensors by name, and the reader and writer for each suffix."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from onnxforge.errors import ForgeError, file_errors, labelled
from onnxforge.tensors import numpy_files, safetensors_files
from onnxforge.tensors.lazy_tensor import LazyTensor
from onnxforge.wording import listed


class TensorFileWriter(NamedTuple):
    """How to write one format, and what it cannot hold."""

    write: Callable[[Path, Mapping[str, LazyTensor]], None]
    refusal: Callable[[LazyTensor], str | None]
    legal_name: Callable[[str], str]


READERS: dict[str, Callable[[Path, ExitStack], Iterator[tuple[str, LazyTensor]]]] = {
    ".npz": numpy_files.read_npz,
    ".npy": numpy_files.read_npy,
    ".safetensors": safetensors_files.read_safetensors,
}
WRITERS = {
    ".npz": TensorFileWriter(numpy_files.write_npz, numpy_files.refusal, numpy_files.legal_name),
    ".safetensors": TensorFileWriter(
        safetensors_files.write_safetensors, safetensors_files.refusal, safetensors_files.legal_name
    ),
}


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return the tensors of a file by name, as writable arrays in memory."""
    with labelled(str(path)), file_errors("read", path), ExitStack() as open_files:
        path.open("rb").close()  # For the system's own words on a file that cannot be read.
        if (read := READERS.get(path.suffix.lower())) is None:
            raise ForgeError(f"the name of a file of tensors must end in {listed(READERS, 'or')}")
        return {name: tensor.to_array() for name, tensor in read(path, open_files)}

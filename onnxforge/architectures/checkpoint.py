"""A checkpoint folder: its `config.json`, and its safetensors files read a block at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from onnxforge.errors import ForgeError, UnsupportedError
from onnxforge.model.sniff import foreign_format
from onnxforge.system.payloads import FileSpan
from onnxforge.system.text_files import read_text
from onnxforge.tensors.safetensors_files import SafetensorsEntry, read_header

_SHARD = re.compile(r"(?P<stem>.+)-\d+-of-(?P<count>\d+)\.safetensors")

# What torch.compile and DistributedDataParallel put before the name of every weight.
_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.)+")

_FLOATS = ("F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2")
_BLOCK_ELEMENTS = 1 << 19
# A transposed matrix is gathered in bands of this size, with one pass over the file for each.
_BAND_BYTES = 64 << 20


@dataclass(frozen=True)
class CheckpointWeight:
    """One tensor of a checkpoint, and the file that holds it."""

    path: Path
    entry: SafetensorsEntry

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a tensor that is not of floats in this shape."""
        if self.entry.shape != shape:
            found = list(self.entry.shape)
            raise self._error(f"has the shape {found}, but config.json calls for {list(shape)}")
        if self.entry.code not in _FLOATS:
            raise self._error(f"is {self.entry.code}, and only {', '.join(_FLOATS)} are supported")

    def slab(self, index: int) -> "CheckpointWeight":
        """One entry along the first axis."""
        count, *shape = self.entry.shape
        size = self.entry.payload.size // count
        part = self.entry.payload.part(index * size, size)
        return replace(self, entry=replace(self.entry, shape=tuple(shape), payload=part))

    def blocks(self, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        """The values in order, converted to `dtype`."""
        for block in self.entry.tensor().blocks(_BLOCK_ELEMENTS):
            yield self._convert(block, dtype)

    def transposed_blocks(self, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        """The values of this matrix's transpose in order, converted to `dtype`."""
        matrix = self.entry.tensor()
        rows, columns = matrix.shape
        stored = matrix.dtype.numpy
        # numpy moves plain integers much faster than it moves the types of ml_dtypes.
        bits = np.dtype(f"u{stored.itemsize}")
        band_columns = max(1, _BAND_BYTES // (rows * stored.itemsize))
        block_rows = max(1, _BLOCK_ELEMENTS // columns)
        for first in range(0, columns, band_columns):
            last = min(first + band_columns, columns)
            band = np.empty((last - first, rows), bits)
            for index, block in enumerate(matrix.blocks(block_rows * columns)):
                part = block.view(bits).reshape(-1, columns)[:, first:last]
                band[:, index * block_rows : (index + 1) * block_rows] = part.T
            values = band.reshape(-1).view(stored)
            for start in range(0, values.size, _BLOCK_ELEMENTS):
                yield self._convert(values[start : start + _BLOCK_ELEMENTS], dtype)

    def _convert(self, block: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        if block.dtype == dtype:
            return block
        try:
            with np.errstate(over="raise"):
                # Only numpy's own types report an overflow, so go by way of float32.
                return block.astype(np.float32, copy=False).astype(dtype, copy=False)
        except FloatingPointError:
            raise self._error(f"has values too large for {dtype.name}") from None

    def _error(self, cause: str) -> UnsupportedError:
        return UnsupportedError(f"{self.path}: the weight '{self.entry.name}' {cause}")


@dataclass(frozen=True)
class Checkpoint:
    """A folder as transformers saves it. `tensors` is None when it has no safetensors file."""

    folder: Path
    config: dict[str, Any]
    tensors: Mapping[str, CheckpointWeight] | None
    stem: str = "model"
    """The name of its weight file without the ending, which is another in diffusers."""


def read_settings(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """Read a file of settings in a checkpoint's folder."""
    if not folder.is_dir():
        problem = "not a folder" if folder.exists() else "no such folder"
        raise UnsupportedError(
            f"{folder}: {problem}; checkpoint must be a local folder with a {name}"
        )
    return _read_object(folder / name)


def open_checkpoint(folder: Path, stem: str = "model") -> Checkpoint:
    """Read a folder's configuration and the headers of its weight files."""
    config = read_settings(folder)
    paths = _weight_files(folder, stem)
    if not paths:
        return Checkpoint(folder, config, None, stem)
    tensors: dict[str, CheckpointWeight] = {}
    for path in paths:
        for tensor in _list_tensors(path):
            first = tensors.setdefault(_WRAPPERS.sub("", tensor.entry.name), tensor)
            if first is not tensor:
                raise UnsupportedError(
                    f"{folder}: both {first.path.name} and {path.name} hold '{tensor.entry.name}'"
                )
    return Checkpoint(folder, config, tensors, stem)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except ForgeError as error:
        raise UnsupportedError(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise UnsupportedError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise UnsupportedError(f"{path}: not a JSON object")
    return document


def _weight_files(folder: Path, stem: str) -> list[Path]:
    """The files that should hold the weights, of which some may be missing."""
    # A copy from macOS may have a hidden file of attributes beside each file.
    present = sorted(folder.glob("[!.]*.safetensors"))
    if (single := folder / f"{stem}.safetensors") in present:
        return [single]
    index = folder / f"{stem}.safetensors.index.json"
    if not present or not index.exists():
        _check_numbering(present)
        return present
    shards = _read_object(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise UnsupportedError(f"{index}: it has no weight_map")
    for name in shards.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise UnsupportedError(f"{index}: the shard {name!r} is not a file of this folder")
    return [folder / name for name in sorted(set(shards.values()))]


def _check_numbering(paths: list[Path]) -> None:
    """Without an index, only the names of the shards tell that one is missing."""
    series = Counter(
        (match["stem"], match["count"]) for path in paths if (match := _SHARD.fullmatch(path.name))
    )
    for (stem, count), found in series.items():
        if found < int(count):
            raise UnsupportedError(
                f"{paths[0].parent}: it has only {found} of the {int(count)} shards "
                f"{stem}-*-of-{count}.safetensors"
            )


def _why_unreadable(path: Path, error: SafetensorError) -> str:
    span = FileSpan.of(path)
    # A safetensors file starts with the length of its header, whose upper half is zero.
    starts_well = span.size >= 8 and not any(span.read(4, 4))
    other_kind = None if starts_well else foreign_format(span)
    return other_kind or f"it is cut short or damaged ({error})"


def _list_tensors(path: Path) -> list[CheckpointWeight]:
    if not path.is_file():
        raise UnsupportedError(f"{path}: this weight file is missing")
    try:
        return [CheckpointWeight(path, entry) for entry in read_header(path)]
    except (SafetensorError, OSError) as error:
        cause = _why_unreadable(path, error) if isinstance(error, SafetensorError) else error
        raise UnsupportedError(f"{path}: cannot be read as safetensors: {cause}") from error

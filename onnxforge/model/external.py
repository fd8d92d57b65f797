"""Finds the external data of a tensor, and refuses any that lies outside the model's folders."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Literal

from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import hub_cache, sniff
from onnxforge.system.payloads import FileSpan, Payload
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.encoding import expected_size
from onnxforge.wording import as_text

ExternalDataProblem = Literal["missing", "short", "outside", "malformed"]

_EXTERNAL = TensorProto.EXTERNAL  # Looking it up takes longer than reading a field.


class ExternalDataError(ForgeError):
    """A tensor's external data cannot be used."""

    def __init__(self, label: str, tensor: str, problem: ExternalDataProblem, cause: str) -> None:
        super().__init__(f"{label}: tensor '{tensor}': {cause}")
        self.tensor = tensor
        self.problem = problem
        self.cause = cause

    def __reduce__(self) -> tuple[type[ForgeError], tuple[str]]:
        return ForgeError, (str(self),)


class _RefusalError(Exception):
    """A problem and its cause, before we add whose they are."""


def is_external(tensor: TensorProto) -> bool:
    """Tell whether the tensor keeps its values in another file."""
    return tensor.data_location == _EXTERNAL


def external_entries(tensor: TensorProto) -> dict[str, str]:
    """Return the tensor's `external_data` as a dict: location, offset, length and so on."""
    return {as_text(entry.key): as_text(entry.value) for entry in tensor.external_data}


def point_to(
    tensor: TensorProto, location: str, offset: int, length: int, *, keep_checksum: bool = False
) -> None:
    """Mark the tensor as external at this place. Entries that we do not know are kept."""
    try:
        location.encode()
    except UnicodeEncodeError:
        raise ForgeError(f"{location}: the name of a data file must be valid UTF-8") from None
    kept = [
        entry
        for entry in tensor.external_data
        if entry.key not in ("location", "offset", "length", "basepath")
        if keep_checksum or entry.key != "checksum"
    ]
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    tensor.external_data.extend(kept)
    tensor.data_location = TensorProto.EXTERNAL


class DataFiles:
    """The data files of one model."""

    def __init__(self, label: str, model_path: Path | None, data_dir: Path | None) -> None:
        self._label = label
        self._data_dir = data_dir
        self._model_path = model_path
        self._files: dict[str, FileSpan] = {}

    @cached_property
    def _search(self) -> list[Path]:
        """Resolving links takes longer than reading a small model, and most have no data files."""
        folders = [] if self._data_dir is None else [self._data_dir]
        if self._model_path is not None:
            folders.append(self._model_path.parent)
            # The neighbours of a shared blob are the files of unrelated repositories.
            if not hub_cache.is_shared_blob(real := Path(os.path.realpath(self._model_path))):
                folders.append(real.parent)
        return folders

    @cached_property
    def _allowed(self) -> list[Path]:
        return [Path(os.path.realpath(folder)) for folder in self._search]

    def prefer_own_folder(self) -> None:
        """Look beside the model first, since the folder of data may be meant for another model."""
        self._search.sort(key=lambda folder: folder is self._data_dir)

    @property
    def opened(self) -> list[Path]:
        """The files that tensors were found in so far, with links resolved."""
        return [span.file.path for span in self._files.values()]

    @property
    def named(self) -> list[Path]:
        """The paths by which the model may have reached those files."""
        return [folder / location for folder in self._search for location in self._files]

    def span(self, tensor: TensorProto, attached: Mapping[str, Payload | None]) -> Payload:
        """Return the bytes of an external tensor, or raise ExternalDataError.

        Files in `attached` are taken from there, and not from the disk.
        """
        try:
            return self._span(tensor, attached)
        except _RefusalError as refusal:
            raise ExternalDataError(self._label, as_text(tensor.name), *refusal.args) from None

    def _span(self, tensor: TensorProto, attached: Mapping[str, Payload | None]) -> Payload:
        entries = external_entries(tensor)
        location = entries.get("location", "")
        file = attached.get(location) or self._files.get(location)
        if file is None:
            file = self._files[location] = self._find(location)
        offset = _number(entries, "offset") or 0
        length = _number(entries, "length")
        if length is None:
            sized = tensor.data_type in DTYPES and min(tensor.dims, default=0) >= 0
            length = expected_size(tensor) if sized else max(file.size - offset, 0)
        if offset + length > file.size:
            needed = f"{offset + length:,}" if length < 2**64 else "far more"
            cause = f"its data file '{location}' has {file.size:,} bytes, but must have {needed}"
            raise _RefusalError("short", cause)
        return file.part(offset, length)

    def _may_read(self, named: Path, real: Path) -> bool:
        if any(real.is_relative_to(root) for root in self._allowed):
            return True
        return self._model_path is not None and hub_cache.in_one_repository(self._model_path, named)

    def _find(self, location: str) -> FileSpan:
        if not location or "\0" in location:
            raise _RefusalError("malformed", "it is marked external, but names no data file")
        outside = f"its data file '{location}' lies outside the model's folder"
        normal = PurePosixPath(os.path.normpath(location))
        if PureWindowsPath(location).anchor or normal.parts[:1] == ("..",):
            raise _RefusalError("outside", f"{outside}; a location must be a path inside it")
        hint = "--external-data-dir says where the data lies"
        for folder in self._search:
            real = Path(os.path.realpath(folder / location))
            if not os.path.lexists(folder / location):
                continue
            if not self._may_read(folder / location, real):
                raise _RefusalError("outside", f"{outside}, through a link; {hint}")
            if os.path.isfile(real):
                if sniff.is_lfs_pointer(file := FileSpan.of(real)):
                    cause = f"its data file '{location}' is a Git LFS pointer"
                    raise _RefusalError("short", f"{cause}; fetch the data with 'git lfs pull'")
                return file
        if not self._search:
            cause = f"its data is in '{location}', but a model in memory has no folder"
            raise _RefusalError("missing", f"{cause}; pass its path, or external_data_dir")
        raise _RefusalError(
            "missing", f"its data file '{self._search[0] / location}' is missing; {hint}"
        )


def _number(entries: dict[str, str], key: str) -> int | None:
    text = entries.get(key)
    if text is None:
        return None
    if not (text.isascii() and text.strip().isdigit() and len(text) <= 20):
        raise _RefusalError("malformed", f"its external {key} '{text}' is not a number of bytes")
    return int(text)

"""Writes a failing case as a folder, again and again, and touches no file of anyone else."""

import json
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from onnxforge.backends.choice import ChosenRuntime
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import ExternalDataError, Model
from onnxforge.model.data_layout import render
from onnxforge.model.edits import weights_to_inputs
from onnxforge.model.text_formats import print_as
from onnxforge.reduce.repro import repro_script
from onnxforge.reduce.shared_weights import WEIGHTS_FILE, weight_bytes
from onnxforge.reduce.shrinking import FailingCase
from onnxforge.system.atomic_files import StagedFile, make_folder, write_file
from onnxforge.system.file_groups import commit_together
from onnxforge.system.payloads import FileSpan, MemoryPayload, Payload
from onnxforge.system.text_files import read_text
from onnxforge.tensors.encoding import element_count
from onnxforge.testdata.case_folders import (
    MODEL_FILE,
    TOLERANCES_FILE,
    data_set_names,
    tolerances_file,
)
from onnxforge.testdata.runtime_values import data_files

TEXT_FILE = "model.onnxtxt"
SCRIPT_FILE = "repro.py"
CANDIDATE_FILE = ".candidate.onnx"
RECORD_FILE = ".onnxforge-reduce.json"
"""The hashes of the files that we wrote. No other file is ever replaced or removed."""

_DATA_FILE = f"{MODEL_FILE}.data"
_WORKING_FILES = (WEIGHTS_FILE, CANDIDATE_FILE)
_NAMES = (MODEL_FILE, _DATA_FILE, TEXT_FILE, SCRIPT_FILE, TOLERANCES_FILE, *_WORKING_FILES)
(_DATA_SET,) = data_set_names(1)
_DATA_SET_FILE = re.compile(r"test_data_set_?\d*/(?:input|output)_\d+\.pb")
_MOST_PRINTED_BYTES = 2**18
_MOST_PRINTED_ITEMS = 128


class ResultFolder:
    """The folder of `-o`. Making one writes nothing, but refuses a folder with files in the way."""

    def __init__(self, path: Path, runtime: ChosenRuntime) -> None:
        self.path = path
        self._runtime = runtime
        self.warnings: list[str] = []
        """Of the last `write`."""
        self.has_case = False
        """Whether `write` has put one there."""
        self._shares_weights = True  # The case of a run that was killed may do so.
        existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        if not existing.is_dir():
            raise ForgeError(f"{existing}: it is a file, but -o must name a folder")
        self._hashes = self._read_record()
        with file_errors("read", path):
            data = [file.relative_to(path).as_posix() for file in path.glob("test_data_set*/*")]
            for name in (*_NAMES, *filter(_DATA_SET_FILE.fullmatch, data)):
                self._refuse_foreign(name)
            if (folder := path / _DATA_SET).is_symlink() or folder.is_file():
                raise _in_the_way(folder)

    def holds(self, file: Path) -> bool:
        """Tell whether writing may replace this file."""
        return any(file.resolve() == (self.path / name).resolve() for name in self._hashes)

    def _read_record(self) -> dict[str, list[str]]:
        path = self.path / RECORD_FILE
        if not path.exists():
            return {}
        try:
            files = json.loads(read_text(path))["files"]
            ours = [name for name in files if name in _NAMES or _DATA_SET_FILE.fullmatch(name)]
            return {name: list(files[name]) for name in ours}
        except (ValueError, KeyError, TypeError) as error:
            raise ForgeError(f"{path} is damaged; choose another folder") from error

    def _refuse_foreign(self, name: str) -> None:
        file = self.path / name
        if not (file.exists() or file.is_symlink()):
            return
        is_ours = name in self._hashes and file.is_file() and not file.is_symlink()
        if is_ours and name not in _WORKING_FILES:
            is_ours = FileSpan.of(file).sha256() in self._hashes[name]
        if not is_ours:
            raise _in_the_way(file)

    def claim_working_files(self) -> None:
        """Make the folder, and record the files that candidates of a large model are run from."""
        make_folder(self.path)
        self._record({name: [] for name in _WORKING_FILES})

    def write(self, found: FailingCase, shared: bytes | None = None) -> list[Path]:
        """Replace the case, and return its files. `shared` is a model that reads `WEIGHTS_FILE`."""
        contents = self._contents(found, shared)
        make_folder(self.path)
        with ExitStack() as stack:
            staged, hashes = [], {}
            for name, content in contents.items():
                make_folder((self.path / name).parent)
                staged.append(stack.enter_context(StagedFile(self.path / name)))
                digest = staged[-1].fill(content, hashed=True) or ""
                hashes[name] = [*self._hashes.get(name, [])[-1:], digest]
            stale = [name for name in self._hashes if name not in (*hashes, *_WORKING_FILES)]
            self._record(hashes)
            self._shares_weights |= shared is not None
            commit_together(staged, [self.path / name for name in stale])
        self.has_case, self._shares_weights = True, shared is not None
        for name in stale:
            del self._hashes[name]
        return [self.path / name for name in contents]

    def remove_working_files(self) -> None:
        """Remove what candidates were run from, but not the weights that the case reads."""
        is_needed = self._shares_weights and (self.path / MODEL_FILE).exists()
        for name in self._hashes.keys() & ({CANDIDATE_FILE} if is_needed else _WORKING_FILES):
            with file_errors("remove", self.path / name):
                (self.path / name).unlink(missing_ok=True)
            del self._hashes[name]
        with suppress(OSError):  # Empty after a failed write, it would pass for a damaged case.
            (self.path / _DATA_SET).rmdir()
        self._record({})

    def _record(self, hashes: Mapping[str, list[str]]) -> None:
        self._hashes.update(hashes)
        record = json.dumps({"format": 1, "files": self._hashes}, indent=1, sort_keys=True)
        write_file(self.path / RECORD_FILE, record.encode())

    def _contents(self, found: FailingCase, shared: bytes | None) -> dict[str, Payload]:
        self.warnings = []
        files = data_files(found.model, [found.data_set])
        files[TOLERANCES_FILE] = tolerances_file(found.case)
        files[SCRIPT_FILE] = repro_script(found, self._runtime).encode()
        if text := self._as_text(found.model):
            files[TEXT_FILE] = text
        contents: dict[str, Payload] = {name: MemoryPayload(data) for name, data in files.items()}
        if shared is not None:
            return contents | {MODEL_FILE: MemoryPayload(shared)}
        try:
            rendered = render(found.model, self.path / MODEL_FILE).files
        except ExternalDataError:  # That may be the very fault, so the references stay.
            return contents | {MODEL_FILE: found.model.serialized()}
        return contents | {path.name: content for path, content in rendered.items()}

    def _as_text(self, model: Model) -> bytes | None:
        try:
            if weight_bytes(model) > _MOST_PRINTED_BYTES:
                model = _without_weights(model)
                self.warnings.append(f"{TEXT_FILE} shows the large weights as inputs")
            if weight_bytes(model) > _MOST_PRINTED_BYTES:
                raise ForgeError(f"{TEXT_FILE}: its inner weights are too large for text")
            text, lost = print_as(Model(model.to_proto()), "onnxtxt", TEXT_FILE)
        except ForgeError as error:
            self.warnings.append(f"{TEXT_FILE} was not written: {str(error).partition(': ')[2]}")
            return None
        if lost:
            self.warnings.append(f"{TEXT_FILE} lacks {lost}")
        return text.encode(errors="surrogateescape")


def _without_weights(model: Model) -> Model:
    bare = model.copy()
    weights = bare.proto.graph.initializer
    large = [tensor for tensor in weights if element_count(tensor) > _MOST_PRINTED_ITEMS]
    weights_to_inputs(bare.proto, large)
    return bare


def write_result(folder: Path, found: FailingCase, runtime: ChosenRuntime) -> list[Path]:
    """Write a case with its text and `repro.py`, and return the files."""
    return ResultFolder(folder, runtime).write(found)


def _in_the_way(file: Path) -> ForgeError:
    return ForgeError(
        f"{file}: reduce did not write this, and would have to replace it; choose another folder"
    )

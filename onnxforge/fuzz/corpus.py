"""Writes random cases to a folder, for a runtime to be tested on later."""

import hashlib
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.fuzz.finishing import finish
from onnxforge.fuzz.mixing import mixed_draft
from onnxforge.fuzz.settings import GeneratorSettings
from onnxforge.model.index import Case, Entry, Index, read_index, write_index
from onnxforge.system.atomic_files import StagedFile, holds, write_file
from onnxforge.system.file_groups import commit_together, new_folder
from onnxforge.system.interrupts import interrupt_deferred
from onnxforge.system.payloads import FileSpan, MemoryPayload
from onnxforge.testdata.case_folders import (
    MODEL_FILE,
    TOLERANCES_FILE,
    data_set_names,
    described,
    tolerances_file,
)
from onnxforge.testdata.runtime_values import data_files


@dataclass(frozen=True)
class CorpusCase:
    """A case in memory. Its paths start with its number."""

    contents: dict[str, bytes]
    case: Case


def corpus_case(seed: int, number: int, settings: GeneratorSettings) -> CorpusCase:
    """Draw one case, and return its files."""
    drawn = finish(mixed_draft(seed, number, settings))
    case = Case(
        f"{number}/{MODEL_FILE}",
        tuple(f"{number}/{name}" for name in data_set_names(1)),
        drawn.tolerance.rtol,
        drawn.tolerance.atol,
        oracle=("reference",),
    )
    files = {
        **data_files(drawn.model, [drawn.data_set]),
        TOLERANCES_FILE: tolerances_file(case),
        MODEL_FILE: bytes(drawn.model.serialized().read()),
    }
    contents = {f"{number}/{name}": content for name, content in files.items()}
    return CorpusCase(contents, described(case, drawn.model))


class CorpusFolder:
    """Replaces only files that its index lists with their present hash. Hold the folder's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries = dict(read_index(path).models)
        self._is_changed = False
        self._are_listed = True

    def add(self, number: int, drawn: CorpusCase) -> None:
        """Write a case in place of an earlier one of its number."""
        name = str(number)
        hashes = {path: hashlib.sha256(data).hexdigest() for path, data in drawn.contents.items()}
        earlier = self._entries.get(name, Entry({})).files
        with file_errors("read", self._path / name):
            data = (self._path / name).glob("test_data_set*/*.pb")
            stale = {file.relative_to(self._path).as_posix() for file in data} - hashes.keys()
            for path in sorted({*hashes, *stale}):
                self._refuse_foreign(self._path / path, hashes.get(path), earlier.get(path))
        with interrupt_deferred():  # The index must come to know of the case.
            if os.path.lexists(self._path / name):
                self._replace(drawn, hashes, stale)
            else:
                with new_folder(self._path / name) as folder:
                    for path, content in drawn.contents.items():
                        write_file(folder / Path(path).relative_to(name), content)
            self._entries[name] = Entry(hashes, cases=(drawn.case,))
            self._is_changed = True

    def _replace(self, drawn: CorpusCase, hashes: dict[str, str], stale: set[str]) -> None:
        with ExitStack() as stack:
            staged = []
            for path, content in drawn.contents.items():
                if not holds(self._path / path, len(content), hashes[path]):
                    staged.append(stack.enter_context(StagedFile(self._path / path)))
                    staged[-1].fill(MemoryPayload(content))
            if staged or stale:
                self._unlist_cases()
                commit_together(staged, [self._path / path for path in stale])

    def _unlist_cases(self) -> None:
        """After a kill, the index would give a new model the tolerances of the old one."""
        if self._are_listed:
            others = {name: entry for name, entry in self._entries.items() if not name.isdecimal()}
            write_index(self._path, Index(others))
            self._are_listed, self._is_changed = False, True

    @staticmethod
    def _refuse_foreign(file: Path, *ours: str | None) -> None:
        if not os.path.lexists(file):
            return
        if file.is_symlink() or not file.is_file() or FileSpan.of(file).sha256() not in ours:
            raise ForgeError(
                f"{file}: fuzz did not write this, and would have to replace it; "
                "choose another folder"
            )

    def close(self) -> None:
        """Write the index."""
        if self._is_changed:
            write_index(self._path, Index(self._entries))

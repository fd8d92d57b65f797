"""Gets a build into its folder so that an interruption at any moment loses nothing.

New files first go to a hidden folder, while other builds may be running. Then, under the output
folder's lock, a journal of the new index entries is written there, the files are moved into place
and the index is replaced. The next build finishes the moves of a killed one that got as far as its
journal, and otherwise discards what it left. Pruning is announced there in the same way.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from onnxforge import progress
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model.data_users import shared_data_error, users_of
from onnxforge.model.index import INDEX_NAME, Entry, Index, read_index, write_index
from onnxforge.recipes.errors import OutputError
from onnxforge.recipes.folder.drift import output_difference
from onnxforge.recipes.folder.planned_files import Artifact
from onnxforge.recipes.folder.portable_paths import check_name
from onnxforge.system.atomic_files import (
    check_room,
    folder_lock,
    make_folder,
    replace_file,
    write_file,
)
from onnxforge.system.payloads import FileSpan, Payload

if sys.platform != "win32":
    import fcntl

_PREFIX = ".onnxforge-build-"
_NEXT_INDEX = "next-index"
_DOOMED = "doomed"
_NEVER_DATA = (".onnx", ".onnxtxt", ".pb", ".json")
# An output that stays must leave most of its tolerance to the runtime under test.
_KEPT_SHARE = 0.25

Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class Staged:
    """The hash of a file that is ready. One that was current already has its `stamp` of then."""

    sha256: str
    stamp: Stamp | None = None


def stamp_of(path: Path) -> Stamp | None:
    """What changes when a file is replaced or edited; None if there is no such file."""
    if not os.path.isfile(path):
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Staging:
    """The hidden folder of one build, inside the output folder."""

    folder: Path
    hidden: Path

    def stage(self, name: str, artifact: Artifact) -> Staged:
        """Get a file of the recipe `name` ready, reading its content once."""
        target = self.folder / artifact.path
        with _output_errors(target):
            stamp = stamp_of(target)
            if stamp and artifact.output_type is not None:
                if output_difference(target, artifact, _KEPT_SHARE) is None:
                    return Staged(FileSpan.of(target).sha256(), stamp)
                stamp = None
        same_size = stamp is not None and stamp[1] == artifact.content.size
        if not same_size:
            with _output_errors(target):
                check_room(target, artifact.content.size)
        slot = self._slot(name, artifact.path)
        sha256, written = _write_unless_equal(artifact.content, slot, target, compare=same_size)
        return Staged(sha256, None if written else stamp)

    def commit(self, entries: Mapping[str, Entry], index: Index) -> None:
        """Move the files of `entries` into place, and then make `index` the folder's index."""
        moves = self._moves(entries)
        if not moves:
            write_index(self.folder, index)
            return
        # Whatever can fail for lack of space or permission comes before the first move.
        for parent in sorted({target.parent for _, target in moves}):
            make_folder(parent)
            if not os.access(parent, os.W_OK):
                raise ForgeError(f"{parent}: cannot write: permission denied")
        for _, target in moves:
            if target.is_dir():
                raise ForgeError(f"{target}: cannot write: it is a folder")
        outdated = self._outdated_models(entries, moves)
        content, index_path = index.to_bytes(), self.folder / INDEX_NAME
        with _output_errors(index_path):
            if not index_path.is_file() or index_path.read_bytes() != content:
                (self.hidden / _NEXT_INDEX).write_bytes(content)
                moves.append((self.hidden / _NEXT_INDEX, index_path))
        write_index(self.hidden, Index(entries))
        for model in outdated:
            with file_errors("remove", model):
                model.unlink()
        for source, target in moves:
            _move(source, target)

    def announce_removal(self, paths: Sequence[str]) -> None:
        """Note the files that are about to go, so that the index can be fixed after a kill."""
        with _output_errors(self.folder / INDEX_NAME):
            (self.hidden / _DOOMED).write_bytes(os.fsencode("\0".join(paths)))

    def finish(self) -> None:
        """Complete what the journal holds, if the build got that far, and clear up."""
        if entries := read_index(self.hidden).models:
            for source, target in self._moves(entries):
                check_name(target.relative_to(self.folder).as_posix(), "file name")
                make_folder(target.parent)
                _move(source, target)
            write_index(self.folder, read_index(self.folder).merged(entries))
        if (self.hidden / _DOOMED).is_file():
            doomed = os.fsdecode(bytes(FileSpan.of(self.hidden / _DOOMED).read()))
            gone = {path for path in doomed.split("\0") if not os.path.lexists(self.folder / path)}
            write_index(self.folder, read_index(self.folder).without(gone))
        self.discard()

    def discard(self) -> None:
        """Remove the hidden folder. The journal goes first, so that it never outlives a file."""
        with file_errors("remove", self.hidden):
            (self.hidden / INDEX_NAME).unlink(missing_ok=True)
            if self.hidden.exists():
                shutil.rmtree(self.hidden)

    def _outdated_models(
        self, entries: Mapping[str, Entry], moves: Sequence[tuple[Path, Path]]
    ) -> set[Path]:
        """Return the models that are replaced along with their data, and so must go before it.

        A data file that some other model needs is refused.
        """
        ours = {Path(os.path.abspath(self.folder / p)) for e in entries.values() for p in e.files}
        replaced = {Path(os.path.abspath(target)) for _, target in moves}
        outdated = set()
        for _, target in moves:
            if target.suffix not in _NEVER_DATA and target.is_file():
                with file_errors("read", target.parent):
                    users = users_of(target, self.folder)
                if others := [user for user in users if user not in ours]:
                    raise shared_data_error(target, others[0])
                outdated.update(replaced.intersection(users))
        return outdated

    def _slot(self, name: str, path: str) -> Path:
        return self.hidden / hashlib.sha256(f"{name}\0{path}".encode()).hexdigest()[:32]

    def _moves(self, entries: Mapping[str, Entry]) -> list[tuple[Path, Path]]:
        moves = [
            (self._slot(name, path), self.folder / path)
            for name, entry in entries.items()
            for path in entry.files
        ]
        # A model comes after its data, so that it never refers to an older file of that name.
        moves.sort(key=lambda move: move[1].suffix in _NEVER_DATA)
        return [(source, target) for source, target in moves if source.exists()]


@contextmanager
def staging_in(folder: Path) -> Iterator[Staging]:
    """Make a hidden folder, which is locked for as long as this process uses it."""
    staging = Staging(folder, folder / f"{_PREFIX}{os.urandom(6).hex()}")
    with ExitStack() as stack:
        with folder_lock(folder):
            finish_interrupted(folder)
            stack.callback(staging.discard)
            with file_errors("write", folder):
                staging.hidden.mkdir()
            stack.enter_context(folder_lock(staging.hidden))
            # Discard while still locked, or another build would take the folder for abandoned.
            stack.callback(staging.discard)
        yield staging


def finish_interrupted(folder: Path) -> None:
    """Finish or discard what killed builds left. The caller holds the folder's lock."""
    for hidden in sorted(folder.glob(f"{_PREFIX}*")):
        if not hidden.is_symlink() and _is_abandoned(hidden):
            Staging(folder, hidden).finish()


def _is_abandoned(hidden: Path) -> bool:
    if sys.platform == "win32":
        return False
    try:
        descriptor = os.open(hidden, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False  # It is another user's, or its build has just removed it.
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def _move(source: Path, target: Path) -> None:
    with file_errors("write", target):
        try:
            replace_file(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            write_file(target, FileSpan.of(source))


def _write_unless_equal(
    content: Payload, slot: Path, target: Path, *, compare: bool
) -> tuple[str, bool]:
    """Write `content` to `slot`, starting only once it departs from `target`.

    Returns its hash, and whether it was written.
    """
    digest = hashlib.sha256()
    with ExitStack() as stack:
        advance = stack.enter_context(progress.task(f"Writing {target.name}", content.size))
        with _output_errors(target):
            old = stack.enter_context(target.open("rb")) if compare else None
            new = None if compare else stack.enter_context(slot.open("wb", buffering=0))
        matched = 0
        # The chunks may come from a recipe's code, whose errors are not the folder's.
        for chunk in content.chunks():
            digest.update(chunk)
            with _output_errors(target):
                if new is None and old is not None and old.read(len(chunk)) != bytes(chunk):
                    new = stack.enter_context(slot.open("wb", buffering=0))
                    _copy_start(old, new, matched)
                if new is not None:
                    _write_all(new, memoryview(chunk))
            matched += len(chunk)
            advance(len(chunk))
    return digest.hexdigest(), new is not None


def _copy_start(source: BinaryIO, target: BinaryIO, size: int) -> None:
    source.seek(0)
    for start in range(0, size, 2**20):
        _write_all(target, memoryview(source.read(min(2**20, size - start))))


def _write_all(file: BinaryIO, data: memoryview) -> None:
    while data:
        data = data[file.write(data) :]


@contextmanager
def _output_errors(path: Path) -> Iterator[None]:
    try:
        with file_errors("write", path):
            yield
    except ForgeError as error:
        raise OutputError(str(error)) from error

"""Writes files so that each is, at any moment, either the old one or the new one."""

import errno
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from onnxforge import progress
from onnxforge.errors import ForgeError, file_errors
from onnxforge.system.payloads import Buffer, FileSpan, JoinedPayload, MemoryPayload, Payload
from onnxforge.wording import describe_size

if sys.platform != "win32":
    import fcntl

_KERNEL_COPY_STEP = 2**26
_KERNEL_COPY_MINIMUM = 2**16


@dataclass(frozen=True)
class WrittenFile:
    """A file that now holds what it was asked to."""

    path: Path
    size: int
    sha256: str | None
    """Known only when `keep_unchanged` asked for it, because hashing is slower than the disk."""
    changed: bool


class StagedFile:
    """The next content of `path`, kept beside it until `commit` moves it into place.

    The temporary name follows from the final one, and is locked while in use. So two writers of
    one file take turns, and what a killed process left is taken over by the next run.
    """

    def __init__(
        self, path: Path, slot: str = "", *, part_of: Path | None = None, private: bool = False
    ) -> None:
        """`slot` tells apart two contents that one process stages for the same path.

        A file keeps the permissions of the one that it replaces. A new one that is `part_of` an
        existing file, as data is of a model, takes those of that file. A `private` one is for its
        owner alone, whatever it replaces.
        """
        self._replaced = None if private else _file_status(path) or _file_status(part_of or path)
        self._mode = 0o600 if private or self._replaced else 0o666
        self.path = path
        self._slot = slot
        self._temporary: Path | None = None

    def __enter__(self) -> Self:
        with file_errors("write", self.path):
            if self.path.is_dir():
                raise ForgeError(f"{self.path}: cannot write: it is a folder")
            if is_stream(self.path):
                self.file: BinaryIO = _open_stream(self.path)
            else:
                make_folder(self.path.parent)
                temporary = _temporary_path(self.path, self._slot)
                self.file = _open_alone(temporary, self._mode)
                self._temporary = temporary
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Unless it was committed the content is unwanted, so a failure to flush it is no news.
        with suppress(OSError), self.file:
            self._close_if_windows()
            if self._temporary is not None:
                self._temporary.unlink()

    def fill(self, payload: Payload, *, hashed: bool = False) -> str | None:
        """Write `payload`, and return its SHA-256 if `hashed`."""
        check_room(self.path, payload.size)
        digest = hashlib.sha256() if hashed else None
        parts = payload.parts if isinstance(payload, JoinedPayload) else (payload,)
        with (
            file_errors("write", self.path),
            progress.task(f"Writing {self.path.name}", payload.size) as advance,
        ):
            for part in parts:
                if digest is None and self._copy_in_kernel(part, advance):
                    continue
                for chunk in part.chunks():
                    self.file.write(chunk)
                    if digest is not None:
                        digest.update(chunk)
                    advance(len(chunk))
            self.file.flush()
        return None if digest is None else digest.hexdigest()

    def written(self) -> Payload:
        """Return what has been written so far."""
        return FileSpan.of(self._temporary or self.path)

    def commit(self) -> None:
        """Replace the file at `path`. A link there is replaced, and its target left alone."""
        is_replacing = self.prepare() and self._replaced
        self.move()
        if is_replacing:
            with file_errors("write", self.path):
                force_folder_to_disk(self.path.parent)

    def prepare(self) -> tuple[Path, Path] | None:
        """Do the slow half of `commit`, and return the rename that is left, if there is one."""
        with file_errors("write", self.path):
            self.file.flush()
            if self._temporary is None:
                return None
            self._close_if_windows()
            if self._replaced is not None:
                _prepare_to_replace(self._temporary, self._replaced)
        return self._temporary, self.path

    def move(self) -> None:
        """Do the rename that `prepare` left."""
        if self._temporary is not None:
            with file_errors("write", self.path):
                os.replace(self._temporary, self.path)
            self._temporary = None

    def _close_if_windows(self) -> None:
        """Windows cannot move an open file. Elsewhere it stays open, to hold the lock."""
        if sys.platform == "win32":
            self.file.close()

    def _copy_in_kernel(self, part: Payload, advance: progress.Advance) -> bool:
        """Copy a span of another file without reading it, where the system can."""
        if not isinstance(part, FileSpan) or part.size < _KERNEL_COPY_MINIMUM:
            return False
        if sys.platform != "linux" or self._temporary is None:
            return False
        self.file.flush()
        with part.file.open() as source:
            done = 0
            while done < part.size:
                step = min(part.size - done, _KERNEL_COPY_STEP)
                try:
                    copied = os.sendfile(
                        self.file.fileno(), source.fileno(), part.offset + done, step
                    )
                except OSError:
                    if done:
                        raise
                    return False  # The plain copy works, or else meets the same error.
                if not copied:
                    raise part.file.changed_error()
                done += copied
                advance(copied)
        return True


def replace_file(source: Path, target: Path) -> None:
    """Move a finished file to `target`, with the permissions of the file that it replaces."""
    if replaced := _file_status(target):
        _prepare_to_replace(source, replaced)
    os.replace(source, target)
    if replaced:
        force_folder_to_disk(target.parent)


def _prepare_to_replace(source: Path, replaced: os.stat_result) -> None:
    """A file that replaces another is forced to disk first, or a power cut could lose both."""
    _force_to_disk(source)
    if sys.platform != "win32":
        for user, group in ((-1, replaced.st_gid), (replaced.st_uid, -1)):
            with suppress(OSError):  # Few users may give a file away.
                os.chown(source, user, group)
        mode = replaced.st_mode & 0o777
        # What the old group was allowed must not pass to another.
        keeps_group = source.stat().st_gid == replaced.st_gid
        with suppress(PermissionError):  # A file system without modes refuses them all.
            source.chmod(mode if keeps_group else mode & ~stat.S_IRWXG)


def force_folder_to_disk(folder: Path) -> None:
    """Have the renames in `folder` outlast a power cut, where the system allows."""
    if sys.platform != "win32" and os.access(folder, os.R_OK):
        _force_to_disk(folder)


def _force_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # The file system cannot do it.
            raise
    finally:
        os.close(descriptor)


def _file_status(path: Path) -> os.stat_result | None:
    return path.stat() if os.path.isfile(path) else None


def check_room(path: Path, size: int) -> None:
    """Refuse at once to write `size` bytes at `path` if its disk cannot take them."""
    if is_stream(path):
        return
    with file_errors("write", path):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        usage = shutil.disk_usage(folder)
    if usage.total and size > usage.free:  # Some network file systems report no sizes.
        raise ForgeError(
            f"{path}: it takes {describe_size(size)}, "
            f"but the disk has only {describe_size(usage.free)} free"
        )


def folder_entry(path: Path) -> Path:
    """Return the folder entry that a rename onto `path` replaces."""
    return Path(os.path.realpath(path.parent)) / path.name


def is_stream(path: Path) -> bool:
    """Tell whether `path` is a device or a pipe, which is written to and never replaced."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    # /dev/stdout is a link that looks like a plain file while the output is redirected to one.
    names_descriptor = path.is_symlink() and path.absolute().parent in (
        Path("/dev"),
        Path("/dev/fd"),
        Path("/proc/self/fd"),
    )
    return names_descriptor or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _open_stream(path: Path) -> BinaryIO:
    """Opening /dev/stdout anew would empty the file behind it, even one opened with `>>`."""
    number = {"stdout": "1", "stderr": "2"}.get(path.name, path.name)
    if number.isdecimal() and path.is_file():
        return open(os.dup(int(number)), "wb")
    return path.open("wb")


def make_folder(folder: Path) -> None:
    """Make `folder` and its parents where they are missing."""
    with file_errors("make this folder", folder):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise ForgeError(f"{error.filename}: it is a file, but must be a folder") from error


def hidden_sibling(path: Path, ending: str) -> Path:
    """Return a name of our own beside `path`, which is the same on every run."""
    # A hash, because the name itself may be as long as the file system allows.
    key = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return path.with_name(f".onnxforge-{key}{ending}")


def _temporary_path(path: Path, slot: str) -> Path:
    owner = f"-{os.getpid()}" if sys.platform == "win32" else ""
    return hidden_sibling(path, f"{slot}{owner}.tmp")


def _open_alone(path: Path, mode: int) -> BinaryIO:
    """Create `path` afresh, once no other process is writing it."""
    if sys.platform == "win32":
        return path.open("wb")
    while True:
        try:
            descriptor, fresh = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), True
        except FileExistsError:
            try:
                descriptor, fresh = os.open(path, os.O_WRONLY | os.O_NOFOLLOW), False
            except FileNotFoundError:
                continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # While we waited, the other writer may have moved this file into place.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.lstat()):
                    if fresh:
                        return open(os.dup(descriptor), "wb")
                    path.unlink()
        finally:
            os.close(descriptor)


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write, which takes the place of `path` if the block ends well."""
    with StagedFile(path) as staged:
        with file_errors("write", path):
            yield staged.file
        staged.commit()


def holds(path: Path, size: int, sha256: str | None) -> bool:
    """Tell whether `path` is a file with this size and hash."""
    if not os.path.isfile(path):
        return False
    existing = FileSpan.of(path)
    return existing.size == size and existing.sha256() == sha256


def write_file(
    path: Path, content: Buffer | Payload, *, keep_unchanged: bool = False
) -> WrittenFile:
    """Write a file atomically. With `keep_unchanged`, one that holds this content is left as is."""
    payload = content if isinstance(content, Payload) else MemoryPayload(content)
    if keep_unchanged and os.path.isfile(path) and path.stat().st_size == payload.size:
        # Compare before staging, so that an up-to-date folder need not even be writable.
        known_hash = payload.sha256()
        if holds(path, payload.size, known_hash):
            discard_leftover(path)
            return WrittenFile(path, payload.size, known_hash, changed=False)
    with StagedFile(path) as staged:
        sha256 = staged.fill(payload, hashed=keep_unchanged)
        staged.commit()
    return WrittenFile(path, payload.size, sha256, changed=True)


def discard_leftover(path: Path, slot: str = "") -> None:
    """Remove the temporary file that a killed writer of `path` left, if there is one."""
    if _temporary_path(path, slot).exists():
        with StagedFile(path, slot):
            pass


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other onnxforge processes that want to lock it waiting.

    The lock is on the folder itself, so it leaves no file, and it ends with the process.
    Windows cannot lock a folder, and is not protected.
    """
    make_folder(folder)
    if sys.platform == "win32":
        yield
        return
    with file_errors("open", folder):
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        with file_errors("lock", folder):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

"""Runs of bytes that are read or computed only when needed, a piece at a time."""

import hashlib
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from io import FileIO
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from onnxforge.errors import ForgeError, file_errors
from onnxforge.progress import Advance, uncounted

Buffer = bytes | bytearray | memoryview
"""Bytes in memory. A memoryview must be flat and of single bytes."""

CHUNK_SIZE = 2**20
"""Large enough to hide the cost of a system call, small enough to stay in the processor's cache."""


class Payload(ABC):
    """A run of bytes of known size. It can be read any number of times, with the same result."""

    size: int

    @abstractmethod
    def chunks(self) -> Iterator[Buffer]:
        """Yield the bytes in order, in pieces of any size."""

    def blocks(self, block_size: int) -> Iterator[Buffer]:
        """Yield the bytes in pieces of exactly `block_size`, but for the last."""
        pending = bytearray()
        for chunk in self.chunks():
            rest = memoryview(chunk)
            while len(pending) + len(rest) >= block_size:
                head, rest = rest[: block_size - len(pending)], rest[block_size - len(pending) :]
                yield pending + head if pending else head
                pending = bytearray()
            pending += rest
        if pending:
            yield pending

    def read(self, start: int = 0, length: int | None = None) -> Buffer:
        """Return up to `length` bytes from `start`; by default, all of them."""
        stop = self._stop(start, length)
        result = bytearray()
        position = 0
        for chunk in self.chunks():
            result += memoryview(chunk)[max(start - position, 0) : stop - position]
            position += len(chunk)
            if position >= stop:
                break
        return result

    def part(self, start: int, length: int) -> "Payload":
        """Return `length` bytes from `start` as a payload of their own."""
        return MemoryPayload(self.read(start, length))

    def sha256(self, advance: Advance = uncounted) -> str:
        """Return the hash of the bytes, in hexadecimal. `advance` counts them as they are read."""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
            advance(len(chunk))
        return digest.hexdigest()

    def _stop(self, start: int, length: int | None) -> int:
        return self.size if length is None else min(start + length, self.size)


class MemoryPayload(Payload):
    """Bytes that are in memory already. They are not copied."""

    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self.size = len(self._data)

    def chunks(self) -> Iterator[Buffer]:
        for start in range(0, self.size, 8 * CHUNK_SIZE):
            yield self._data[start : start + 8 * CHUNK_SIZE]

    def read(self, start: int = 0, length: int | None = None) -> Buffer:
        return self._data[start : self._stop(start, length)]


class StreamedPayload(Payload):
    """Bytes that `produce` computes anew each time that they are read."""

    def __init__(self, size: int, produce: Callable[[], Iterable[Buffer]]) -> None:
        self.size = size
        self._produce = produce

    def chunks(self) -> Iterator[Buffer]:
        produced = 0
        for piece in self._produce():
            view = memoryview(piece)
            if view.nbytes:
                produced += view.nbytes
                yield view.cast("B")
        # The size is already in the file's length fields, so a wrong one would corrupt it.
        if produced != self.size:
            raise ForgeError(f"a tensor of {self.size} bytes was given {produced} bytes of data")


class JoinedPayload(Payload):
    """Several payloads, one after another."""

    def __init__(self, parts: Iterable[Payload]) -> None:
        self.parts = tuple(parts)
        self._starts = list(accumulate((part.size for part in self.parts), initial=0))
        self.size = self._starts[-1]

    def chunks(self) -> Iterator[Buffer]:
        for part in self.parts:
            yield from part.chunks()

    def read(self, start: int = 0, length: int | None = None) -> Buffer:
        overlaps = self._overlaps(start, self._stop(start, length))
        return b"".join(part.read(offset, size) for part, offset, size in overlaps)

    def part(self, start: int, length: int) -> Payload:
        return JoinedPayload(
            part if size == part.size else part.part(offset, size)
            for part, offset, size in self._overlaps(start, start + length)
        )

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Payload, int, int]]:
        """Yield each part that a range touches, with the offset and size of the range in it."""
        index = bisect_right(self._starts, start) - 1
        while start < stop:
            size = min(stop, self._starts[index + 1]) - start
            yield self.parts[index], start - self._starts[index], size
            start += size
            index += 1


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when we first saw it.

    It is opened for each read, since a model may have more data files than a process may hold open.
    """

    path: Path
    size: int
    identity: tuple[int, int, int]

    @classmethod
    def of(cls, path: Path) -> "SourceFile":
        """Note the present state of the file at `path`."""
        with file_errors("read", path):
            status = path.stat()
            return cls(path.absolute(), status.st_size, _identity(status))

    def open(self) -> FileIO:
        """Open the file, or refuse if it has changed: offsets into it would now be wrong."""
        with file_errors("read", self.path):
            file = FileIO(self.path)
        if _identity(os.fstat(file.fileno())) != self.identity:
            file.close()
            raise self.changed_error()
        return file

    def changed_error(self) -> ForgeError:
        """Return the error for a file that something else wrote to meanwhile."""
        return ForgeError(f"{self.path}: the file changed while it was being read")


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class FileSpan(Payload):
    """A part of a file. It is read, not mapped, because mapped pages count as memory in use."""

    def __init__(self, file: SourceFile, offset: int, size: int) -> None:
        self.file = file
        self.offset = offset
        self.size = size

    @classmethod
    def of(cls, path: Path, offset: int = 0, size: int | None = None) -> "FileSpan":
        """Return a span of the file at `path`; by default, up to its end."""
        file = SourceFile.of(path)
        return cls(file, offset, file.size - offset if size is None else size)

    def chunks(self) -> Iterator[Buffer]:
        return self.blocks(CHUNK_SIZE)

    def blocks(self, block_size: int) -> Iterator[Buffer]:
        with self.file.open() as file:
            file.seek(self.offset)
            for start in range(0, self.size, block_size):
                yield self._read_exactly(file, min(block_size, self.size - start))

    def read(self, start: int = 0, length: int | None = None) -> Buffer:
        with self.file.open() as file:
            file.seek(self.offset + start)
            return self._read_exactly(file, max(self._stop(start, length) - start, 0))

    def part(self, start: int, length: int) -> Payload:
        return FileSpan(self.file, self.offset + start, length)

    def _read_exactly(self, file: FileIO, length: int) -> bytes:
        pieces = []
        with file_errors("read", self.file.path):
            while length:  # One read gives at most 2 GB.
                pieces.append(file.read(length))
                if not pieces[-1]:
                    raise self.file.changed_error()
                length -= len(pieces[-1])
        return b"".join(pieces)


def spooled(pipe: BinaryIO, limit: int) -> FileSpan:
    """Copy what comes through `pipe` to a temporary file, stopping once it is past `limit`.

    The file is removed when no span of it is left.
    """
    with file_errors("write", tempfile.gettempdir()):
        descriptor, name = tempfile.mkstemp(prefix="onnxforge-pipe-")
        try:
            with open(descriptor, "wb") as file:
                while file.tell() <= limit and (chunk := pipe.read(CHUNK_SIZE)):
                    file.write(chunk)
        except BaseException:
            os.unlink(name)
            raise
    span = FileSpan.of(Path(name))
    weakref.finalize(span.file, _remove_if_owner, Path(name), os.getpid())
    return span


def _remove_if_owner(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits the finalizer.
        path.unlink(missing_ok=True)

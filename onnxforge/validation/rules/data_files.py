"""Rules on data files that can be read, but may not hold what the model means."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from onnxforge.model import ExternalDataError
from onnxforge.model.checksums import sha1_of, stated_checksum
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.outline import Body
from onnxforge.model.walk import TensorSite
from onnxforge.system.payloads import FileSpan, SourceFile
from onnxforge.validation.checks import CheckContext, Issue, Phase, check
from onnxforge.validation.findings import Rule
from onnxforge.wording import first_few, quoted

WRONG_CHECKSUM = Rule(
    "wrong-checksum",
    "warning",
    "file",
    "A data file does not have the SHA-1 that the model states for it.",
    why="The file is damaged, or belongs to another version of the model. Neither onnx nor "
    "onnxruntime looks at the checksum, so they would compute with the wrong weights.",
    fix="Fetch the data file again. If you changed it on purpose, update or drop the `checksum`.",
)
OVERLAPPING_EXTERNAL_DATA = Rule(
    "overlapping-external-data",
    "warning",
    "file",
    "Two different tensors take some of the same bytes of a data file.",
    why="One of them then holds the wrong values, and no reader notices. An offset is usually "
    "stale or missing. Tensors of one dtype may share exactly the same bytes, as tied weights do.",
    fix="Correct the offsets, or save the model and its data again.",
)


class _StoredTensor(NamedTuple):
    body: Body
    site: TensorSite
    span: FileSpan
    location: str
    checksum: str


@check(Phase.VALUES, once=True)
def _data_files(main: Body, context: CheckContext) -> Iterator[Issue]:
    files: dict[SourceFile, list[_StoredTensor]] = {}
    for body in context.outline.bodies:
        for site in (site for site in body.tensors if is_external(site.tensor)):
            with suppress(ExternalDataError):  # which storage.py reports
                if isinstance(span := context.model.payload(site.tensor), FileSpan):
                    entries = external_entries(site.tensor)
                    checksum = stated_checksum(site.tensor)
                    stored = _StoredTensor(body, site, span, entries.get("location", ""), checksum)
                    files.setdefault(span.file, []).append(stored)
    for file, tensors in files.items():
        yield from _overlaps(tensors)
        if WRONG_CHECKSUM.name not in context.ignored:
            yield from _wrong_checksums(file, [tensor for tensor in tensors if tensor.checksum])


def _overlaps(tensors: list[_StoredTensor]) -> Iterator[Issue]:
    pairs = []
    furthest = None
    for tensor in sorted((t for t in tensors if t.span.size), key=lambda t: t.span.offset):
        if furthest and tensor.span.offset < _end(furthest) and not _is_tied(tensor, furthest):
            pairs.append((tensor, furthest))
        if furthest is None or _end(tensor) > _end(furthest):
            furthest = tensor
    if pairs:
        (tensor, other), *more = pairs
        message = (
            f"{quoted(tensor.site.name)} takes bytes {tensor.span.offset:,} to {_end(tensor):,} of "
            f"{quoted(tensor.location)}, and {quoted(other.site.name)} takes "
            f"{other.span.offset:,} to {_end(other):,}{_so_too([later for later, _ in more])}"
        )
        yield Issue(message, tensor.body, tensor.site.name, rule=OVERLAPPING_EXTERNAL_DATA)


def _end(tensor: _StoredTensor) -> int:
    return tensor.span.offset + tensor.span.size


def _is_tied(one: _StoredTensor, other: _StoredTensor) -> bool:
    same_bytes = (one.span.offset, one.span.size) == (other.span.offset, other.span.size)
    return same_bytes and one.site.tensor.data_type == other.site.tensor.data_type


def _wrong_checksums(file: SourceFile, tensors: list[_StoredTensor]) -> Iterator[Issue]:
    if not tensors:
        return
    actual = sha1_of(FileSpan(file, 0, file.size))
    wrong = [tensor for tensor in tensors if tensor.checksum != actual]
    # The spec means the whole file, but some writers give each tensor the digest of its own bytes.
    if sum(tensor.span.size for tensor in wrong) <= 2 * file.size:
        wrong = [tensor for tensor in wrong if tensor.checksum != sha1_of(tensor.span)]
    if wrong:
        first, *others = wrong
        message = (
            f"the data file {quoted(first.location)} has the SHA-1 {actual}, but "
            f"{quoted(first.site.name)} states {quoted(first.checksum[:64])}{_so_too(others)}"
        )
        yield Issue(message, first.body, first.site.name, rule=WRONG_CHECKSUM)


def _so_too(others: list[_StoredTensor]) -> str:
    return f" (so too for {first_few([quoted(t.site.name) for t in others])})" if others else ""

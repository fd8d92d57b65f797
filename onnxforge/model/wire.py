"""Takes large payloads out of a serialized model, and puts them back, without parsing it.

Both directions copy every other byte as it is, and enter only the messages that need it.
protobuf parses what remains, and is the judge of everything that the scan does not enter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnxforge.model.tokens import (
    LAZY_SIZE,
    MAX_KEPT_BYTES,
    SMALL_TENSOR_BYTES,
    TOKEN_PREFIX,
    TOKEN_SIZE,
    new_token,
)
from onnxforge.system.limits import MAX_MESSAGE_DEPTH, MAX_NODES
from onnxforge.system.payloads import CHUNK_SIZE, JoinedPayload, MemoryPayload, Payload

_VARINT, _FIXED64, _DELIMITED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
_LONGEST_HEADER = 20
_WINDOW_SIZE = CHUNK_SIZE // 16

# Lifting a tensor costs more than parsing a small one. So a graph of many small tensors keeps them
# in its skeleton, up to a bound on memory.
_MANY_FIELDS = 2000

# The ways from a model down to its tensors: message -> field number -> message.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {4: "floats", 9: "bytes", 10: "doubles"},
}
_ENTRY_SIZES = {"bytes": 1, "floats": 4, "doubles": 8}
# protobuf merges a second occurrence of these into the first, which would bury a token.
_MERGED_FIELDS = {"attribute": (5, 22), "sparse": (1, 2), "tensor": (4, 9, 10)}
# Each item of these takes two bytes at least in a file, and a hundred times that in memory.
_LIMITED_LISTS = {
    "model": {25: "functions"},
    "graph": {1: "nodes", 5: "initializers", 11: "inputs", 12: "outputs", 13: "declared values"},
    "function": {7: "nodes"},
}


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """A field claims more bytes than there are."""

    def __init__(self, needed: int) -> None:
        super().__init__(f"a field ends at byte {needed:,}")
        self.needed = needed


class LimitError(WireError):
    """The message is past one of the stated limits."""


@dataclass
class Skeleton:
    """A serialized model with tokens for its large payloads, and where each payload lay."""

    data: bytes = b""
    spans: dict[bytes, tuple[int, int]] = field(default_factory=dict)
    """The offset and size for each token."""
    kept_bytes: int = 0
    """The size of the tensors that were left in place because they are small and many."""


_Field = tuple[int, int, int, int]
"""A delimited field's number, and where its length, its body and its end lie."""


def encode_varint(value: int) -> bytes:
    """Return the base-128 form of a number that is not negative."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number at `position`, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise WireError("a number is longer than ten bytes")


class _FieldReader:
    """Steps through the fields of messages, reading a window of the source at a time."""

    def __init__(self, source: Payload) -> None:
        self.source = source
        self._window = b""
        self._base = 0

    def slice(self, start: int, stop: int) -> bytes:
        if self._base <= start and stop <= self._base + len(self._window):
            return self._window[start - self._base : stop - self._base]
        return bytes(self.source.read(start, stop - start))

    def fields(
        self, kind: str, start: int, stop: int, least_size: int
    ) -> tuple[list[_Field], dict[int, int]]:
        """Return the delimited fields of at least this size, and how often each number occurs."""
        large: list[_Field] = []
        counts: dict[int, int] = {}
        open_groups = 0
        position = start
        while position < stop:
            window, at = self._window, position - self._base
            # Nodes and small tensors have a tag of one byte and a length of one or two.
            if (
                0 <= at < len(window) - 2
                and (tag := window[at]) & 0x87 == _DELIMITED
                and (size := window[at + 1]) & window[at + 2] < 0x80
            ):
                number, wire_type = tag >> 3, _DELIMITED
                length_start, body = position + 1, position + 2
                if size >= 0x80:
                    size, body = size & 0x7F | window[at + 2] << 7, body + 1
                position = body + size
            else:
                number, wire_type, length_start, body, position = self._header(position)
            if position > stop:
                raise TruncatedError(position)
            if wire_type in (_GROUP_START, _GROUP_END):
                open_groups += 1 if wire_type == _GROUP_START else -1
                if not 0 <= open_groups <= MAX_MESSAGE_DEPTH:
                    raise WireError("its groups do not match")
            elif not open_groups:  # The fields in a group belong to that unknown field.
                count = counts[number] = counts.get(number, 0) + 1
                if count > MAX_NODES and (items := _LIMITED_LISTS.get(kind, {}).get(number)):
                    raise LimitError(f"a {kind} has more than {MAX_NODES:,} {items}")
                if wire_type == _DELIMITED and position - body >= least_size:
                    large.append((number, length_start, body, position))
        return large, counts

    def _header(self, position: int) -> tuple[int, int, int, int, int]:
        """Return a field's number and wire type, and where its length, body and end lie."""
        window, base = self._window, self._base
        if not base <= position <= base + len(window) - _LONGEST_HEADER:
            window = self._window = bytes(self.source.read(position, _WINDOW_SIZE))
            base = self._base = position
        try:
            tag, after_tag = _varint(window, position - base)
            wire_type = tag & 7
            value, body = 0, after_tag
            if wire_type in (_VARINT, _DELIMITED):
                value, body = _varint(window, after_tag)
        except IndexError:
            raise TruncatedError(self.source.size + 1) from None
        if wire_type > _FIXED32:
            raise WireError(f"byte {position:,} does not start a field")
        size = (0, 8, value, 0, 0, 4)[wire_type]
        return tag >> 3, wire_type, base + after_tag, base + body, base + body + size


def lift_payloads(source: Payload) -> Skeleton:
    """Return the serialized model in `source`, with a token in place of each large payload."""
    skeleton = Skeleton()
    reader = _FieldReader(source)
    pieces = _lift(reader, "model", 0, source.size, skeleton, depth=0)
    skeleton.data = reader.slice(0, source.size) if pieces is None else b"".join(pieces)
    return skeleton


def _lift(
    reader: _FieldReader, kind: str, start: int, stop: int, skeleton: Skeleton, depth: int
) -> list[bytes] | None:
    """Return the new content of one field in pieces, or None if it stays as it is."""
    if kind in _ENTRY_SIZES:
        if (stop - start) % _ENTRY_SIZES[kind]:
            return None
        token = new_token()
        skeleton.spans[token] = (start, stop - start)
        return [token]
    if depth > MAX_MESSAGE_DEPTH:
        raise LimitError(f"its messages nest more than {MAX_MESSAGE_DEPTH} deep")
    large, counts = reader.fields(kind, start, stop, LAZY_SIZE)
    merged = [number for number in _MERGED_FIELDS.get(kind, ()) if counts.get(number, 0) > 1]
    pieces: list[bytes] = []
    copied_to = start
    children, has_many = _CHILDREN[kind], len(large) > _MANY_FIELDS
    for number, length_start, body, end in large:
        child = children.get(number)
        if child is None or number in merged:
            continue
        is_small = child == "tensor" and end - body < SMALL_TENSOR_BYTES
        if is_small and has_many and skeleton.kept_bytes < MAX_KEPT_BYTES:
            skeleton.kept_bytes += end - body
            continue
        content = _lift(reader, child, body, end, skeleton, depth + 1)
        if content is not None:
            pieces.append(reader.slice(copied_to, length_start))
            pieces += [encode_varint(sum(map(len, content))), *content]
            copied_to = end
    return [*pieces, reader.slice(copied_to, stop)] if pieces else None


def splice_payloads(skeleton: bytes, payloads: Mapping[bytes, Payload]) -> JoinedPayload:
    """Return the serialized model `skeleton`, with each token replaced by its payload."""
    reader = _FieldReader(MemoryPayload(skeleton))
    view = memoryview(skeleton)

    def splice(kind: str, start: int, stop: int) -> Iterator[Payload]:
        if kind in _ENTRY_SIZES:
            yield payloads[skeleton[start:stop]]
            return
        copied_to = start
        for number, length_start, body, end in reader.fields(kind, start, stop, TOKEN_SIZE)[0]:
            child = _CHILDREN[kind].get(number)
            if child is None or skeleton.find(TOKEN_PREFIX, body, end) < 0:
                continue
            content = list(splice(child, body, end))
            yield MemoryPayload(view[copied_to:length_start])
            yield MemoryPayload(encode_varint(sum(part.size for part in content)))
            yield from content
            copied_to = end
        if copied_to < stop:
            yield MemoryPayload(view[copied_to:stop])

    if TOKEN_PREFIX not in skeleton:
        return JoinedPayload([MemoryPayload(skeleton)])
    return JoinedPayload(splice("model", 0, len(skeleton)))

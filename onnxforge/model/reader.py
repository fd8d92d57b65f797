"""Reads a model from a file, from bytes or from a ModelProto."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import sniff, text_formats, wire
from onnxforge.model.lazy_model import Model, OriginalBytes
from onnxforge.system.limits import MAX_MESSAGE_DEPTH, MAX_PROTOBUF_BYTES
from onnxforge.system.payloads import FileSpan, MemoryPayload, Payload, spooled
from onnxforge.system.text_files import decode_text, read_text_bytes

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto | Model


class NotAModelError(ForgeError):
    """The file could be read, but holds no ONNX model."""

    def __init__(self, label: str, cause: str) -> None:
        super().__init__(f"{label}: not an ONNX model: {cause}")
        self.label = label
        self.cause = cause

    def __reduce__(self) -> tuple[type[ForgeError], tuple[str, str]]:
        return NotAModelError, (self.label, self.cause)


def load_model(
    source: ModelSource, external_data_dir: str | os.PathLike[str] | None = None
) -> Model:
    """Return a private, editable copy of a model. No large payload or data file is read yet."""
    data_dir = None if external_data_dir is None else Path(external_data_dir)
    if data_dir is not None and not os.path.isdir(data_dir):
        raise ForgeError(f"{data_dir}: there is no such folder of external data")
    if isinstance(source, Model):
        return source.copy()
    if isinstance(source, ModelProto):
        # Parsed anew, so that it meets the same limits as a file.
        return _from_binary(MemoryPayload(_serialize(source)), None, data_dir, trusted=True)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_binary(MemoryPayload(bytes(source)), None, data_dir)
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise ForgeError(f"a model must be a path, bytes or a ModelProto, not {kind}")
    path = Path(source)
    form = text_formats.text_format_of(path)
    if form is not None:
        return _from_text(read_text_bytes(path), path, form, data_dir)
    return _from_binary(_open(path), path, data_dir)


def load_unwritten(path: Path, files: Mapping[Path, Payload]) -> Model:
    """Return the model that `path` would be read as, if `files` were written."""
    form = text_formats.text_format_of(path)
    if form is None:
        model = _from_binary(files[path], path, None)
    else:
        model = _from_text(bytes(files[path].read()), path, form, None)
    model.attached = {file.relative_to(path.parent).as_posix(): files[file] for file in files}
    return model


def _serialize(proto: ModelProto) -> bytes:
    try:
        return proto.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise ForgeError(
            "the ModelProto is past protobuf's limits of 2 GB or of nesting; "
            "save a large one with external data, and pass its path"
        ) from error


def _open(path: Path) -> Payload:
    with file_errors("read", path), path.open("rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return FileSpan.of(path)
        # A pipe can be read only once.
        return spooled(file, MAX_PROTOBUF_BYTES)


def _from_text(data: bytes, path: Path, form: str, data_dir: Path | None) -> Model:
    try:
        proto = text_formats.parse_text(decode_text(data, "its text"), form)
    except (text_formats.TextError, ForgeError) as error:
        cause = sniff.foreign_format(MemoryPayload(data)) or f"as {form}, {error}"
        raise NotAModelError(str(path), cause) from error
    return _from_binary(MemoryPayload(_serialize(proto)), path, data_dir)


def _from_binary(
    source: Payload, path: Path | None, data_dir: Path | None, *, trusted: bool = False
) -> Model:
    """`trusted` says that the bytes come from a ModelProto, so they are one even with no graph."""
    label = "the model" if path is None else str(path)
    try:
        skeleton = wire.lift_payloads(source)
        proto = ModelProto.FromString(skeleton.data)
    except (wire.WireError, DecodeError) as error:
        raise NotAModelError(label, _why_unreadable(source, error)) from error
    # Almost any protobuf message parses as a model, with all its fields unknown.
    if not trusted and not (proto.HasField("graph") and _looks_intended(proto)):
        cause = sniff.foreign_format(source) or sniff.other_content(source)
        if cause is not None or not proto.HasField("graph"):
            raise NotAModelError(label, cause or "it has no graph; it may be truncated")
    payloads = {token: source.part(*span) for token, span in skeleton.spans.items()}
    origin = OriginalBytes(source, skeleton.data)
    return Model(proto, payloads, path=path, external_data_dir=data_dir, origin=origin)


def _looks_intended(proto: ModelProto) -> bool:
    imports_something = any(entry.version for entry in proto.opset_import)
    return imports_something or bool(proto.graph.node or proto.graph.output)


def _why_unreadable(source: Payload, error: Exception) -> str:
    if isinstance(error, wire.LimitError):
        return f"{error}, which is past the limit"
    known = sniff.foreign_format(source) or sniff.other_content(source)
    if known is not None:
        return known
    if "depth" in str(error).lower():
        return f"its messages nest more than {MAX_MESSAGE_DEPTH} deep, which is past the limit"
    # Every writer starts with ir_version, so a file that does not was never a model.
    starts_well = source.read(0, 1) == b"\x08"
    if isinstance(error, wire.TruncatedError) and error.needed > source.size and starts_well:
        return f"it is truncated: it has {source.size:,} bytes of at least {error.needed:,}"
    return "its bytes are not a protobuf message, or are damaged"

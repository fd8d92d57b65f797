"""Reads the files that `onnxforge pack` takes. Their tensors stay on disk until needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import SequenceProto, TensorProto

from onnxforge.errors import ForgeError, file_errors, labelled
from onnxforge.system.limits import MAX_PROTOBUF_BYTES
from onnxforge.tensors.files import READERS
from onnxforge.testdata.runtime_values import from_message
from onnxforge.wording import as_text


@contextmanager
def read_files(paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """Yield the tensors of all the files by name. They can be read until the block ends."""
    tensors: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    with ExitStack() as open_files:
        for path in paths:
            reader = SOURCE_READERS.get(path.suffix.lower())
            with labelled(str(path)), file_errors("read", path):
                path.open("rb").close()
                if reader is None:
                    raise ForgeError("only .npz, .npy, .safetensors and .pb files can be packed")
                for name, tensor in reader(path, open_files):
                    if name in origins:
                        raise ForgeError(f"it has a tensor '{name}', and so has {origins[name]}")
                    tensors[name], origins[name] = tensor, path
        yield tensors


def _read_pb(path: Path, open_files: ExitStack) -> Iterator[tuple[str, Any]]:
    """A .pb file does not say what it holds, so it is tried as a tensor and as a sequence."""
    if path.stat().st_size > MAX_PROTOBUF_BYTES:
        raise ForgeError("it is past 2 GB, where protobuf ends")
    content = path.read_bytes()
    for message in (TensorProto(), SequenceProto()):
        try:
            message.ParseFromString(content)
            value = from_message(message)
        except (DecodeError, ForgeError) as error:
            if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
                raise ForgeError("its values are in another file, which is not read") from error
            continue
        if _is_complete(message):
            yield as_text(message.name) or path.stem, value
            return
    raise ForgeError("it holds neither a whole TensorProto nor a SequenceProto")


def _is_complete(message: TensorProto | SequenceProto) -> bool:
    """Tell a message of this type from another that merely parses as one."""
    if isinstance(message, TensorProto):
        return not message.HasField("segment")
    size = message.ByteSize()
    message.DiscardUnknownFields()
    known_kind = message.elem_type in SequenceProto.DataType.values() and message.elem_type
    return bool(known_kind) and not message.sparse_tensor_values and message.ByteSize() == size


SOURCE_READERS: dict[str, Callable[[Path, ExitStack], Iterator[tuple[str, Any]]]] = {
    **READERS,
    ".pb": _read_pb,
}

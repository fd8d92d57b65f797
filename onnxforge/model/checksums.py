"""The `checksum` entry of external data: the SHA-1 of a tensor's data file."""

import hashlib
from collections.abc import Iterable
from functools import cache

from onnx import TensorProto

from onnxforge.model.external import external_entries
from onnxforge.system.payloads import FileSpan, Payload


def stated_checksum(tensor: TensorProto) -> str:
    """Return the tensor's checksum in lower case, or "" if it states none."""
    return external_entries(tensor).get("checksum", "").strip().lower()


def sha1_of(content: Payload) -> str:
    """Return the checksum of these bytes."""
    digest = hashlib.sha1(usedforsecurity=False)
    for chunk in content.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def carry_checksums(moved: Iterable[tuple[TensorProto, Payload]], new_file: Payload) -> None:
    """Update the checksums of tensors that were copied from these payloads into `new_file`.

    One that did not fit the old file stays. It is that of the tensor's own bytes, which some
    writers give, or it shows damage that a copy must not hide.
    """
    digest = cache(sha1_of)
    whole = cache(lambda file: FileSpan(file, 0, file.size))
    for tensor, source in moved:
        if not (stated := stated_checksum(tensor)) or not isinstance(source, FileSpan):
            continue
        if stated == digest(whole(source.file)) and stated != digest(new_file):
            for entry in tensor.external_data:
                if entry.key == "checksum":
                    entry.value = digest(new_file)

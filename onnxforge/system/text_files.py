"""Reads the text files that users write, however their editor saved them."""

import json
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.system.limits import MAX_TEXT_BYTES


def read_text(path: Path) -> str:
    """Return the text of a file, as `decode_text` gives it."""
    return decode_text(read_text_bytes(path), str(path))


def read_text_bytes(path: Path) -> bytes:
    """Return the bytes of a file that should be text, unless it is too large for that."""
    with file_errors("read", path), path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise ForgeError(f"{path}: a text file may hold at most {MAX_TEXT_BYTES // 2**20} MiB")
    return data


def decode_text(data: bytes, label: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, drop a byte-order mark, and end every line with "\\n"."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ForgeError(
            f"{label}: line {line} is not valid {encoding.removesuffix('-sig').upper()}; "
            "save the file as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""Reads the text files that users write, however their editor saved them."""

import codecs
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.system.limits import MAX_TEXT_BYTES

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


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
    encoding = _guess_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ForgeError(
            f"{label}: line {line} is not valid {encoding.removesuffix('-sig').upper()}; "
            "save the file as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _guess_encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero byte in a leading ASCII character.
    if len(data) >= 2 and len(data) % 2 == 0 and data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"

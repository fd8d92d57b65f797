"""Everything that reaches the terminal passes through here, and stays plain text on the way."""

import json
import os
import re
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from onnxforge.errors import file_errors

INTERRUPTED_STATUS = 130
"""What a shell reports for a process that Ctrl-C ended."""

_STYLE_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}

# Styles travel inside strings as marks that no model can spell, and become escapes at the end.
_MARK = f"\ufdd0{os.urandom(4).hex()}"
_STYLE_MARK = re.compile(f"{_MARK}([0-9;]+)m")

# Control characters, line separators, lone surrogates and what reverses the text's direction.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# CI systems obey a log line that starts with "::", or that holds "##[" or "##vso[".
_CI_COMMAND = re.compile(r"^(\s*):(?=:)|#(?=#(?:vso)?\[)")

_NUMBER = re.compile(r"[-+]?[\d.,]+ ?(%|[KMGTP]?i?B)?")
_NARROWEST_COLUMN = 12

_quiet = False


def set_quiet(quiet: bool) -> bool:
    """Leave only errors and documents from now on, or print everything again."""
    global _quiet
    _quiet = quiet
    return quiet


def is_quiet() -> bool:
    """Tell whether `-q` was given."""
    return _quiet


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, line ends included."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def style(text: str, styles: str) -> str:
    """Mark `text` to be shown in styles such as "bold red", where the stream takes colour."""
    codes = ";".join(str(_STYLE_CODES[name]) for name in styles.split())
    return f"{_MARK}{codes}m{text}{_MARK}0m"


def unstyled(text: str) -> str:
    """Return `text` as it would be printed without colour, for a report that goes to a file."""
    return _finish(text, colour=False)


def result(text: str, *, always: bool = False) -> None:
    """Print a result to standard output. `-q` silences it, unless `always`."""
    if always or not _quiet:
        _emit(sys.stdout, _finish(text, colour=_takes_colour(sys.stdout)))


def document(text: str) -> None:
    """Print a document for a program, in UTF-8 and as it is: its format has escaped it already."""
    with file_errors("write", "standard output"):
        sys.stdout.flush()
        sys.stdout.buffer.write(_document_bytes(text))
        sys.stdout.buffer.flush()


def save_document(text: str, path: Path) -> None:
    """Write to a file what `document` would print."""
    from onnxforge.system.atomic_files import write_file

    write_file(path, _document_bytes(text))


def _document_bytes(text: str) -> bytes:
    return text.removesuffix("\n").encode(errors="backslashreplace") + b"\n"


def json_text(fields: Mapping[str, Any]) -> str:
    """Return the JSON document of a command, with its format version first."""
    return json.dumps({"format": 1, **fields}, indent=2, allow_nan=False)


def print_json(fields: Mapping[str, Any]) -> None:
    """Print the one JSON document of a command."""
    document(json_text(fields))


def info(text: str) -> None:
    """Print a message to standard error."""
    if not _quiet:
        _message(text)


def warn(text: str) -> None:
    """Print a warning to standard error."""
    info(f"{style('warning', 'bold yellow')}: {_one_paragraph(text)}")


def error(text: str) -> None:
    """Print an error to standard error, whatever `-q` says."""
    _message(f"{style('error', 'bold red')}: {_one_paragraph(text)}")


def _one_paragraph(text: str) -> str:
    """Our own further lines are indented. Any other line end is from a name, and is spelt out."""
    return re.sub(r"\n(?!  )", r"\\n", text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns to standard output: a row a line in a pipe, wrapped to fit in a terminal."""
    body = [[printable(str(cell)) for cell in row] for row in rows]
    columns = list(zip(headers, *body, strict=True))
    widths = [max(map(_width, column)) for column in columns]
    numeric = [all(_NUMBER.fullmatch(cell) for cell in column[1:] if cell) for column in columns]
    room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * (len(widths) - 1)
    lines = []
    for cells in ([style(header, "bold") for header in headers], *body):
        padded = [_pad(*column) for column in zip(cells, widths, numeric, strict=True)]
        if sys.stdout.isatty() and _width(cells[-1]) > room and not numeric[-1]:
            lines += _wrap_last_cell("  ".join(padded[:-1]), cells[-1], room)
        else:
            lines.append("  ".join(padded).rstrip())
    result("\n".join(lines))


def _wrap_last_cell(start: str, cell: str, room: int) -> list[str]:
    """Wrap the cell in its column, or where that is too narrow, under the rest of its row."""
    text = _STYLE_MARK.sub("", cell)
    if room < 2 * _NARROWEST_COLUMN:
        width = max(shutil.get_terminal_size().columns - 4, _NARROWEST_COLUMN)
        return [start.rstrip(), *(f"    {line}" for line in textwrap.wrap(text, width))]
    first, *rest = textwrap.wrap(text, room) or [""]
    return [f"{start}  {first}", *(" " * (_width(start) + 2) + line for line in rest)]


def _pad(cell: str, width: int, numeric: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if numeric else cell + padding


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in _STYLE_MARK.sub("", cell)
    )


def _message(text: str) -> None:
    _emit(sys.stderr, _finish(text, colour=_takes_colour(sys.stderr)))


def _finish(text: str, *, colour: bool) -> str:
    safe = "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    styled = _STYLE_MARK.sub("\x1b[\\1m" if colour else "", safe)
    if "::" not in styled and "##" not in styled:
        return styled
    return "\n".join(_CI_COMMAND.sub(r"\g<0>\\", line) for line in styled.split("\n"))


def _takes_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (
        stream.isatty() and os.environ.get("TERM") != "dumb"
    )


def _emit(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    with file_errors("write", "standard output" if stream is sys.stdout else "standard error"):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()

"""Finds the models that keep their tensors in a data file, before that file is replaced."""

import os
import re
from pathlib import Path

from onnxforge.errors import ForgeError
from onnxforge.model import walk
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.reader import NotAModelError, load_model
from onnxforge.model.text_formats import text_format_of
from onnxforge.system.atomic_files import folder_entry
from onnxforge.system.limits import MAX_TEXT_BYTES

_BINARY_SUFFIXES = (".onnx", ".pb")
_MAX_SEARCHED_BYTES = 2**24


def refers_to(path: Path, data_path: Path) -> bool:
    """Tell whether a model at `path` keeps tensors in `data_path`."""
    if not (path.is_file() and data_path.exists() and _mentions(path, data_path.name)):
        return False
    try:
        stored = walk.tensors(load_model(path).proto)
    except NotAModelError:
        return False
    locations = {
        external_entries(s.tensor).get("location") for s in stored if is_external(s.tensor)
    }
    named = (path.parent / name for name in locations if name and "\0" not in name)
    return folder_entry(data_path) in map(folder_entry, named)


def users_of(data_path: Path, top: Path) -> list[Path]:
    """Return the models that need `data_path`, from its folder up to the one above `top`."""
    folders = Path(os.path.abspath(data_path)).parents
    highest = Path(os.path.abspath(top)).parent
    return [
        path
        for folder in folders
        if folder.is_relative_to(highest) and os.access(folder, os.R_OK)
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in _BINARY_SUFFIXES or text_format_of(path)
        if os.access(path, os.R_OK) and refers_to(path, data_path)
    ]


def shared_data_error(data_path: Path, user: Path) -> ForgeError:
    """Return the refusal to replace the data file of the model `user`."""
    return ForgeError(
        f"{data_path}: it holds the weights of {os.path.relpath(user)}, which would be lost; "
        "give --save-external-data another name, or remove that model"
    )


def _mentions(path: Path, name: str) -> bool:
    """A search of the bytes spares parsing all the other models of a folder."""
    size = path.stat().st_size
    if text_format_of(path):
        # UTF-16 has zeros between the letters, and any other character may be escaped.
        text = path.read_bytes().replace(b"\0", b"") if size <= MAX_TEXT_BYTES else b""
        words = ["location", *re.findall("[A-Za-z0-9]+", name)]
        return all(word.encode() in text for word in words)
    # A large model is quicker to parse than to search.
    return size > _MAX_SEARCHED_BYTES or os.fsencode(name) in path.read_bytes()

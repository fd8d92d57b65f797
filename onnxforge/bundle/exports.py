"""Writes a bundle's leaves as one flat .npz or .safetensors file, a piece at a time."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from numpy.lib import format as npy
from numpy.typing import NDArray
from onnx import TensorProto

from onnxforge import progress
from onnxforge.bundle.reader import Bundle
from onnxforge.bundle.sources import SAFETENSORS_DTYPES
from onnxforge.bundle.stored import Stored
from onnxforge.bundle.structure import LEAF_KINDS, PYTHON_KINDS, ROOT, Key, Node, place_of
from onnxforge.errors import ForgeError
from onnxforge.model.writer import refuse_to_change_input
from onnxforge.system.atomic_files import atomic_output, write_file
from onnxforge.system.payloads import JoinedPayload, MemoryPayload
from onnxforge.tensors.dtypes import dtype_of

_SAFETENSORS_CODES = {dtype_of(name): code for code, name in SAFETENSORS_DTYPES.items()}
_MAX_SAFETENSORS_HEADER = 100_000_000
_MAX_MEMBER_NAME = 2**16 - 5
# A name in a .npz is a file name in a zip archive, which must not lead out of a folder.
_UNSAFE_MEMBER = re.compile(r"^/|^[A-Za-z]:[/\\]|(^|/)\.\./|[\x00-\x1f\\]")


@dataclass(frozen=True)
class Entry:
    """One tensor of a flat file."""

    name: str
    place: str
    stored: Stored
    random: bool


@dataclass(frozen=True)
class Exported:
    """What `export` wrote, and the places of the values that such a file cannot hold."""

    entries: tuple[Entry, ...]
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class _Format:
    suffix: str
    refusal: Callable[[Stored], str | None]
    """Says what about a tensor the format cannot hold."""
    spell: Callable[[str], str]
    write: Callable[[Path, Mapping[str, Stored]], None]


def export(bundle: Bundle, path: Path) -> Exported:
    """Write the leaves under their paths, joined by dots, in the format of the file's suffix."""
    form = _FORMATS.get(path.suffix.lower())
    if form is None:
        raise ForgeError(f"{path}: the name of the output must end in .npz or .safetensors")
    refuse_to_change_input(bundle.model, path)
    ends = list(_ends(bundle.root, ROOT, ()))
    leaves = [(node, place, keys) for node, place, keys in ends if node.kind in LEAF_KINDS]
    names = [form.spell(".".join(map(_key_text, keys)) if keys else "arr_0") for *_, keys in leaves]
    entries = []
    for (node, place, _), name in zip(leaves, _told_apart(names), strict=True):
        stored = bundle.tensors[node.name]
        if (refusal := form.refusal(stored)) is not None:
            others = [other.suffix for other in _FORMATS.values() if not other.refusal(stored)]
            advice = f"write {others[0]}" if others else "read it with onnxforge.unpack in Python"
            raise ForgeError(f"{path}: {form.suffix} cannot hold {place}, {refusal}; {advice}")
        stored = replace(stored, shape=()) if node.kind in PYTHON_KINDS else stored
        entries.append(Entry(name, place, stored, node.name in bundle.random))
    form.write(path, {entry.name: entry.stored for entry in entries})
    left_out = (place for node, place, keys in ends if node.kind not in LEAF_KINDS and keys)
    return Exported(tuple(entries), tuple(left_out))


def _ends(
    node: Node, place: str, keys: tuple[Key, ...]
) -> Iterator[tuple[Node, str, tuple[Key, ...]]]:
    """Yield the leaves, Nones and empty containers, each with its place and the keys to it."""
    if not node.items:
        yield node, place, keys
    for key, item in node.entries():
        yield from _ends(item, place_of(place, node.kind, key), (*keys, key))


def _key_text(key: Key) -> str:
    text = ",".join(map(_key_text, key)) if isinstance(key, tuple) else str(key)
    return text.encode(errors="backslashreplace").decode()


def _told_apart(names: list[str]) -> Iterator[str]:
    """Number the later ones of equal names."""
    taken, seen = set(names), Counter[str]()
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}~{seen[name]}" in taken:
            seen[name] += 1
        yield name if seen[name] == 1 else f"{name}~{seen[name]}"


def _npz_refusal(stored: Stored) -> str | None:
    if stored.dtype.number > TensorProto.COMPLEX128:
        return f"which is {stored.dtype.name}"
    if any(string.endswith(b"\0") for string in stored.strings):
        return "which has a string that ends in a zero byte"
    return None


def _write_npz(path: Path, tensors: Mapping[str, Stored]) -> None:
    if any(len(name.encode()) > _MAX_MEMBER_NAME for name in tensors):
        raise ForgeError(f"{path}: a key is too long for .npz; write .safetensors")
    total = sum(stored.payload.size for stored in tensors.values())
    with (
        atomic_output(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        progress.task(f"Writing {path.name}", total) as advance,
    ):
        for name, stored in tensors.items():
            # A ZipInfo of our own has a fixed date, so the same bundle gives the same bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                if stored.dtype.kind == "string":
                    npy.write_array(member, _fixed_width(stored), allow_pickle=False)
                    continue
                header = {"descr": stored.dtype.numpy.str, "fortran_order": False}
                npy.write_array_header_1_0(member, {**header, "shape": stored.shape})
                for chunk in stored.payload.chunks():
                    advance(member.write(chunk))


def _fixed_width(stored: Stored) -> NDArray[Any]:
    """Return strings as numpy saves them without a pickle."""
    string_type = stored.string_type or {}
    width = string_type.get("width")
    fixed = {**string_type, "width": width if isinstance(width, int) else 1}
    return replace(stored, string_type=fixed).to_array()


def _safetensors_refusal(stored: Stored) -> str | None:
    if stored.dtype not in _SAFETENSORS_CODES:
        return f"which is {stored.dtype.name}"
    if stored.count * stored.dtype.bits % 8:
        return f"whose {stored.dtype.name} values do not fill whole bytes"
    return None


def _write_safetensors(path: Path, tensors: Mapping[str, Stored]) -> None:
    """The library writes only from memory, and the format is a JSON header before the bytes."""
    # Widest first, so that every tensor is aligned for readers that map the file.
    in_order = sorted(tensors.items(), key=lambda item: -item[1].dtype.bits)
    header, offset = {}, 0
    for name, stored in in_order:
        code, end = _SAFETENSORS_CODES[stored.dtype], offset + stored.size
        header[name] = {"dtype": code, "shape": stored.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_SAFETENSORS_HEADER:
        raise ForgeError(f"{path}: the names are too many for .safetensors; write .npz")
    start = MemoryPayload(len(text).to_bytes(8, "little") + text)
    write_file(path, JoinedPayload([start, *(stored.payload for _, stored in in_order)]))


def _member_name(name: str) -> str:
    return quote(name, safe="") if _UNSAFE_MEMBER.search(name) else name


def _safetensors_name(name: str) -> str:
    return f"{name}~" if name == "__metadata__" else name


_FORMATS = {
    ".npz": _Format(".npz", _npz_refusal, _member_name, _write_npz),
    ".safetensors": _Format(
        ".safetensors", _safetensors_refusal, _safetensors_name, _write_safetensors
    ),
}

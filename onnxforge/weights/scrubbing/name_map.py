"""Gives out the placeholders of names and text, and writes the file that maps them back."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxforge.errors import ForgeError
from onnxforge.system.atomic_files import StagedFile, folder_entry, is_stream
from onnxforge.system.payloads import MemoryPayload
from onnxforge.system.text_files import read_text
from onnxforge.wording import as_text

FORMAT = 1

_STEMS = "input|output|value|node|graph|tensor|dim|function|domain|overload|attribute|device"
_PLACEHOLDER = re.compile(rf"(?:{_STEMS})_\d+|dim_\d+(?: ?\+ ?(?:dim_)?\d+)+|text\d+|TEXT\d+")
_NUMBER = re.compile(rb"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")


def is_placeholder(text: str | bytes) -> bool:
    """Whether a name or a text is one that scrubbing gives out."""
    return _PLACEHOLDER.fullmatch(as_text(text)) is not None


class NameMap:
    """Placeholders are numbered as they are first asked for, so they say nothing of the old."""

    def __init__(self) -> None:
        self._new_names: dict[Hashable, str] = {}
        self._old_names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._new_texts: dict[bytes, bytes] = {b"": b""}

    def name(self, stem: str, old: str, identity: Hashable = None) -> str:
        """The placeholder of a name. `identity` tells apart things that have the same name."""
        key = identity or (stem, old)
        if old and key not in self._new_names:
            new = self._new_names[key] = f"{stem}_{self._counts[stem]}"
            self._counts[stem] += 1
            self._old_names[new] = as_text(old)
        return self._new_names[key] if old else ""

    def text(self, old: bytes) -> bytes:
        """The placeholder of a text. It is one word of the same case, or a number for a number.

        So it passes a tokenizer, a normalizer or a Cast as the old one did.
        """
        if old not in self._new_texts:
            stem = b"" if _NUMBER.fullmatch(old) else b"TEXT" if old.isupper() else b"text"
            self._new_texts[old] = b"%s%d" % (stem, len(self._new_texts))
        return self._new_texts[old]

    @contextmanager
    def written_with(self, path: Path, others: Iterable[Path]) -> Iterator[None]:
        """Write the map, for its owner's eyes only, if the block ends well.

        It replaces none of the `others`, which are the files that the command reads and writes,
        and no other file but an earlier map.
        """
        taken = {entry for file in others for entry in (folder_entry(file), _resolved(file))}
        if folder_entry(path) in taken or _resolved(path) in taken:
            raise ForgeError(
                f"{path}: the command reads or writes this file; choose another for the name map"
            )
        if not _may_replace(path):
            raise ForgeError(
                f"{path}: this file is no name map, and would be lost; choose another name"
            )
        texts = {as_text(new): as_text(old) for old, new in self._new_texts.items() if old}
        content = {"format": FORMAT, "names": self._old_names, "text": texts}
        with StagedFile(path, private=True) as staged:
            staged.fill(MemoryPayload(f"{json.dumps(content, indent=2)}\n".encode()))
            yield
            staged.commit()


def _may_replace(path: Path) -> bool:
    if is_stream(path) or not os.path.isfile(path) or not path.stat().st_size:
        return True
    try:
        content = json.loads(read_text(path))
    except (ForgeError, ValueError, RecursionError):
        return False
    return isinstance(content, dict) and content.keys() == {"format", "names", "text"}


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))

"""The record that we keep beside Polygraphy's marker: statistics, and the old `doc_string`.

It is JSON, in the tensor's `metadata_props`. An attribute has none, so there it is the second
line of the `doc_string`.
"""

from __future__ import annotations

import json
import math
from functools import lru_cache
from typing import Any, NamedTuple

from onnx import AttributeProto, TensorProto

from onnxforge.model import markers
from onnxforge.weights.statistics import Statistics
from onnxforge.wording import as_text

KEY = "onnxforge.stripped"
FORMAT = 1
# Statistics are coarse, so even a model of very many tensors has few different records.
_CACHED_RECORDS = 1024

Holder = TensorProto | AttributeProto


class Record(NamedTuple):
    """What is known of a stripped tensor beyond its type."""

    statistics: Statistics | None = None
    doc_string: str = ""


def mark(holder: Holder, sparsity: tuple[int, int] | None, record: Record) -> None:
    """Put the marker and the record on a tensor, in place of any that it has."""
    text = _as_json(record)
    holder.doc_string = markers.marker(sparsity)
    if isinstance(holder, TensorProto):
        entries = holder.metadata_props
        if entries:
            _remove_record(holder)
        if text:
            entries.add(key=KEY, value=text)
    elif text:
        holder.doc_string += f"\n{text}"


@lru_cache(maxsize=_CACHED_RECORDS)
def _as_json(record: Record) -> str:
    fields: dict[str, Any] = record.statistics._asdict() if record.statistics else {}
    if record.doc_string:
        fields["doc_string"] = record.doc_string
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":")) if fields else ""


def unmark(holder: Holder) -> Record | None:
    """Remove the marker and the record, and put the old `doc_string` back. Return the record."""
    if isinstance(holder, TensorProto):
        record = _from_json(_remove_record(holder))
    else:
        record = read_record(holder)
    holder.ClearField("doc_string")
    if record and record.doc_string:
        holder.doc_string = record.doc_string
    return record


def _remove_record(tensor: TensorProto) -> str:
    """Remove all records, and return the text of the first."""
    entries, text = tensor.metadata_props, ""
    for index in range(len(entries) - 1, -1, -1):
        if (entry := entries[index]).key == KEY:
            text = entry.value
            del entries[index]
    return text


def read_record(holder: Holder) -> Record | None:
    """Return a marked tensor's record, which may be empty, or None if it cannot be understood."""
    if not isinstance(holder, TensorProto):
        return _from_json(as_text(holder.doc_string).partition("\n")[2])
    for entry in holder.metadata_props[:]:
        if entry.key == KEY:
            return _from_json(entry.value)
    return Record()


@lru_cache(maxsize=_CACHED_RECORDS)
def _from_json(text: str) -> Record | None:
    if not text:
        return Record()
    try:
        return _parse(json.loads(text))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _parse(fields: Any) -> Record | None:
    if fields["format"] != FORMAT:
        return None
    # A lone surrogate is valid JSON, but no protobuf string.
    doc_string = str(fields.get("doc_string", "")).encode().decode()
    if "std" not in fields:
        return Record(None, doc_string)
    mean, std, sign = float(fields["mean"]), float(fields["std"]), fields["sign"]
    if not (math.isfinite(mean) and 0 <= std < math.inf and sign in (-1, 0, 1)):
        return None
    return Record(Statistics(mean, std, int(sign)), doc_string)

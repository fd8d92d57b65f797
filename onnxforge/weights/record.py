"""The record that we keep beside Polygraphy's marker: statistics, and the old `doc_string`.

It is JSON, in the tensor's `metadata_props`. An attribute has none, so there it is the second
line of the `doc_string`.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, TensorProto

from onnxforge.model import markers
from onnxforge.weights.statistics import Statistics
from onnxforge.wording import as_text

KEY = "onnxforge.stripped"
FORMAT = 1

Holder = TensorProto | AttributeProto


@dataclass(frozen=True)
class Record:
    """What is known of a stripped tensor beyond its type."""

    statistics: Statistics | None = None
    doc_string: str = ""


def mark(holder: Holder, sparsity: tuple[int, int] | None, record: Record) -> None:
    """Put the marker and the record on a tensor, in place of any that it has."""
    fields: dict[str, Any] = dict(vars(record.statistics)) if record.statistics else {}
    if record.doc_string:
        fields["doc_string"] = record.doc_string
    unmark(holder, Record())
    holder.doc_string = markers.marker(sparsity)
    if fields:
        text = json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))
        if isinstance(holder, TensorProto):
            holder.metadata_props.add(key=KEY, value=text)
        else:
            holder.doc_string += f"\n{text}"


def unmark(holder: Holder, record: Record) -> None:
    """Remove the marker and the record, and put the old `doc_string` back."""
    holder.ClearField("doc_string")
    if record.doc_string:
        holder.doc_string = record.doc_string
    if isinstance(holder, TensorProto):
        for index in reversed(range(len(holder.metadata_props))):
            if holder.metadata_props[index].key == KEY:
                del holder.metadata_props[index]


def read_record(holder: Holder) -> Record | None:
    """Return a marked tensor's record, which may be empty, or None if it cannot be understood."""
    if isinstance(holder, TensorProto):
        text = next((entry.value for entry in holder.metadata_props if entry.key == KEY), "")
    else:
        text = as_text(holder.doc_string).partition("\n")[2]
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

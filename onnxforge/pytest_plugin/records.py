"""A recipe's result as a JSON file beside its models, for other processes and later runs."""

from __future__ import annotations

import json
from pathlib import Path

from onnxforge.model.index import Expectation, parse_case
from onnxforge.recipes import RecipeResult
from onnxforge.system.atomic_files import write_file

MODELS = "models"
"""The output folder, within the folder that holds a record."""

_RECORD = "record.json"
_FORMAT = 1


def write_record(home: Path, result: RecipeResult, key: str = "") -> None:
    """Store `result`, whose files lie in `home / MODELS`, as what `key` stands for."""
    path = result.path and result.path.relative_to(home / MODELS).as_posix()
    record = {"format": _FORMAT, **result.to_json(), "path": path, "key": key}
    write_file(home / _RECORD, json.dumps(record).encode())


def read_record(home: Path, key: str = "") -> RecipeResult | None:
    """The stored result. A record that is missing, damaged or stale means building anew."""
    try:
        record = json.loads((home / _RECORD).read_bytes())
        result = RecipeResult(
            record["name"],
            record["status"],
            record["path"] and home / MODELS / record["path"],
            dict(record["files"]),
            tuple(Expectation(**item) for item in record["expect"]),
            tuple(record["messages"]),
            tuple(record["warnings"]),
            cases=tuple(parse_case(record["name"], case) for case in record.get("cases", ())),
        )
        return result if (record["format"], record["key"]) == (_FORMAT, key) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None

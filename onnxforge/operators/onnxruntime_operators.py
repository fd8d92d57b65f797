"""The schemas of the operators that onnxruntime adds to the standard ones.

They come from a table that `scripts/onnxruntime_schemas.py` writes, because onnxruntime is optional
and slow to import. None is registered with onnx, where the program that imports us would see it.
"""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper
from onnx.defs import OpSchema

from onnxforge.operators.table import MICROSOFT_DOMAIN

#: Where the optimiser puts operators on images whose channels are stored in blocks.
NCHWC_DOMAIN = "com.microsoft.nchwc"
DOMAINS = (MICROSOFT_DOMAIN, NCHWC_DOMAIN)
TABLE = Path(__file__).with_name("onnxruntime_schemas.json")

_TYPE_WORDS = {"tensor", "sparse_tensor", "seq", "map", "optional"}
_TYPE_WORDS.update(map(str.lower, TensorProto.DataType.keys()))


@cache
def _table() -> dict[str, Any]:
    return dict(json.loads(TABLE.read_bytes()))


def release() -> str:
    """The release of onnxruntime that the table was taken from."""
    return str(_table()["version"])


def names_in(domain: str) -> list[str]:
    """The operators that onnxruntime adds to a domain."""
    prefix = f"{domain}:"
    return [key.removeprefix(prefix) for key in _table() if key.startswith(prefix)]


def schema_of(op_type: str, domain: str, opset: int) -> OpSchema | None:
    """The schema of one of onnxruntime's own operators, if it has one at this opset."""
    row = _table().get(f"{domain}:{op_type}")
    if row is None or not 1 <= opset < row.get("withdrawn", opset + 1):
        return None
    least_inputs, least_outputs = row["least"]
    return OpSchema(
        op_type,
        domain,
        1,
        inputs=_formals(row["inputs"], least_inputs),
        outputs=_formals(row["outputs"], least_outputs),
        type_constraints=[(name, _types(text), "") for name, text in row["types"].items()],
        attributes=[_attribute(name, *fields) for name, fields in row["attributes"].items()],
    )


def _formals(entries: list[str], least: int) -> list[OpSchema.FormalParameter]:
    formals = []
    for index, entry in enumerate(entries):
        name, type_text, option = [*entry.split(), "Single"][:3]
        kind = getattr(OpSchema.FormalParameterOption, "Variadic" if option == "Mixed" else option)
        formals.append(
            OpSchema.FormalParameter(
                name,
                type_text,
                param_option=kind,
                is_homogeneous=option != "Mixed",
                min_arity=max(least - index, 0),
            )
        )
    return formals


def _types(text: str) -> list[str]:
    """The types in a row, less those with a dtype that is newer than the installed onnx."""
    known = (name for name in text.split() if _TYPE_WORDS.issuperset(re.findall(r"\w+", name)))
    return [name if "(" in name else f"tensor({name})" for name in known]


def _attribute(name: str, kind: str, required: bool, default: Any = None) -> OpSchema.Attribute:
    if default is None or default == []:
        return OpSchema.Attribute(name, getattr(OpSchema.AttrType, kind), required=required)
    return OpSchema.Attribute(name, helper.make_attribute(name, default))

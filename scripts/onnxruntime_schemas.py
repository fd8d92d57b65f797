"""Records the signatures of onnxruntime's own operators: `python -m scripts.onnxruntime_schemas`.

Run it with a new release of onnxruntime. It is no part of `make generate`, whose results may not
depend on which release is installed. Only names, types and defaults are kept.
"""

import json
import os
from typing import Any

from onnx import AttributeProto, defs, helper

from onnxforge.operators.onnxruntime_operators import DOMAINS, TABLE


def table() -> dict[str, Any]:
    """Read the signatures from the installed onnxruntime."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    schemas = get_all_operator_schema()
    withdrawn = {(s.domain, s.name): s.since_version for s in schemas if s.deprecated}
    own = sorted(filter(_is_own, schemas), key=lambda schema: (schema.domain, schema.name))
    operators = {f"{s.domain}:{s.name}": _row(s, withdrawn.get((s.domain, s.name))) for s in own}
    return {"version": onnxruntime.__version__, **operators}


def _is_own(schema: Any) -> bool:
    if schema.domain:
        return schema.domain in DOMAINS
    return schema.since_version == 1 and not defs.has(schema.name, 1)


def _row(schema: Any, withdrawn: int | None) -> dict[str, Any]:
    row = {
        "inputs": list(map(_formal, schema.inputs)),
        "outputs": list(map(_formal, schema.outputs)),
        "least": [schema.min_input, schema.min_output],
        "types": {
            constraint.type_param_str: " ".join(sorted(map(_short, constraint.allowed_type_strs)))
            for constraint in schema.type_constraints
        },
        "attributes": {
            name: _attribute(given) for name, given in sorted(schema.attributes.items())
        },
    }
    return row if withdrawn is None else {**row, "withdrawn": withdrawn}


def _short(type_text: str) -> str:
    bare = type_text.removeprefix("tensor(")
    return type_text.replace(" ", "") if bare == type_text else bare[:-1]


def _formal(formal: Any) -> str:
    option = formal.option.name if formal.isHomogeneous else "Mixed"
    return f"{formal.name.strip()} {formal.typeStr} {option}".removesuffix(" Single")


def _attribute(attribute: Any) -> list[Any]:
    default = AttributeProto.FromString(attribute._default_value)
    kind = AttributeProto.AttributeType.Name(int(attribute.type))
    if not default.type:
        return [kind, attribute.required]
    return [kind, attribute.required, helper.get_attribute_value(default)]


if __name__ == "__main__":
    lines = (
        f"{json.dumps(key)}:{json.dumps(row, separators=(',', ':'), default=bytes.decode)}"
        for key, row in table().items()
    )
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8", newline="\n")

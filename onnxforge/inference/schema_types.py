"""The types that a schema allows, as facts."""

import re
from functools import cache

from onnx import TensorProto

from onnxforge.inference.facts import ValueFacts


@cache
def parse_types(types: frozenset[str]) -> frozenset[ValueFacts]:
    """Read the types of a formal input or output. They have no shapes."""
    return frozenset(map(_parse_type, types))


@cache
def _parse_type(text: str) -> ValueFacts:
    """Read a schema's notation for a type, such as "seq(map(int64,tensor(float)))"."""
    nested = re.fullmatch(r"(\w+)\((.*)\)", text.strip())
    outer, inner = nested.groups() if nested else ("tensor", text)
    match outer:
        case "tensor":
            return ValueFacts("tensor", _parse_dtype(inner))
        case "sparse_tensor":
            return ValueFacts("sparse_tensor", _parse_dtype(inner))
        case "seq":
            return ValueFacts("sequence", element=_parse_type(inner))
        case "optional":
            return ValueFacts("optional", element=_parse_type(inner))
        case "map":
            key, element = inner.split(",", 1)
            return ValueFacts("map", _parse_dtype(key), element=_parse_type(element))
    return ValueFacts("opaque")


def _parse_dtype(name: str) -> int:
    return int(TensorProto.DataType.Value(name.strip().upper()))

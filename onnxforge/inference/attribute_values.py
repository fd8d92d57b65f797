"""The values that attributes may take, which schemas give only in prose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.problems import ATTRIBUTE_VALUE, Problem
from onnxforge.inference.schema_checks import refuse_output_type
from onnxforge.inference.schema_types import parse_types
from onnxforge.operators.registry import OUTPUT_DTYPE_ATTRIBUTES
from onnxforge.tensors.dtypes import describe_dtype
from onnxforge.wording import listed, suggest


@dataclass(frozen=True)
class OneOf:
    """A closed set of values. `since` and `until` are the versions that add or drop one."""

    values: tuple[str | int, ...]
    since: Mapping[str, int]
    until: Mapping[str, int]
    any_case: bool

    def fault(self, value: Any, version: int) -> str | None:
        """What is wrong with a value, if anything."""
        valid = [
            choice
            for choice in self.values
            if self.since.get(str(choice), 0) <= version < self.until.get(str(choice), math.inf)
        ]
        if value in valid or (self.any_case and value.lower() in (str(v).lower() for v in valid)):
            return None
        text = f"it must be {listed((repr(choice) for choice in valid if choice != ''), 'or')}"
        if self.since.get(value, 0) > version:
            return f"{text}; opset {self.since[value]} allows it"
        nearest = suggest(value, map(str, valid)) if isinstance(value, str) else ""
        return f"{text}.{nearest}" if nearest else text


@dataclass(frozen=True)
class AtLeast:
    """A lower limit."""

    low: int

    def fault(self, value: Any, version: int) -> str | None:
        """What is wrong with a value, if anything."""
        return None if value >= self.low else f"it must be at least {self.low}"


@dataclass(frozen=True)
class ElementType:
    """The number of an element type. Where it is optional, 0 may stand for the default."""

    optional: bool = False

    def fault(self, value: Any, version: int) -> str | None:
        """What is wrong with a value, if anything."""
        # Cast-1 names its type.
        if isinstance(value, str) or (value == 0 and self.optional):
            return None
        if value and value in TensorProto.DataType.values():
            return None
        return "it must be the number of an element type, such as 1 for float32"


Allowed = OneOf | AtLeast | ElementType


def words(
    text: str,
    since: Mapping[str, int] | None = None,
    until: Mapping[str, int] | None = None,
    any_case: bool = False,
) -> OneOf:
    """One of the words in `text`, or of those that only some versions have."""
    since, until = since or {}, until or {}
    return OneOf((*text.split(), *since, *until), since, until, any_case)


def numbers(*values: int) -> OneOf:
    """One of these numbers."""
    return OneOf(values, {}, {}, any_case=False)


FLAG = numbers(0, 1)
POSITIVE = AtLeast(1)
NOT_NEGATIVE = AtLeast(0)


def check_attribute_values(call: Call) -> Iterator[Problem]:
    """Each attribute that is of the right type but has a value that means nothing."""
    for name in call.given:
        allowed, value = call.rules.attributes.get(name), call.attributes[name]
        if allowed is None or value is None:
            continue
        for item in dict.fromkeys(value) if isinstance(value, tuple) else [value]:
            if fault := allowed.fault(item, call.operator.since):
                which = f", which has {item!r}" if isinstance(value, tuple) else ""
                yield Problem(ATTRIBUTE_VALUE, f"attribute {call.quote(name)}{which}: {fault}")
                break
        else:
            if name in OUTPUT_DTYPE_ATTRIBUTES and isinstance(value, int) and value:
                yield from _check_output_type(call, name)


def _check_output_type(call: Call, name: str) -> Iterator[Problem]:
    asked = ValueFacts.tensor(call.attributes[name])
    if all(t.kind == "sequence" for t in parse_types(call.operator.output(0).types)):
        asked = ValueFacts("sequence", element=asked)
    if fault := refuse_output_type(call.operator, 0, asked):
        dtype = describe_dtype(call.attributes[name])
        yield Problem(ATTRIBUTE_VALUE, f"attribute '{name}' asks for {dtype}, but {fault}")

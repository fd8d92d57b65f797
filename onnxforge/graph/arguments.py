"""What each operator takes at an opset, and how a call's arguments bind to that."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from onnxforge.graph.errors import GraphError
from onnxforge.inference import find_schema

ML_DOMAIN = "ai.onnx.ml"

# Helpers use the newest name of each argument. These had another in older opsets.
_FORMER_NAMES = {
    ("BatchNormalization", "input_mean"): "mean",
    ("BatchNormalization", "input_var"): "var",
    ("Pad", "constant_value"): "value",
    ("Pad", "pads"): "paddings",
    ("TopK", "K"): "k",
}

# Always a vector, so a lone number can only mean a vector of one.
_VECTORS = frozenset({"axes", "K", "starts", "ends", "steps"})

# Optional now, but once required, with an empty tensor for "none".
_ONCE_EMPTY = frozenset({("Resize", "roi"), ("Resize", "scales")})


@dataclass(frozen=True)
class Formal:
    """One input of an operator."""

    name: str
    variable: str | None
    """The type variable that it shares with other inputs."""
    dtypes: tuple[int, ...]
    """The tensor types that it allows."""
    is_empty_if_omitted: bool = False


_ANY_INPUT = Formal("", None, ())


@dataclass(frozen=True)
class Signature:
    """An operator's inputs and the types of its attributes; empty for a custom operator."""

    op: str
    inputs: tuple[Formal, ...]
    is_variadic: bool
    positions: dict[str, int]
    attributes: dict[str, int]

    def formal(self, position: int) -> Formal:
        """Give the input that an argument at this position feeds."""
        if position < len(self.inputs):
            return self.inputs[position]
        return self.inputs[-1] if self.is_variadic else _ANY_INPUT

    def peers(self, position: int, operands: list[Any]) -> list[Any]:
        """Give the operand at this position, and the others that must have its type."""
        variable = self.formal(position).variable
        return [
            operand
            for index, operand in enumerate(operands)
            if index == position or (variable and self.formal(index).variable == variable)
            if operand is not None
        ]

    def bind(
        self, positional: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Sort arguments into inputs and attributes. None stands for one that is left out."""
        inputs = list(positional)
        attributes = {}
        for key, value in named.items():
            if value is None:
                continue
            if key in _VECTORS and isinstance(value, int) and self.inputs:
                value = [value]
            elif self.op == "ConstantOfShape" and key == "value" and np.isscalar(value):
                value = value.reshape(1) if isinstance(value, np.generic) else [value]
            if key not in self.positions and key not in self.attributes:
                key = _FORMER_NAMES.get((self.op, key), key)
            position = self.positions.get(key)
            if position is None:
                attributes[key] = value
                continue
            inputs.extend([None] * (position + 1 - len(inputs)))
            if inputs[position] is not None:
                raise GraphError(f"{self.op} was given its input {key!r} twice.")
            inputs[position] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, attributes


@functools.cache
def signature(op: str, domain: str, version: int) -> Signature:
    """Look up an operator at one version of its domain."""
    # An operator that the opset lacks is bound as it first appears, and inference reports it.
    versions = range(version, max(version, onnx.defs.onnx_opset_version()) + 1)
    schema = next(filter(None, (find_schema(op, domain, {domain: at}) for at in versions)), None)
    if schema is None:
        return Signature(op, (), False, {}, {})
    inputs = tuple(_formal(op, parameter) for parameter in schema.inputs)
    options = [parameter.option for parameter in schema.inputs]
    types = {name: int(item.type) for name, item in schema.attributes.items()}  # type: ignore[call-overload]
    return Signature(
        op,
        inputs,
        is_variadic=options[-1:] == [OpSchema.FormalParameterOption.Variadic],
        positions={formal.name: position for position, formal in enumerate(inputs)},
        attributes=types,
    )


def _formal(op: str, parameter: OpSchema.FormalParameter) -> Formal:
    prefix = "tensor("
    names = [text[len(prefix) : -1] for text in parameter.types if text.startswith(prefix)]
    dtypes = sorted(onnx.TensorProto.DataType.Value(name.upper()) for name in names)
    is_shared = parameter.is_homogeneous and len(parameter.types) > 1
    is_required = parameter.option == OpSchema.FormalParameterOption.Single
    return Formal(
        parameter.name,
        parameter.type_str if is_shared else None,
        tuple(dtypes),
        is_empty_if_omitted=is_required and (op, parameter.name) in _ONCE_EMPTY,
    )


@functools.cache
def default_version(domain: str, opset: int) -> int:
    """Give the version at which a domain is imported unless the recipe says otherwise."""
    if domain in ("", "ai.onnx"):
        return opset
    if domain == ML_DOMAIN:
        releases = onnx.helper.VERSION_TABLE
        return max((int(row[3]) for row in releases if int(row[2]) <= opset), default=1)
    return 1

"""How the arguments of a call to the builder bind to an operator's inputs and attributes."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxforge.graph.errors import GraphError
from onnxforge.operators import ML_DOMAIN, OperatorKey, OperatorTable
from onnxforge.operators.schemas import NEWEST_OPSETS, Formal, find_operator
from onnxforge.operators.table import canonical_domain

# Helpers use the newest name of each argument. These had another in older opsets.
_FORMER_NAMES = OperatorTable(
    {
        "BatchNormalization": {"input_mean": "mean", "input_var": "var"},
        "Pad": {"constant_value": "value", "pads": "paddings"},
        "TopK": {"K": "k"},
    }
)

# Always a vector, so a lone number can only mean a vector of one.
_VECTORS = frozenset({"axes", "K", "starts", "ends", "steps"})

_ANY_INPUT = Formal("", None, frozenset(), required=False, variadic=True)


@dataclass(frozen=True)
class OperatorSignature:
    """An operator's inputs and the types of its attributes; empty for a custom operator."""

    operator: OperatorKey
    inputs: tuple[Formal, ...]
    positions: Mapping[str, int]
    attributes: Mapping[str, int]

    def formal(self, position: int) -> Formal:
        """Give the input that an argument at this position feeds."""
        if position < len(self.inputs):
            return self.inputs[position]
        return self.inputs[-1] if self.inputs and self.inputs[-1].variadic else _ANY_INPUT

    def is_empty_if_omitted(self, position: int) -> bool:
        """Tell whether an input that is optional today must be an empty tensor at this opset."""
        formal = self.formal(position)
        is_resize = self.operator.is_standard("Resize")
        return is_resize and formal.required and formal.name in ("roi", "scales")

    def peers(self, position: int, operands: list[Any]) -> list[Any]:
        """Give the operand at this position, and the others that must have its type."""
        formal = self.formal(position)
        variable = formal.variable if len(formal.types) > 1 else None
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
            elif (
                key == "value"
                and self.operator.is_standard("ConstantOfShape")
                and np.isscalar(value)
            ):
                value = value.reshape(1) if isinstance(value, np.generic) else [value]
            if key not in self.positions and key not in self.attributes:
                key = (_FORMER_NAMES.get(self.operator) or {}).get(key, key)
            position = self.positions.get(key)
            if position is None:
                attributes[key] = value
                continue
            inputs.extend([None] * (position + 1 - len(inputs)))
            if inputs[position] is not None:
                raise GraphError(f"{self.operator.name} was given its input {key!r} twice.")
            inputs[position] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, attributes


@functools.cache
def signature(op: str, domain: str, version: int) -> OperatorSignature:
    """Look up an operator at one version of its domain."""
    key = OperatorKey(canonical_domain(domain), op, version)
    # An operator that the opset lacks is bound as it first appears, and inference reports it.
    versions = range(version, max(version, NEWEST_OPSETS[""]) + 1)
    operator = next(filter(None, (find_operator(op, domain, at) for at in versions)), None)
    if operator is None:
        return OperatorSignature(key, (), {}, {})
    positions = {formal.name: position for position, formal in enumerate(operator.inputs)}
    return OperatorSignature(key, operator.inputs, positions, operator.attribute_types)


@functools.cache
def default_version(domain: str, opset: int) -> int:
    """Give the version at which a domain is imported unless the recipe says otherwise."""
    if not canonical_domain(domain):
        return opset
    if domain == ML_DOMAIN:
        releases = onnx.helper.VERSION_TABLE
        return max((int(row[3]) for row in releases if int(row[2]) <= opset), default=1)
    return 1

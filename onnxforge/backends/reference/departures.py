"""Where onnxruntime departs from the spec: disagreements that are settled for the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, ModelProto, NodeProto

from onnxforge.backends.reference.attributes import attribute_value
from onnxforge.backends.reference.kernels import KernelNode
from onnxforge.model import Model
from onnxforge.operators import OperatorKey, OperatorTable
from onnxforge.operators.schemas import find_operator

_TENSOR_TYPES = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR, AttributeProto.GRAPH)


@dataclass(frozen=True)
class Departure:
    """One way in which onnxruntime departs from the spec."""

    reason: str
    applies: Callable[..., Any]
    """Takes the node and its inputs, as a kernel does."""


DEPARTURES: OperatorTable[tuple[Departure, ...]] = OperatorTable()


def onnxruntime_departure(key: OperatorKey, node: NodeProto, inputs: Sequence[Any]) -> str | None:
    """Return how onnxruntime is known to depart from the spec on this node and these inputs."""
    rows = DEPARTURES.get(key)
    operator = find_operator(key.name, key.domain, key.opset)
    if not rows or operator is None:
        return None
    empty = Model(ModelProto())
    attributes = {
        attribute.name: attribute_value(attribute, empty)
        for attribute in (*operator.defaults.values(), *node.attribute)
        if attribute.type not in _TENSOR_TYPES
    }
    context = KernelNode(key.name, key.opset, attributes, node.output[:])
    return next((row.reason for row in rows if row.applies(context, *inputs)), None)

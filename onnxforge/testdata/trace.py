"""A trace: the nodes that certain inputs reach, as one flat list, with the values between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnx import AttributeProto, NodeProto

from onnxforge.inference import (
    UNKNOWN,
    ValueFacts,
)
from onnxforge.operators.table import OperatorKey, canonical_domain

TracePosition = tuple[int, ...]
"""A node's index in its graph, after those of the nodes and branches that it lies in."""


@dataclass(eq=False)
class Wire:
    """One value on its way from a producer to its users."""

    value: ValueFacts = UNKNOWN
    declared: ValueFacts = UNKNOWN
    producer: Step | None = None
    sources: list[Wire] = field(default_factory=list)
    """Wires in another graph that hand their values to this one."""
    trip_count: Wire | None = None
    """For a loop's iteration number, the number that it counts up to."""
    free: bool = False
    """Whether this is a graph input whose values are yet to be chosen."""
    chosen: Sequence[float] | None = None
    """The flat values that an operator requires of this graph input."""


@dataclass(eq=False)
class Step:
    """One node, with what is known of its operands. A missing operand is a wire of unknowns."""

    node: NodeProto
    position: TracePosition
    opset: int
    inputs: list[Wire]
    outputs: list[Wire]
    misfit: bool = False
    """Whether the sizes of its operands do not suit it."""

    @cached_property
    def key(self) -> OperatorKey:
        """What the tables of operators file this node under."""
        return OperatorKey(canonical_domain(self.node.domain), self.node.op_type, self.opset)

    @property
    def operator(self) -> str:
        """The operator's name, after its domain if that is not the default one."""
        domain = canonical_domain(self.node.domain)
        return f"{domain}.{self.node.op_type}" if domain else self.node.op_type

    def has(self, index: int) -> bool:
        """Tell whether the node is given this operand."""
        return index < len(self.node.input) and bool(self.node.input[index])

    def operand(self, index: int) -> ValueFacts:
        """Return what is known of an operand."""
        return self.inputs[index].value if index < len(self.inputs) else UNKNOWN

    def size(self, index: int, axis: int) -> int | None:
        """Return the size of an operand along an axis, if that is known."""
        shape = self.operand(index).shape
        if shape is None or not -len(shape) <= axis < len(shape):
            return None
        size = shape[axis]
        return size if isinstance(size, int) else None

    def numbers(self, index: int) -> list[Any] | None:
        """Return the flat values of an operand, if all of them are known."""
        contents = self.operand(index).contents
        if contents is None or not all(isinstance(item, int | float) for item in contents):
            return None
        return list(contents)

    def integer(self, name: str, default: int) -> int:
        """Return an integer attribute."""
        for attribute in self.node.attribute:
            if attribute.name == name and attribute.type == AttributeProto.INT:
                return attribute.i
        return default

    def integers(self, name: str) -> list[int]:
        """Return an attribute that lists integers, or [] if there is none."""
        return next((list(a.ints) for a in self.node.attribute if a.name == name), [])


@dataclass(frozen=True)
class Trace:
    """The steps that a model takes on certain inputs."""

    inputs: Mapping[str, Wire]
    steps: Sequence[Step]
    misfits: Sequence[Step]
    """The steps that are sure to be taken, and to fail on their operands' sizes."""


def ancestors(step: Step) -> set[Wire]:
    """Return every wire that the step's operands and subgraphs depend on."""
    found: set[Wire] = set()
    pending = [*step.inputs, *(source for wire in step.outputs for source in wire.sources)]
    while pending:
        wire = pending.pop()
        if wire not in found:
            found.add(wire)
            pending += wire.sources
            pending += wire.producer.inputs if wire.producer else []
    return found

"""A trace: the nodes that certain inputs reach, as one flat list, with the values between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx import AttributeProto, NodeProto

from onnxforge.inference import (
    UNKNOWN,
    ValueFacts,
)
from onnxforge.operators.table import OperatorKey

TracePosition = tuple[int, ...]
"""A node's index in its graph, after those of the nodes and branches that it lies in."""


@dataclass(eq=False)
class TracedValue:
    """One value on its way from a producer to its users."""

    value: ValueFacts = UNKNOWN
    declared: ValueFacts = UNKNOWN
    producer: TraceStep | None = None
    sources: list[TracedValue] = field(default_factory=list)
    """Values in another graph that hand their values to this one."""
    trip_count: TracedValue | None = None
    """For a loop's iteration number, the number that it counts up to."""
    free: bool = False
    """Whether this is a graph input whose values are yet to be chosen."""
    chosen: Sequence[float] | None = None
    """The flat values that an operator requires of this graph input."""


@dataclass(eq=False)
class TraceStep:
    """One node, with what is known of its operands. A missing operand is unknown."""

    node: NodeProto
    position: TracePosition
    key: OperatorKey
    inputs: list[TracedValue]
    outputs: list[TracedValue]
    misfit: bool = False
    """Whether the sizes of its operands do not suit it."""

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

    inputs: Mapping[str, TracedValue]
    steps: Sequence[TraceStep]
    misfits: Sequence[TraceStep]
    """The steps that are sure to be taken, and to fail on their operands' sizes."""


def ancestors(step: TraceStep) -> set[TracedValue]:
    """Return every value that the step's operands and subgraphs depend on."""
    found: set[TracedValue] = set()
    pending = [*step.inputs, *(source for traced in step.outputs for source in traced.sources)]
    while pending:
        traced = pending.pop()
        if traced not in found:
            found.add(traced)
            pending += traced.sources
            pending += traced.producer.inputs if traced.producer else []
    return found

"""How a node with subgraphs is inferred. `ops/control_flow.py` has the operators.

The caller walks the bodies, so a fault inside one is found at its own node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from onnxforge.inference.call import Call
from onnxforge.inference.facts import UNKNOWN, ValueFacts, conflict
from onnxforge.inference.problems import (
    INPUT_COUNT,
    OUTPUT_COUNT,
    SHAPE_MISMATCH,
    TYPE_MISMATCH,
    Inference,
    Problem,
)
from onnxforge.wording import count_of

CONFLICT_RULES = {"type": TYPE_MISMATCH, "shape": SHAPE_MISMATCH}


@dataclass(frozen=True, slots=True)
class BodyFacts:
    """A subgraph from outside: the inputs that it declares and the outputs that it computes."""

    inputs: tuple[ValueFacts, ...]
    outputs: tuple[ValueFacts, ...]


@dataclass(frozen=True, slots=True)
class ControlFlow:
    """How an operator uses its subgraphs."""

    #: What the inputs of each body receive.
    received: Callable[[Call], list[ValueFacts]]
    #: The node's problems, given its bodies in the order of its wiring.
    check: Callable[..., Iterator[Problem]]
    #: The node's outputs, given the same, if it has no problem.
    outputs: Callable[..., list[ValueFacts]]


def infer_control_flow(call: Call, flow: ControlFlow, bodies: Mapping[str, BodyFacts]) -> Inference:
    """Infer a node that fits its schema from its bodies. Without them nothing is known."""
    names = call.wiring.bodies
    if any(name not in bodies for name in names):
        return Inference((UNKNOWN,) * len(call.node.output))
    ordered = [bodies[name] for name in names]
    problems = [p for name in names for p in _check_body(call, flow, name, bodies[name])]
    problems = problems or list(flow.check(call, *ordered))
    if problems:
        return Inference((), tuple(problems))
    return Inference(tuple(flow.outputs(call, *ordered)))


def _check_body(call: Call, flow: ControlFlow, name: str, body: BodyFacts) -> Iterator[Problem]:
    received = flow.received(call)
    if len(body.inputs) != len(received):
        message = f"{name} has {count_of(len(body.inputs), 'input')}, but"
        yield Problem(INPUT_COUNT, f"{message} {call.operator.name} passes it {len(received)}")
    else:
        for index, (declared, actual) in enumerate(zip(body.inputs, received, strict=True)):
            if kind := conflict(declared, actual):
                message = f"input {index} of {name} is declared {declared}, but receives {actual}"
                yield Problem(CONFLICT_RULES[kind], message)
    results, extra = len(call.node.output), call.wiring.extra_outputs
    if len(body.outputs) != results + extra:
        condition = "the condition and " if extra else ""
        yield Problem(
            OUTPUT_COUNT,
            f"{name} has {count_of(len(body.outputs), 'output')}, but must have "
            f"{results + extra}: {condition}one for each output of the node",
        )

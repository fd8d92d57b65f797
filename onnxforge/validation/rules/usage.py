"""Warnings on what no output depends on."""

from __future__ import annotations

from collections.abc import Iterator

from onnxforge.model.outline import Body, Outline
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.wording import quoted

DEAD_NODE = Rule(
    "dead-node",
    "warning",
    "usage",
    "No output depends on a node.",
    why="It may be left over from an edit, or an output may be missing. A runtime still has to "
    "support its operator, and may run it.",
    fix="Remove the node, or make its result an output.",
)
UNUSED_INPUT = Rule(
    "unused-input",
    "warning",
    "usage",
    "No output depends on an input of the model.",
    why="Callers must feed a value that changes nothing. After an export by tracing, it often "
    "means that the input was turned into a constant.",
    fix="Remove the input, or connect it.",
)
UNUSED_INITIALIZER = Rule(
    "unused-initializer",
    "warning",
    "usage",
    "No output depends on an initializer.",
    why="It makes the file larger and changes nothing.",
    fix="Remove the initializer.",
)


def check_usage(outline: Outline) -> Iterator[Finding]:
    """Find the nodes, inputs and initializers that could go without changing an output."""
    for body in outline.bodies:
        if _is_miswired(body):
            continue
        needed = _needed_names(body)
        for node in body.nodes:
            if needed.isdisjoint(node.outputs):
                yield make_finding(DEAD_NODE, "no output of its graph depends on it", node)
        initializers = dict.fromkeys(body.initializers)
        # The inputs of a subgraph or function are fixed by position, so it cannot drop one.
        for name in dict.fromkeys(body.inputs) if body is outline.main else ():
            if name and name not in needed and name not in initializers:
                message = f"no output depends on the input {quoted(name)}"
                yield make_finding(UNUSED_INPUT, message, body, name)
        for name in initializers:
            if name and name not in needed:
                message = f"no output depends on the initializer {quoted(name)}"
                yield make_finding(UNUSED_INITIALIZER, message, body, name)


def _is_miswired(body: Body) -> bool:
    """Whether a fault has cut a connection, which would make all that lies before it look dead."""
    return (
        bool(body.unsound or body.redefined)
        or any(name not in body.definitions for name in body.outputs)
        or not body.free.keys().isdisjoint(body.root.free)
    )


def _needed_names(body: Body) -> set[str]:
    needed = set(body.outputs)
    for node in reversed(body.order):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
            needed.discard("")
    return needed

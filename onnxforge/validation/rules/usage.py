"""Warnings on what no output depends on."""

from __future__ import annotations

from collections.abc import Iterator

from onnxforge.model.outline import Body
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.validation.repairs.usage import annotated_parameters, drop_node, drop_value
from onnxforge.wording import quoted


@rule(
    "dead-node",
    "warning",
    "usage",
    "No output depends on a node.",
    why="It may be left over from an edit, or an output may be missing. A runtime still has to "
    "support its operator, and may run it.",
    fix="Remove the node, or make its result an output.",
    phase=Phase.USAGE,
)
def dead_node(body: Body, context: CheckContext) -> Iterator[Issue]:
    if _is_soundly_wired(body, context):
        for node in body.nodes:
            if body.needed.isdisjoint(node.outputs):
                yield Issue(
                    "no output of its graph depends on it",
                    node,
                    repair=drop_node(context.outline, node),
                )


@rule(
    "unused-input",
    "warning",
    "usage",
    "No output depends on an input of the model.",
    why="Callers must feed a value that changes nothing. After an export by tracing, it often "
    "means that the input was turned into a constant.",
    fix="Remove the input, or connect it.",
    phase=Phase.USAGE,
    once=True,
)
def unused_input(main: Body, context: CheckContext) -> Iterator[Issue]:
    # The inputs of a subgraph or function are fixed by position, so it cannot drop one.
    if _is_soundly_wired(main, context):
        initializers = set(main.initializers)
        for name in main.inputs:
            if name and name not in main.needed and name not in initializers:
                message = f"no output depends on the input {quoted(name)}"
                repair = drop_value(context.outline, main, "input", name)
                yield Issue(message, main, name, repair=repair)


@rule(
    "unused-initializer",
    "warning",
    "usage",
    "No output depends on an initializer.",
    why="It makes the file larger and changes nothing.",
    fix="Remove the initializer.",
    phase=Phase.USAGE,
)
def unused_initializer(body: Body, context: CheckContext) -> Iterator[Issue]:
    if _is_soundly_wired(body, context):
        annotated = annotated_parameters(body)
        for name in body.initializers:
            if name and name not in body.needed:
                message = f"no output depends on the initializer {quoted(name)}"
                repair = drop_value(context.outline, body, "initializer", name)
                yield Issue(message, body, name, repair=None if name in annotated else repair)


def _is_soundly_wired(body: Body, context: CheckContext) -> bool:
    """Whether no fault has cut a connection, which would make all that lies before it look dead."""
    return (
        body not in context.unsound
        and not body.redefined
        and all(name in body.definitions for name in body.outputs)
        and body.free.keys().isdisjoint(body.root.free)
    )

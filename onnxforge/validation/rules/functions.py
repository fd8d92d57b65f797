"""Rules on local functions as a set."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import FunctionProto

from onnxforge.model.outline import Body, FunctionKey, function_key
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.validation.repairs.nodes import keep_first_function
from onnxforge.wording import first_few


@rule(
    "duplicate-function",
    "error",
    "structure",
    "Two local functions have one domain, name and overload.",
    why="A call cannot say which of them it means.",
    fix="Remove one, or give it another name or overload.",
    phase=Phase.NODES,
    once=True,
)
def duplicate_function(main: Body, context: CheckContext) -> Iterator[Issue]:
    outline = context.outline
    namesakes: dict[FunctionKey, list[FunctionProto]] = {}
    for function in outline.proto.functions:
        namesakes.setdefault(function_key(function), []).append(function)
    for key, copies in namesakes.items():
        if len(copies) > 1:
            body = outline.functions[key]
            repair = keep_first_function(outline, body, copies)
            yield Issue(f"{body.path} is defined {len(copies)} times", body, repair=repair)


@rule(
    "recursive-function",
    "error",
    "structure",
    "A local function calls itself, directly or through others.",
    why="Runtimes inline functions, which would never end. The spec forbids recursion even "
    "behind an If.",
    fix="Write the repetition as a Loop.",
    phase=Phase.NODES,
    once=True,
)
def recursive_function(main: Body, context: CheckContext) -> Iterator[Issue]:
    call_graph = context.outline.call_graph
    for group in call_graph.groups:
        first, *others = group
        if first in call_graph.recursive:
            members = set(group)
            call = next(node for node, callee in call_graph.calls[first] if callee in members)
            through = f" through {first_few([other.path for other in others])}" if others else ""
            yield Issue(
                f"{first.path} calls itself{through}: a function may not be recursive", call
            )

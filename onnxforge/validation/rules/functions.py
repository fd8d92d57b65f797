"""Rules on local functions as a set."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from onnxforge.model.outline import Body, function_key
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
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
    for key, count in Counter(map(function_key, outline.proto.functions)).items():
        if count > 1:
            body = outline.functions[key]
            yield Issue(f"{body.path} is defined {count} times", body)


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

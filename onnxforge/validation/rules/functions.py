"""Rules on local functions as a set, and what their calls add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from onnxforge.model.components import components
from onnxforge.model.outline import Body, Node, Outline, function_key
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.wording import first_few

DUPLICATE_FUNCTION = Rule(
    "duplicate-function",
    "error",
    "structure",
    "Two local functions have one domain, name and overload.",
    why="A call cannot say which of them it means.",
    fix="Remove one, or give it another name or overload.",
)
RECURSIVE_FUNCTION = Rule(
    "recursive-function",
    "error",
    "structure",
    "A local function calls itself, directly or through others.",
    why="Runtimes inline functions, which would never end. The spec forbids recursion even "
    "behind an If.",
    fix="Write the repetition as a Loop.",
)


@dataclass(frozen=True)
class CallGraph:
    """Which function calls which."""

    calls: dict[Body, list[tuple[Node, Body]]]
    """The calls in the main graph and in each function, with those in their subgraphs."""
    groups: list[list[Body]]
    """The main graph and the functions, callees first. Those that call each other are a group."""
    recursive: frozenset[Body]

    @classmethod
    def of(cls, outline: Outline) -> CallGraph:
        """Find the calls in `outline`."""
        calls: dict[Body, list[tuple[Node, Body]]] = {
            root: [] for root in (*outline.functions.values(), outline.main)
        }
        for body in outline.bodies if outline.functions else ():
            for node in body.nodes if body.root in calls else ():
                if callee := outline.callee(node):
                    calls[body.root].append((node, callee))
        groups = components(calls, lambda root: [callee for _, callee in calls[root]])
        recursive = frozenset(
            root
            for group in groups
            for root in group
            if len(group) > 1 or any(callee is root for _, callee in calls[root])
        )
        return cls(calls, groups, recursive)

    def inlined(self, root: Body) -> tuple[int, int]:
        """Return how many nodes inlining would add to `root`, and how deep its calls go."""
        own: dict[Body, int] = {}
        added: dict[Body, int] = {}
        depth: dict[Body, int] = {}
        for group in self.groups:
            for caller in group:
                callees = [callee for _, callee in self.calls[caller] if callee in own]
                added[caller] = sum(own[callee] + added[callee] for callee in callees)
                depth[caller] = max((depth[callee] + 1 for callee in callees), default=0)
                own[caller] = sum(len(body.nodes) for body in caller.with_subgraphs())
        return added[root], depth[root]


def check_functions(outline: Outline, call_graph: CallGraph) -> Iterator[Finding]:
    """Check that each function is defined once, and that none reaches itself."""
    for key, count in Counter(map(function_key, outline.proto.functions)).items():
        if count > 1:
            body = outline.functions[key]
            yield make_finding(DUPLICATE_FUNCTION, f"{body.path} is defined {count} times", body)
    for group in call_graph.groups:
        first, *others = group
        if first in call_graph.recursive:
            members = set(group)
            call = next(node for node, callee in call_graph.calls[first] if callee in members)
            through = f" through {first_few([other.path for other in others])}" if others else ""
            message = f"{first.path} calls itself{through}: a function may not be recursive"
            yield make_finding(RECURSIVE_FUNCTION, message, call)

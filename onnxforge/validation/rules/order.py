"""Rules on the order of nodes, which tell a cycle from a graph that only needs sorting."""

from __future__ import annotations

from collections.abc import Iterator

from onnxforge.model.components import components
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.validation.rules.names import visible_outside
from onnxforge.wording import first_few, quoted

UNSORTED_NODES = Rule(
    "unsorted-nodes",
    "error",
    "structure",
    "A node comes before the node that produces one of its inputs.",
    why="The spec wants nodes in topological order, so that a reader can run them as listed. "
    "onnxruntime sorts them itself, which hides the fault until another tool meets the model. "
    "An outer value that a subgraph reads counts as an input of the node that holds it.",
    fix="Sort the nodes, for example with graphsurgeon's `toposort()`.",
)
CYCLIC_GRAPH = Rule(
    "cyclic-graph",
    "error",
    "structure",
    "A node depends on its own output.",
    why="No order of the nodes can compute it, so sorting does not help.",
    fix="Rewire one of the nodes in the cycle. Write a recurrence with Loop or Scan.",
)


def check_order(outline: Outline) -> Iterator[Finding]:
    """Check the order of every body, and give it one in which the later checks can work."""
    for body in outline.bodies:
        if early := _early_reads(body):
            yield from _explain(body, early)


def _early_reads(body: Body) -> list[tuple[Node, str, Node]]:
    """Return each reader, name and producer where the producer does not come first."""
    early = []
    definitions = body.definitions
    for node in body.nodes:
        for name in node.reads:
            producer = definitions.get(name)
            # An inner name that is read before it shadows an outer one is that fault alone.
            if producer and producer.index >= node.index and not visible_outside(body, name):
                early.append((node, name, producer))
    return early


def _producers(node: Node) -> list[Node]:
    definitions = node.body.definitions
    return [producer for name in node.reads if (producer := definitions.get(name))]


def _explain(body: Body, early: list[tuple[Node, str, Node]]) -> Iterator[Finding]:
    groups = [sorted(g, key=lambda node: node.index) for g in components(body.nodes, _producers)]
    body.order = [node for group in groups for node in group]
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    unsorted = []
    cycles: set[int] = set()
    for node, name, producer in early:
        number = group_of[node]
        if group_of[producer] != number:
            unsorted.append((node, name, producer))
        elif number not in cycles:
            cycles.add(number)
            body.unsound.update(output for member in groups[number] for output in member.outputs)
            yield make_finding(
                CYCLIC_GRAPH, _describe_cycle(name, producer, groups[number]), node, name
            )
    if unsorted:
        node, name, producer = unsorted[0]
        others = list({reader: None for reader, _, _ in unsorted if reader is not node})
        message = f"it reads {quoted(name)} before {producer} produces it: sort the nodes"
        also = f" (also too early: {first_few(others)})" if others else ""
        yield make_finding(UNSORTED_NODES, message + also, node, name)


def _describe_cycle(name: str, producer: Node, members: list[Node]) -> str:
    if len(members) == 1:
        return f"it reads its own output {quoted(name)}"
    return (
        f"it reads {quoted(name)} from {producer}, which depends on it in turn: "
        f"the cycle holds {first_few(members)}"
    )

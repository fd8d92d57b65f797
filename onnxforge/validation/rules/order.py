"""Rules on the order of nodes, which tell a cycle from a graph that only needs sorting."""

from __future__ import annotations

from collections.abc import Iterator

from onnxforge.model.edits import sort_body
from onnxforge.model.outline import Body, Node
from onnxforge.validation.checks import CheckContext, Issue, Phase, Repair, rule
from onnxforge.wording import first_few, quoted


@rule(
    "unsorted-nodes",
    "error",
    "structure",
    "A node comes before the node that produces one of its inputs.",
    why="The spec wants nodes in topological order, so that a reader can run them as listed. "
    "onnxruntime sorts them itself, which hides the fault until another tool meets the model. "
    "An outer value that a subgraph reads counts as an input of the node that holds it.",
    fix="Sort the nodes, for example with graphsurgeon's `toposort()`.",
    phase=Phase.WIRING,
    last=True,
)
def unsorted_nodes(body: Body, context: CheckContext) -> Iterator[Issue]:
    if not body.early_reads:
        return
    cycle_of = _cycle_of_each_node(body)
    unsorted = [
        (reader, name, producer)
        for reader, name, producer in body.early_reads
        if reader not in cycle_of or cycle_of[reader] is not cycle_of.get(producer)
    ]
    if unsorted:
        node, name, producer = unsorted[0]
        others = list({reader: None for reader, _, _ in unsorted if reader is not node})
        message = f"it reads {quoted(name)} before {producer} produces it: sort the nodes"
        also = f" (also too early: {first_few(others)})" if others else ""
        # Where a name is assigned twice, the order may be what decides its value.
        repair = Repair("sorted the nodes", lambda e: sort_body(e, body), not body.redefined)
        yield Issue(message + also, node, name, repair=repair)


@rule(
    "cyclic-graph",
    "error",
    "structure",
    "A node depends on its own output.",
    why="No order of the nodes can compute it, so sorting does not help.",
    fix="Rewire one of the nodes in the cycle. Write a recurrence with Loop or Scan.",
    phase=Phase.WIRING,
)
def cyclic_graph(body: Body, context: CheckContext) -> Iterator[Issue]:
    if not body.early_reads:
        return
    unreported = _cycle_of_each_node(body)
    for reader, name, producer in body.early_reads:
        cycle = unreported.get(reader)
        if cycle and cycle is unreported.get(producer):
            for member in cycle:
                del unreported[member]
            outputs = [output for member in cycle for output in member.outputs]
            yield Issue(_describe_cycle(name, producer, cycle), reader, name, unsound=outputs)


def _cycle_of_each_node(body: Body) -> dict[Node, list[Node]]:
    return {node: cycle for cycle in body.cycles for node in cycle}


def _describe_cycle(name: str, producer: Node, members: list[Node]) -> str:
    if len(members) == 1:
        return f"it reads its own output {quoted(name)}"
    return (
        f"it reads {quoted(name)} from {producer}, which depends on it in turn: "
        f"the cycle holds {first_few(members)}"
    )

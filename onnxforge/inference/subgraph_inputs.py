"""What may be assumed of the values that enter a subgraph."""

from collections.abc import Sequence

from onnxforge.inference.facts import UNKNOWN, ValueFacts, conflict, merge
from onnxforge.model.outline import Node


def bound_inputs(
    declared: Sequence[ValueFacts], received: Sequence[ValueFacts] | None
) -> Sequence[ValueFacts]:
    """Return the inputs of a subgraph. Where its node disagrees, the node is blamed, not they."""
    if received is None or len(received) != len(declared):
        return declared
    return [
        UNKNOWN if conflict(said, given) else merge(said, given)
        for said, given in zip(declared, received, strict=True)
    ]


def guarded_branch(node: Node, inputs: Sequence[ValueFacts]) -> str | None:
    """Name the branch that a computed condition rules out.

    An exporter writes "if the size is 1, squeeze it", so the shapes need not suit that branch.
    """
    if not inputs or inputs[0].scalar is None or not node.is_standard("If"):
        return None
    name = node.inputs[0]
    scope = node.body.scope_of(name)
    if scope is not None and name not in scope.inputs:
        producer = scope.definitions[name]
        if producer is None or producer.is_standard("Constant"):
            return None
    return "else_branch" if inputs[0].scalar else "then_branch"

"""Adds a node with subgraphs to a draft, checking every node of a body on every iteration."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from onnxforge.backends.reference.steps import operator_step
from onnxforge.fuzz.draft import NO_MODEL, Draft, DraftStep, DraftValue
from onnxforge.fuzz.estimates import Estimate, largest_error, run, with_error
from onnxforge.fuzz.finishing import value_info
from onnxforge.inference import BodyFacts, ValueFacts
from onnxforge.operators import OperatorKey


class DraftBody:
    """A subgraph under construction. Add its nodes to `draft`, then call `close`."""

    def __init__(self, outer: Draft) -> None:
        self.draft = outer.inner()
        self.inputs: list[DraftValue] = []
        self.outputs: list[DraftValue] = []

    def parameter(self, example: Estimate) -> DraftValue:
        """Add an input of the body, with its value on the first iteration."""
        facts = ValueFacts.from_array(np.asarray(example.data)).without_contents()
        value = DraftValue(self.draft.name("p"), "node", example, facts, facts)
        self.inputs.append(value)
        self.draft.values.append(value)
        return value

    def close(self, outputs: Sequence[DraftValue]) -> None:
        """Name the outputs, and drop the nodes that they do not need."""
        made = {name for step in self.draft.steps for name in step.node.output}
        for value in outputs:
            is_own = value.name in made and value not in self.outputs
            self.outputs.append(value if is_own else self.draft.add("Identity", value))
        needed, kept = {value.name for value in self.outputs}, []
        for step in reversed(self.draft.steps):
            if needed.intersection(step.node.output):
                needed.update(step.reads)
                kept.append(step)
        self.draft.steps = kept[::-1]

    def outer_names(self) -> list[str]:
        """Return the names that the body reads from outside."""
        own = {name for step in self.draft.steps for name in step.node.output}
        own.update(value.name for value in self.inputs)
        return [name for step in self.draft.steps for name in step.reads if name not in own]

    def proto(self, name: str) -> GraphProto:
        """Return the graph. Its constants are initializers of the main graph."""
        return GraphProto(
            name=name,
            node=[step.node for step in self.draft.steps],
            input=map(value_info, self.inputs),
            output=map(value_info, self.outputs),
        )


class _Replay:
    """Stands in for a subgraph of the reference, whose kernels decide how often it is called.

    They pass plain arrays, so each gets the largest error that has gone in or come out so far.
    """

    def __init__(
        self,
        body: DraftBody,
        proto: GraphProto,
        outer: Mapping[str, Estimate],
        seen: list[Estimate],
    ) -> None:
        self.body = SimpleNamespace(proto=proto)
        self._drafted, self._outer, self._seen = body, outer, seen

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        known = dict(self._outer)
        for parameter, data in zip(self._drafted.inputs, inputs, strict=True):
            known[parameter.name] = _as_uncertain_as(self._seen, data)
        for step in self._drafted.draft.steps:
            known.update(zip(step.node.output, step.evaluate(known), strict=True))
        results = [known[value.name] for value in self._drafted.outputs]
        self._seen += results
        return [result.data for result in results]


def _as_uncertain_as(seen: Sequence[Estimate], data: Any) -> Estimate:
    return with_error(data, largest_error(seen), max((one.noise for one in seen), default=0.0))


def add_with_bodies(
    draft: Draft,
    name: str,
    operands: Sequence[Any],
    bodies: Mapping[str, DraftBody],
    attributes: Mapping[str, Any],
    outputs: int,
) -> list[DraftValue]:
    """Add a node whose closed bodies are given by attribute name, or raise `Refused`."""
    node, inputs = draft.make_node(name, operands, attributes, outputs)
    bare = NodeProto.FromString(node.SerializeToString())
    protos = {attribute: body.proto(draft.name("body")) for attribute, body in bodies.items()}
    node.attribute.extend(helper.make_attribute(*pair) for pair in protos.items())
    facts = {
        attribute: BodyFacts(
            tuple(value.declared for value in body.inputs),
            tuple(value.facts.without_contents() for value in body.outputs),
        )
        for attribute, body in bodies.items()
    }
    inferred = draft.infer(node, inputs, facts)

    def evaluate(known: Mapping[str, Estimate]) -> list[Estimate]:
        given = [known[one] if one else Estimate(None) for one in node.input]
        seen = list(given)
        replays = {key: _Replay(body, protos[key], known, seen) for key, body in bodies.items()}
        compute = operator_step(bare, OperatorKey("", name, draft.opset), replays, NO_MODEL)
        return [_as_uncertain_as(seen, data) for data in run(compute, [one.data for one in given])]

    reads = [
        *filter(None, node.input),
        *(n for body in bodies.values() for n in body.outer_names()),
    ]
    known = {value.name: value.estimate for value in (*draft.values, *draft.sources.values())}
    results = evaluate(known)
    return draft.append(DraftStep(node, tuple(reads), evaluate), inputs, inferred, results)

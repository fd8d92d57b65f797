"""Passes on subgraphs and functions: inline them or, where they must stay, empty them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxforge.model.edits import GraphEdits, drop_dead_code
from onnxforge.model.inlining import inline_calls
from onnxforge.model.lifting import lift_subgraph
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.reduce.candidate import Candidate, facts_of
from onnxforge.reduce.search import Reducer
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.runtime_values import RuntimeValue

_MOST_TURNS = 16


def inline_functions(reducer: Reducer) -> None:
    """Put the nodes of functions in the place of their calls."""
    base = reducer.best
    if base.outline.call_graph.recursive:
        return

    def calls_in(outline: Outline) -> list[Node]:
        return [call for call, _ in outline.call_graph.calls[outline.main]]

    def inlined(positions: list[int]) -> Candidate:
        candidate = base.edited()
        outline = Outline.of(candidate.model.proto)
        calls = calls_in(outline)
        inline_calls(outline, [calls[position] for position in positions])
        drop_dead_code(Outline.of(candidate.model.proto))
        return candidate

    reducer.apply_most(range(len(calls_in(base.outline))), inlined)


def inline_subgraph(reducer: Reducer) -> None:
    """Put a branch in the place of an If, or one turn in that of a Loop, Scan or SequenceMap."""
    base = reducer.best
    for node in (node for node in base.outline.main.nodes if node.bodies):
        options = _branches(base, node) if node.is_standard("If") else _turns(reducer, base, node)
        if any(map(reducer.accepts, options)):
            return


def _branches(base: Candidate, node: Node) -> Iterator[Candidate]:
    """The branch that is taken comes first. A runtime may also fail to load the other."""
    condition = {**base.inputs, **base.values}.get(node.inputs[0]) if node.inputs else None
    taken = "else_branch" if isinstance(condition, np.ndarray) and not condition.any() else "then"
    for body in sorted(node.bodies, key=lambda body: not body.attribute.startswith(taken)):
        candidate = base.edited()
        if not body.attribute.startswith(taken):
            candidate.forget_shapes()
        outline = Outline.of(candidate.model.proto)
        lift_subgraph(outline, _same_body(outline, body), {})
        _drop_copies(Outline.of(candidate.model.proto), node.outputs)
        drop_dead_code(Outline.of(candidate.model.proto), inputs=True)
        yield candidate
        if not candidate.is_sound:
            # The inputs may fit only the other branch.
            yield Candidate(candidate.model.copy(), {})


def _drop_copies(outline: Outline, names: list[str]) -> None:
    """Lifting gives the results of an If through Identity, which took no sequence at first."""
    main, edits = outline.main, GraphEdits(outline)
    outputs = {info.name: info for info in outline.proto.graph.output}
    for copy in filter(None, map(main.definitions.get, names)):
        source, name = copy.inputs[0], copy.outputs[0]
        if name in outputs and (source in outputs or not main.definitions.get(source)):
            continue
        if name in outputs:
            outputs[source] = outputs[name]
            outputs[name].name = source
        edits.remove(copy)
        edits.rewire(main, name, source)
    edits.apply()


def _same_body(outline: Outline, body: Body) -> Body:
    assert body.owner is not None
    return outline.main.nodes[body.owner.index].bodies[body.owner.bodies.index(body)]


def _turns(reducer: Reducer, base: Candidate, node: Node) -> Iterator[Candidate]:
    body = node.bodies[0]
    turns: list[dict[str, RuntimeValue]] = []

    def record(inner: Node, inputs: Sequence[Any], _: Sequence[Any]) -> None:
        if inner is body.order[0]:
            del turns[_MOST_TURNS - 1 :]  # The first turns are kept, and the last.
            turns.append({})
        if inner.body is body and turns:
            pairs = zip(inner.inputs, inputs, strict=False)
            turns[-1].update((name, value) for name, value in pairs if name in body.inputs)

    if not body.nodes:
        return
    reducer.values.watch(base, record)
    for fed in [*turns[:1], *turns[:0:-1]] or [{}]:
        candidate = base.edited()
        proto = candidate.model.proto
        outline = Outline.of(proto)
        lifted = _same_body(outline, body)
        types = {}
        for name in body.inputs:
            known = base.facts.value(body, name).without_contents()
            is_tensor = isinstance(fed.get(name), np.ndarray) and known.kind != "optional"
            types[lifted, name] = (facts_of(fed[name]) if is_tensor else known).to_type()
        lift_subgraph(outline, lifted, types)
        proto.graph.ClearField("output")
        for name in dict.fromkeys(name for name in body.outputs if body.definitions.get(name)):
            proto.graph.output.add(name=name)
        candidate.forget_shapes()
        drop_dead_code(Outline.of(proto), inputs=True)
        candidate.inputs.update(fed)
        yield candidate


def delete_inner_nodes(reducer: Reducer) -> None:
    """In subgraphs and functions, bypass nodes, or replace them by what they first gave."""
    _bypass_inner_nodes(reducer)
    base = reducer.best
    nodes = _inner_nodes(base.outline)
    first: dict[Node, Sequence[Any]] = {}

    def record(node: Node, _: Sequence[Any], outputs: Sequence[Any]) -> None:
        first.setdefault(node, outputs)

    def constant(node: Node, position: int) -> Any:
        if node in first and position < len(first[node]):
            return first[node][position]
        known = base.facts.value(node.body, node.outputs[position])
        if known.kind != "tensor" or known.dtype not in DTYPES:
            return None
        shape = [size if isinstance(size, int) else 1 for size in known.shape or ()]
        dtype = DTYPES[known.dtype]
        return np.full(shape, "" if dtype.kind == "string" else 1, dtype.numpy)

    def arrays(node: Node) -> dict[str, Any]:
        return {name: constant(node, place) for place, name in enumerate(node.outputs) if name}

    def replaced(positions: list[int]) -> Candidate:
        candidate = base.edited()
        edits = GraphEdits(Outline.of(candidate.model.proto))
        twins = _inner_nodes(edits.outline)
        for position in positions:
            for name, array in arrays(nodes[position]).items():
                edits.make_initializer(twins[position].body, name, candidate.tensor(name, array))
        edits.apply()
        drop_dead_code(Outline.of(candidate.model.proto), inputs=True)
        return candidate

    if nodes:
        reducer.values.watch(base, record)
    replaceable = [
        position
        for position, node in enumerate(nodes)
        if not (node.is_standard("Constant") and node.body.function)
        and all(isinstance(array, np.ndarray) for array in arrays(node).values())
    ]
    reducer.apply_most(replaceable[::-1], replaced)


def _inner_nodes(outline: Outline) -> list[Node]:
    return [node for node in outline.nodes() if node.body is not outline.main]


def _bypass_inner_nodes(reducer: Reducer) -> None:
    base = reducer.best
    positions = [
        position
        for position, node in enumerate(_inner_nodes(base.outline))
        if len(node.outputs) == 1
        and node.outputs[0] not in node.body.outputs
        and any(node.inputs[:1])
        and base.facts.inputs_of(node)[0].without_contents()
        == base.facts.value(node.body, node.outputs[0]).without_contents()
    ]
    reducer.apply_most(positions, partial(_bypassed, base))


def _bypassed(base: Candidate, positions: list[int]) -> Candidate:
    candidate = base.edited()
    edits = GraphEdits(Outline.of(candidate.model.proto))
    nodes = _inner_nodes(edits.outline)
    for position in positions:
        edits.bypass(nodes[position], nodes[position].inputs[0])
    edits.apply()
    drop_dead_code(Outline.of(candidate.model.proto), inputs=True)
    return candidate

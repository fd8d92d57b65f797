"""Passes that remove nodes of the main graph."""

from collections import deque
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
from onnx import TypeProto

from onnxforge.model.edits import GraphEdits, drop_dead_code, remove_entries, set_outputs
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.search import Reducer

_FEW_NODES = 4
_NEAR = (1, 3)


def delete_nodes(reducer: Reducer) -> None:
    """Delete nodes anywhere. Their readers get the real values, with static shapes."""
    _delete(reducer, NodeCutter(reducer.best))


def delete_nodes_gently(reducer: Reducer) -> None:
    """Delete nodes for a failure that needs open sizes, computed operands or unused parts."""
    if len(reducer.best.outline.main.nodes) > _FEW_NODES:
        _delete(reducer, NodeCutter(reducer.best, gentle=True))


class NodeCutter:
    """Makes candidates that have only some nodes of one model's main graph."""

    def __init__(self, base: Candidate, *, gentle: bool = False) -> None:
        self.base = base
        self._gentle = gentle
        self._constants = _constant_values(base.outline.main, shapes=not gentle)
        self._read = {name for node in base.outline.main.nodes for name in node.reads}

    def keeping(self, nodes: Collection[Node]) -> Candidate:
        """Return the candidate with these nodes. What none of them reads becomes an output."""
        base, main = self.base, self.base.outline.main
        kept = sorted(nodes, key=lambda node: node.index)
        made = dict.fromkeys(name for node in kept for name in node.outputs if name)
        read = dict.fromkeys(name for node in kept for name in _needs(node))
        candidate = base.edited(same_values=True)
        proto = candidate.model.proto
        edits = GraphEdits(Outline.of(proto))
        body = edits.outline.main
        for index in set(range(len(main.nodes))).difference(node.index for node in kept):
            edits.remove(body.nodes[index])
        for name in (name for name in read if name not in made and main.definitions.get(name)):
            value = base.values.get(name)
            if name in self._constants and isinstance(value, np.ndarray):
                edits.make_initializer(body, name, candidate.tensor(name, value))
            else:
                edits.make_input(body, name, self._type_of(name))
                if name in base.values:
                    candidate.inputs[name] = value
        edits.apply()
        outputs = [name for name in main.outputs if name in made]
        for node in kept:
            used = [name for name in node.outputs if name in self._read or name in main.outputs]
            outputs += [name for name in used or node.outputs[:1] if name and name not in read]
        set_outputs(proto.graph, {name: self._type_of(name) for name in outputs or [*made][-1:]})
        edges = {info.name for info in (*proto.graph.input, *proto.graph.output)}
        remove_entries(proto.graph.value_info, lambda info: info.name in edges)
        if not self._gentle:
            drop_dead_code(Outline.of(proto), inputs=True)
        return candidate

    def _type_of(self, name: str) -> TypeProto:
        return self.base.type_of(name, static=not self._gentle)


def _needs(node: Node) -> Iterator[str]:
    """A subgraph may give an outer value as its output, which no node of it reads."""
    yield from node.reads
    for body in (inner for held in node.bodies for inner in held.with_subgraphs()):
        yield from (name for name in body.outputs if body.scope_of(name) is node.body)


def _constant_values(main: Body, *, shapes: bool) -> set[str]:
    """Return the values that a runtime can fold; with `shapes`, once all sizes are static."""
    constants = {"", *main.initializers}.difference(main.inputs)
    for node in main.order:
        reads_shape = node.is_standard("Shape") or node.is_standard("Size")
        if constants.issuperset(node.reads) or (shapes and reads_shape):
            constants.update(node.outputs)
    return constants


def _delete(reducer: Reducer, cutter: NodeCutter) -> None:
    """Find the needed nodes one by one, each by halving the others, which takes log n checks.

    The shortest start of `pool` that keeps the failure ends in a needed node.
    """
    pool = list(cutter.base.outline.main.order)
    if len(pool) <= _FEW_NODES:
        for node in reversed(pool[:]):
            rest = [other for other in pool if other is not node]
            if rest and reducer.accepts(cutter.keeping(rest)):
                pool = rest
        return
    needed: list[Node] = []
    was_last = False
    while pool:
        # The answer lies above `low`, and at most at `high`.
        low, high = (-1 if needed else 0), len(pool)
        guesses = [high - 1] if was_last else [0, *_NEAR] if needed else []
        while high - low > 1:
            guesses = [guess for guess in guesses if low < guess < high]
            count = guesses[0] if guesses else (low + high) // 2
            if reducer.accepts(cutter.keeping(needed + pool[:count])):
                high = count
            else:
                low = count
        if not high:
            return
        was_last = bool(needed) and high == len(pool)
        needed.append(pool[high - 1])
        pool = _nearest_first(pool[: high - 1], needed)


def _nearest_first(pool: list[Node], needed: list[Node]) -> list[Node]:
    """A failure that needs one node most often needs its neighbours too."""
    neighbours: dict[Node, list[Node]] = {node: [] for node in (*needed, *pool)}
    for node in neighbours:
        neighbours[node] += [other for other in node.producers if other in neighbours]
    for node in list(neighbours):
        for producer in (other for other in node.producers if other in neighbours):
            neighbours[producer].append(node)
    reached = dict.fromkeys(needed)
    pending = deque(reversed(needed))
    while pending:
        for other in neighbours[pending.popleft()]:
            if other not in reached:
                reached[other] = None
                pending.append(other)
    return [*list(reached)[len(needed) :], *(node for node in pool[::-1] if node not in reached)]


def bypass_nodes(reducer: Reducer) -> None:
    """Join a node's reader to its producer, for a failure that needs those two connected."""
    base = reducer.best
    main = base.outline.main
    bypasses = []
    for node in main.nodes:
        if not (node.outputs and node.outputs[0]) or node.outputs[0] in main.outputs:
            continue
        dtype = base.type_of(node.outputs[0]).tensor_type.elem_type
        sources = [
            name
            for name in node.inputs
            if main.definitions.get(name) and base.type_of(name).tensor_type.elem_type == dtype
        ]
        bypasses += [(node.index, source) for source in sources[:1]]
    reducer.apply_most(bypasses, partial(_bypassed, base))


def _bypassed(base: Candidate, bypasses: list[tuple[int, str]]) -> Candidate:
    candidate = base.edited()
    candidate.forget_shapes()
    edits = GraphEdits(Outline.of(candidate.model.proto))
    for index, source in bypasses:
        edits.bypass(edits.outline.main.nodes[index], source)
    edits.apply()
    drop_dead_code(Outline.of(candidate.model.proto), inputs=True)
    return candidate


def drop_outputs(reducer: Reducer) -> None:
    """Drop outputs, with the nodes that only they need."""
    base = reducer.best
    main = base.outline.main

    def without(names: list[str]) -> Candidate | None:
        if set(names) >= set(main.outputs):
            return None
        candidate = base.edited(same_values=True)
        remove_entries(candidate.model.proto.graph.output, lambda info: info.name in names)
        drop_dead_code(Outline.of(candidate.model.proto), inputs=True)
        return candidate

    names = list(dict.fromkeys(main.outputs))
    wrong = reducer.symptom.wrong
    if len(names) > 1 and not (
        wrong and reducer.accepts(without([name for name in names if name != wrong.name]))
    ):
        # The only output of a node goes with that node, which `delete_nodes` has tried.
        reducer.apply_most([name for name in names if not _is_only_use(main, name)], without)


def _is_only_use(main: Body, name: str) -> bool:
    node = main.definitions.get(name)
    return bool(node and len(node.outputs) == 1 and not any(main.readers(name)))

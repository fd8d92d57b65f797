"""Propagates inputs of given shapes through a model, and records each node that they reach.

Subgraphs and calls are recorded in line, so a value can be followed across them. Unlike plain
propagation, this leaves out a branch that is not taken and walks every call anew.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from onnxforge.inference import UNKNOWN, Problem, ValueFacts, conflict, merge
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    OPERAND_VALUE,
    SHAPE_MISMATCH,
)
from onnxforge.inference.propagate import MAX_FOLLOWED_RANK, Propagator, WalkState
from onnxforge.model import Model
from onnxforge.model.calls import Binding
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators import OperatorKey, traits
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.testdata.trace import Trace, TracedValue, TracePosition, TraceStep

_SIZE_RULES = frozenset({SHAPE_MISMATCH, INDEX_OUT_OF_RANGE, OPERAND_VALUE, ATTRIBUTE_VALUE})
_WINDOWED = ("Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool", "STFT")


@dataclass
class _OpenBody:
    """A body that is being walked."""

    values: ChainMap[str, TracedValue]
    position: TracePosition = ()
    certain: bool = True
    """False in a branch that may not be taken."""


class Tracer(Propagator):
    """Traces one model any number of times."""

    @paused_gc()
    def __init__(
        self, model: Model, outline: Outline, prepare: Callable[[TraceStep], None]
    ) -> None:
        """`prepare` sees each step before it is inferred, and may choose its free operands."""
        super().__init__(outline, model)
        self._prepare = prepare
        self._main_nodes = self._outline.main.nodes
        self._open_bodies: list[_OpenBody] = []
        self._open_steps: list[TraceStep] = []
        self._steps: list[TraceStep] = []
        self._misfits: list[TraceStep] = []

    def has_branches(self) -> bool:
        """Tell whether the model has an If anywhere."""
        return any(node.is_standard("If") for node in self._outline.nodes())

    @paused_gc()
    def trace(self, inputs: Mapping[str, TracedValue], until: TracePosition | None = None) -> Trace:
        """Trace the main graph: to its end, or as far as the node that holds `until`."""
        main = self._outline.main
        self._main_nodes = main.nodes[: until[0] + 1] if until else main.nodes
        self._steps, self._misfits, self._visits = [], [], 0
        self._record(main, _OpenBody(ChainMap(dict(inputs))), self._state_for(main))
        return Trace(inputs, self._steps, self._misfits)

    def trace_part(
        self,
        nodes: Sequence[Node],
        inputs: Mapping[str, TracedValue],
        earlier: Mapping[str, TracedValue],
    ) -> Trace:
        """Trace some nodes of the main graph, at a cost that the rest of it does not add to.

        `earlier` has the results of other nodes that they read.
        """
        main = self._outline.main
        constants = self._stated_in(main).constants
        read = (name for node in nodes for name in node.reads)
        values = {name: TracedValue(constants[name]) for name in read if name in constants}
        values |= {**earlier, **inputs, **self._declared_outputs(main, nodes)}
        self._steps, self._misfits, self._visits = [], [], 0
        state = self._state_for(main)
        state.values[main] = {}
        self._open_bodies.append(_OpenBody(ChainMap(values)))
        self._visit(main, nodes, state)
        self._open_bodies.pop()
        return Trace(inputs, self._steps, self._misfits)

    def _declared_outputs(self, body: Body, nodes: Sequence[Node]) -> dict[str, TracedValue]:
        declared = self._stated_in(body).declared
        kinds = {name: declared.get(name, (UNKNOWN,))[0] for node in nodes for name in node.outputs}
        return {name: TracedValue(kind, kind) for name, kind in kinds.items()}

    def _record(self, body: Body, opened: _OpenBody, state: WalkState) -> list[TracedValue]:
        """Walk a body whose inputs are in `opened`, and return its outputs."""
        stated, values = self._stated_in(body), opened.values.maps[0]
        for name, constant in stated.constants.items():
            values.setdefault(name, TracedValue(constant))
        # All outputs come first, because onnxruntime also runs nodes that are out of order.
        values.update(self._declared_outputs(body, self._nodes_of(body)))
        self._open_bodies.append(opened)
        self._walk(body, {}, state)
        self._open_bodies.pop()
        return [opened.values.get(name) or TracedValue() for name in body.outputs]

    def _nodes_of(self, body: Body) -> Sequence[Node]:
        return self._main_nodes if body is self._outline.main else body.nodes

    def _as_declared(
        self, body: Body, name: str, value: ValueFacts, state: WalkState
    ) -> ValueFacts:
        return value  # `_results` has merged the declaration.

    def _results(
        self, node: Node, proto: NodeProto, inputs: Sequence[ValueFacts], state: WalkState
    ) -> Sequence[ValueFacts]:
        opened = self._open_bodies[-1]
        step = TraceStep(
            proto,
            (*opened.position, node.index),
            OperatorKey.of(proto, state.opsets),
            [(name and opened.values.get(name)) or TracedValue() for name in node.inputs],
            [opened.values[name] if name else TracedValue() for name in node.outputs],
        )
        if self._outline.callee(node) is None:
            self._prepare(step)
        self._open_steps.append(step)
        # The operands are read only now, since `prepare` may have chosen their values.
        results = super()._results(node, proto, [traced.value for traced in step.inputs], state)
        self._open_steps.pop()
        if results and step.key.is_standard(*_WINDOWED):
            sizes = (results[0].shape or ())[1:]
            step.misfit |= any(isinstance(size, int) and size < 1 for size in sizes)
        for traced, result in zip(step.outputs, results, strict=False):
            if len(result.shape or ()) > MAX_FOLLOWED_RANK:
                result = result.without_shape()
            step.misfit |= conflict(traced.declared, result) == "shape"
            traced.value, traced.producer = merge(traced.declared, result), step
        self._steps.append(step)
        if step.misfit and opened.certain:
            self._misfits.append(step)
        return results

    def _recover(
        self,
        node: Node,
        proto: NodeProto,
        inputs: Sequence[ValueFacts],
        problems: Sequence[Problem],
        state: WalkState,
    ) -> Sequence[ValueFacts]:
        self._open_steps[-1].misfit |= any(problem.rule in _SIZE_RULES for problem in problems)
        return [UNKNOWN] * len(node.outputs)

    def _subgraph(
        self,
        body: Body,
        operands: Sequence[ValueFacts],
        received: Sequence[ValueFacts] | None,
        state: WalkState,
    ) -> tuple[ValueFacts, ...]:
        assert body.owner is not None
        step, outer, stated = self._open_steps[-1], self._open_bodies[-1], self._stated_in(body)
        taken = _is_taken(step, body.attribute)
        if taken is False or self._outline.callee(body.owner):
            return tuple(stated.declared[name][0] for name in body.outputs)
        inputs = _body_inputs(step, stated.inputs, received or ())
        passed = body.inputs[: len(stated.inputs)]  # At IR 3, initializers follow these.
        opened = _OpenBody(
            outer.values.new_child(dict(zip(passed, inputs, strict=True))),
            (*step.position, body.owner.bodies.index(body)),
            outer.certain and bool(taken),
        )
        results = self._record(body, opened, state)
        _hand_out(results[traits(step.key).wiring.extra_outputs :], step)
        return tuple(result.value for result in results)

    def _call(
        self,
        node: Node,
        call: NodeProto,
        callee: Body,
        inputs: Sequence[ValueFacts],
        state: WalkState,
    ) -> Sequence[ValueFacts]:
        if callee in self._outline.call_graph.recursive or not self.may_go_on(state.depth):
            return ()
        step = self._open_steps[-1]
        arguments = dict(zip(callee.inputs, step.inputs, strict=False))
        opened = _OpenBody(ChainMap(arguments), step.position, self._open_bodies[-1].certain)
        inner = self._state_for(callee, Binding.of(node, callee, state.binding), state.depth + 1)
        results = self._record(callee, opened, inner)
        _hand_out(results, step)
        return [result.value for result in results]


def _hand_out(results: Sequence[TracedValue], step: TraceStep) -> None:
    for traced, result in zip(step.outputs, results, strict=False):
        traced.sources.append(result)


def _is_taken(step: TraceStep, attribute: str) -> bool | None:
    """Tell whether a subgraph is run, or None if that cannot be known."""
    if not step.key.is_standard("If"):
        return True
    condition = step.operand(0).scalar
    return None if condition is None else bool(condition) == (attribute == "then_branch")


def _body_inputs(
    step: TraceStep, declared: Sequence[ValueFacts], received: Sequence[ValueFacts]
) -> list[TracedValue]:
    """Return the inputs of a subgraph, each linked to the node's operand that feeds it."""
    values = [TracedValue(value) for value in declared]
    for traced, value in zip(values, received, strict=False):
        traced.value = merge(traced.value, value)
    # From the end, because the first Scan has a leading operand that its body does not get.
    for traced, operand in zip(reversed(values), reversed(step.inputs), strict=False):
        traced.sources.append(operand)
    if step.key.is_standard("Loop") and values and step.inputs:
        values[0].sources, values[0].trip_count = [], step.inputs[0]
    return values

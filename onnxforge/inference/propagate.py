"""Carries types, shapes and small values through a whole model, and collects what does not fit.

A faulty node gives only what no repair of it would change, and nothing unknown is ever a fault.
That is how every independent fault shows in one pass, while no node is blamed for its inputs.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from onnx import FunctionProto, NodeProto, TensorProto

from onnxforge.inference import BodyFacts, Inference, Problem, body_inputs, infer_node, salvage
from onnxforge.inference.declared import DeclaredSize, Reconciler, StatedValues, by_name
from onnxforge.inference.facts import UNKNOWN, ValueFacts, conflict, union
from onnxforge.inference.placed_problems import (
    PlacedProblem,
    call_problems,
    explain_omissions,
    new_problems,
)
from onnxforge.inference.subgraph_inputs import bound_inputs, guarded_branch
from onnxforge.model.calls import Binding
from onnxforge.model.opsets import imports_of, passed_inputs
from onnxforge.model.outline import Body, Node, Outline

if TYPE_CHECKING:
    from onnxforge.model import Model

MAX_DEPTH = 100
"""How deep calls and subgraphs are followed."""
MAX_FOLLOWED_RANK = 1024
"""A few nodes can double a rank at each step. Past this, the shape counts as unknown."""
TOO_MANY_AXES = f"a value has more than {MAX_FOLLOWED_RANK:,} axes"
_SPARE_VISITS = 300_000
# Where the calls are past their limit, more work would hardly reach their end either.
_SPARE_VISITS_PAST_LIMIT = 2_000
# A call is followed only with new arguments, so its nodes are seldom in any cache.
_SPARE_VISITS_IN_CALLS = 30_000
_VISITS_PER_NODE = 10

FactsByName = dict[str, ValueFacts]


@dataclass(frozen=True)
class ModelFacts:
    """What is known of every value. Inside a function, that is what holds for any arguments."""

    values: Mapping[Body, FactsByName]
    problems: list[PlacedProblem]
    declared_sizes: Mapping[str, DeclaredSize] = field(default_factory=dict)

    def value(self, body: Body, name: str) -> ValueFacts:
        """Return what is known of the value that `name` means in `body`."""
        values = self.values.get(body, {})
        if name in values:
            return values[name]
        return self.value(body.outer, name) if body.outer else UNKNOWN

    def inputs_of(self, node: Node) -> list[ValueFacts]:
        """Return what is known of each input of `node`."""
        return [self.value(node.body, name) if name else UNKNOWN for name in node.inputs]


def propagate(
    outline: Outline,
    *,
    model: Model | None = None,
    inputs: Mapping[str, ValueFacts] | None = None,
    distrusted: Mapping[Body, Set[str]] | None = None,
) -> ModelFacts:
    """Infer every value of a model, through its subgraphs and calls.

    `model` is where the tensors keep their data. `inputs` replaces what the model declares of
    those inputs. Nothing is assumed of `distrusted` names, so no reader is blamed for them.
    """
    return Propagator(outline, model, distrusted).run(inputs or {})


@dataclass(frozen=True)
class WalkState:
    """The state of one walk over the main graph, or over a function for one call."""

    opsets: Mapping[str, int]
    binding: Binding | None = None
    depth: int = 0
    problems: list[PlacedProblem] = field(default_factory=list)
    values: dict[Body, FactsByName] = field(default_factory=dict)
    disputed: set[str] = field(default_factory=set)
    """Values that contradict their declaration, and all that is made of them. Declarations go
    stale together, so those of such values are still checked, but not relied on."""
    seen: dict[Hashable, Inference] = field(default_factory=dict)
    """The results of sound nodes without attributes, by operator and operands."""


class Propagator:
    """Walks one model, as often as asked. Walks share what they learn, and one limit on work."""

    def __init__(
        self,
        outline: Outline,
        model: Model | None = None,
        distrusted: Mapping[Body, Set[str]] | None = None,
        *,
        overrule_declarations: bool = False,
    ) -> None:
        self._outline = outline
        self._model = model
        self._distrusted = distrusted or {}
        self._reconciler = Reconciler(overrule=overrule_declarations)
        self._stated: dict[Body, StatedValues] = {}
        self._last_writers: dict[Body, dict[str, int]] = {}
        self._calls: dict[Hashable, tuple[Sequence[ValueFacts], list[PlacedProblem]]] = {}
        self._constants: dict[Hashable, Inference] = {}
        self._own_problems: dict[Body, set[Hashable]] = {}
        size = sum(len(body.nodes) for body in outline.bodies)
        spare = _SPARE_VISITS_PAST_LIMIT if outline.excess_of_calls else _SPARE_VISITS
        self._max_visits = spare + _VISITS_PER_NODE * size
        self._visits = 0
        self._visits_left_in_calls = _SPARE_VISITS_IN_CALLS + _VISITS_PER_NODE * size
        self.cut_short = False
        """Whether a limit kept some call or branch from being followed."""
        self.lost_a_rank = False
        """Whether some value has more axes than are followed."""
        self._last_run = WalkState({})
        self._varied: set[Hashable] = set()

    def may_go_on(self, depth: int = 0) -> bool:
        """Whether the limits allow one more walk. If they do not, that is remembered."""
        allowed = self._visits < self._max_visits and depth < MAX_DEPTH
        self.cut_short |= not allowed
        return allowed

    def run(self, inputs: Mapping[str, ValueFacts]) -> ModelFacts:
        """Walk the main graph, assuming `inputs`.

        The first run begins with each function by itself, called or not. The problems that it has
        whatever its arguments are reported then, and by no call.
        """
        main = self._outline.main
        states = [
            self._walk_alone(body)
            for group in self._outline.call_graph.groups
            for body in group
            if body is not main and body not in self._own_problems
        ]
        self._last_run = self._state_for(main)
        states.append(self._last_run)
        self._walk(main, self._main_inputs(states[-1]) | dict(inputs), states[-1])
        return ModelFacts(
            {body: values for state in states for body, values in state.values.items()},
            [problem for state in states for problem in state.problems],
            dict(self._reconciler.sizes),
        )

    def vary(self, inputs: Mapping[str, ValueFacts]) -> list[PlacedProblem]:
        """Change some inputs of the last `run`, and infer again only what follows from them.

        The problems are those of the nodes that are reached. The walk ends where it would only
        repeat the rest of an earlier one, as in a chain of Ifs with a condition each.
        """
        main, before = self._outline.main, self._last_run.values[self._outline.main]
        state = replace(self._state_for(main), disputed=set(self._last_run.disputed))
        values = state.values[main] = dict(before)
        distrusted = self._distrusted.get(main, ())
        for name, value in inputs.items():
            if name not in distrusted:
                is_declared = name in self._stated[main].declared and name not in main.redefined
                values[name] = self._as_declared(main, name, value, state) if is_declared else value
        for node, is_only in main.affected_by(
            inputs, lambda name: values.get(name) != before.get(name)
        ):
            if is_only:
                rest = (node, *(values.get(name) for name in node.reads))
                if rest in self._varied:
                    break
                self._varied.add(rest)
            self._visit(main, [node], state)
        return state.problems

    def _state_for(self, root: Body, binding: Binding | None = None, depth: int = 0) -> WalkState:
        return WalkState(imports_of(self._outline.proto, root), binding, depth)

    def _stated_in(self, body: Body) -> StatedValues:
        if body not in self._stated:
            stated = StatedValues.of(body, self._model)
            passed = stated.inputs[: passed_inputs(self._outline.proto, body)]
            self._stated[body] = replace(stated, inputs=passed)
        return self._stated[body]

    def _walk_alone(self, function: Body) -> WalkState:
        state = self._state_for(function)
        self._walk(function, dict.fromkeys(function.inputs, UNKNOWN), state)
        self._own_problems[function] = {problem.identity for problem in state.problems}
        return state

    def _main_inputs(self, state: WalkState) -> FactsByName:
        main = self._outline.main
        stated = self._stated_in(main)
        values = by_name(main.inputs, stated.inputs)
        for name in main.inputs:
            if name not in stated.constants or name in self._distrusted.get(main, ()):
                continue
            declared, default = values[name], stated.constants[name]
            agreed = self._reconciler.reconcile(main, name, declared, default, state.problems)
            if conflict(declared, default):
                values[name] = agreed
            # A model must work with its defaults, but a caller may pass another size or condition.
            elif declared.shape == default.shape and default.dtype != TensorProto.BOOL:
                values[name] = default
        return values

    def _walk(self, body: Body, known: FactsByName, state: WalkState) -> Sequence[ValueFacts]:
        """Infer the outputs of `body` from its inputs and the outer values that it reads."""
        stated = self._stated_in(body)
        declared, redefined = stated.declared, body.redefined
        distrusted = self._distrusted.get(body, ())
        values = state.values[body] = stated.constants | known | dict.fromkeys(distrusted, UNKNOWN)
        for name in dict.fromkeys(filter(declared.__contains__, body.inputs + body.initializers)):
            if name not in distrusted and name not in redefined:
                values[name] = self._as_declared(body, name, values.get(name, UNKNOWN), state)
        self._visit(body, self._nodes_of(body), state)
        return tuple(values.get(name, UNKNOWN) for name in body.outputs)

    def _visit(self, body: Body, nodes: Iterable[Node], state: WalkState) -> None:
        values, declared, redefined = (
            state.values[body],
            self._stated[body].declared,
            body.redefined,
        )
        distrusted = self._distrusted.get(body, ())
        for node in nodes:
            self._visits += 1
            proto = node.proto
            if state.binding:
                proto = state.binding.resolve(node)
                self._visits_left_in_calls -= 1
            inputs = [values.get(name, UNKNOWN) for name in node.inputs]
            if redefined:
                inputs = self._without_ambiguous(node, inputs)
            results = self._results(node, proto, inputs, state)
            if len(results) < len(node.outputs):
                results = (*results, *(UNKNOWN,) * (len(node.outputs) - len(results)))
            if state.disputed and not state.disputed.isdisjoint(node.reads):
                state.disputed.update(filter(None, node.outputs))
            for name, value in zip(node.outputs, results, strict=False):
                if name in distrusted:
                    continue
                if value.shape and len(value.shape) > MAX_FOLLOWED_RANK:
                    value, self.lost_a_rank = value.without_shape(), True
                if name in redefined:
                    values[name] = union(values.get(name, value), value)
                elif name in declared:
                    values[name] = self._as_declared(body, name, value, state)
                else:
                    values[name] = value

    def _without_ambiguous(self, node: Node, inputs: Sequence[ValueFacts]) -> list[ValueFacts]:
        """Forget the inputs that a later node assigns again, since its value may be meant."""
        body = node.body
        if body not in self._last_writers:
            self._last_writers[body] = {
                name: n.index for n in body.nodes for name in n.outputs if name in body.redefined
            }
        last, pairs = self._last_writers[body], zip(node.inputs, inputs, strict=True)
        return [UNKNOWN if last.get(name, -1) > node.index else value for name, value in pairs]

    def _nodes_of(self, body: Body) -> Sequence[Node]:
        return body.order

    def _as_declared(
        self, body: Body, name: str, value: ValueFacts, state: WalkState
    ) -> ValueFacts:
        stated = self._stated[body]
        for declared in stated.declared[name]:
            # A sparse initializer is declared as sparse, and its readers get the dense tensor.
            if declared.kind == "sparse_tensor" and name in stated.constants:
                declared = declared._replace(kind=value.kind)
            agreed = self._reconciler.reconcile(body, name, declared, value, state.problems)
            if agreed is not value and conflict(declared, value):
                state.disputed.add(name)
            elif name in state.disputed:
                continue
            value = agreed
        return value

    def _results(
        self, node: Node, proto: NodeProto, inputs: Sequence[ValueFacts], state: WalkState
    ) -> Sequence[ValueFacts]:
        """Return what is known of the first outputs of `node`, which stands here as `proto`."""
        bodies = None
        if node.bodies:
            received = body_inputs(proto, inputs, state.opsets)
            inner = replace(state, depth=state.depth + 1)
            bodies = {
                body.attribute: BodyFacts(
                    self._stated_in(body).inputs,
                    self._subgraph(body, inputs, received.get(body.attribute), inner),
                )
                for body in node.bodies
            }
        if callee := self._outline.callee(node):
            return self._call(node, proto, callee, inputs, state)
        if not inputs and proto.op_type == "Constant":
            result = self._constant(proto, state)
        elif proto is node.proto and not node.attributes and all(node.inputs) and all(node.outputs):
            # Most nodes are like this, and the outline has all that tells them apart.
            key = (proto.op_type, node.domain, len(node.outputs), *inputs)
            if (known := state.seen.get(key)) is not None:
                return known.outputs
            result = infer_node(proto, inputs, state.opsets)
            if not result.problems:
                state.seen[key] = result
        else:
            result = infer_node(proto, inputs, state.opsets, bodies=bodies, model=self._model)
        if result.problems:
            return self._recover(node, proto, inputs, result.problems, state)
        return result.outputs

    def _recover(
        self,
        node: Node,
        proto: NodeProto,
        inputs: Sequence[ValueFacts],
        problems: Sequence[Problem],
        state: WalkState,
    ) -> Sequence[ValueFacts]:
        """Note the problems of a node, and return what is still known of its outputs."""
        if not _holds_damaged_tensor(node, self._distrusted.get(node.body, frozenset())):
            state.problems.extend(_placed(explain_omissions(problems, node, proto), node))
        if node.bodies or not inputs:
            return ()
        salvaged = salvage(proto, inputs, state.opsets, problems)
        state.problems.extend(_placed(salvaged.problems, node))
        return salvaged.outputs

    def _constant(self, node: NodeProto, state: WalkState) -> Inference:
        """Infer a Constant. Exporters write the same few thousands of times."""
        content = tuple(attribute.SerializeToString() for attribute in node.attribute[:])
        key = (content, node.domain, state.opsets.get(""), *map(bool, node.output[:]))
        result = self._constants.get(key)
        if result is None or result.problems:
            result = infer_node(node, (), state.opsets, model=self._model)
            self._constants[key] = result
        return result

    def _subgraph(
        self,
        body: Body,
        operands: Sequence[ValueFacts],
        received: Sequence[ValueFacts] | None,
        state: WalkState,
    ) -> tuple[ValueFacts, ...]:
        """Return the outputs of a subgraph, whose node has `operands` and passes it `received`."""
        assert body.owner is not None
        outer = state.values[body.owner.body]
        known = {name: outer.get(name, UNKNOWN) for name in body.free}
        if body.attribute == guarded_branch(body.owner, operands):
            known = {name: value.without_shape() for name, value in known.items()}
        known |= by_name(body.inputs, bound_inputs(self._stated_in(body).inputs, received))
        return tuple(self._walk(body, known, state))

    def _call(
        self,
        node: Node,
        call: NodeProto,
        callee: Body,
        inputs: Sequence[ValueFacts],
        state: WalkState,
    ) -> Sequence[ValueFacts]:
        assert isinstance(callee.proto, FunctionProto)
        if wrong := list(call_problems(call, callee.proto)):
            state.problems.extend(_placed(wrong, node))
            return ()
        if callee in self._outline.call_graph.recursive:
            return ()
        binding = Binding.of(node, callee, state.binding)
        key = (callee, tuple(inputs), binding.key)
        if key not in self._calls:
            if self._visits_left_in_calls <= 0 or not self.may_go_on(state.depth):
                self.cut_short = True
                return ()
            inner = self._state_for(callee, binding, state.depth + 1)
            known = dict.fromkeys(callee.inputs, UNKNOWN) | by_name(callee.inputs, inputs)
            outputs = self._walk(callee, known, inner)
            self._calls[key] = outputs, new_problems(inner.problems, self._own_problems[callee])
        outputs, problems = self._calls[key]
        state.problems.extend(replace(inside, calls=(node, *inside.calls)) for inside in problems)
        return outputs


def _placed(problems: Iterable[Problem], node: Node) -> list[PlacedProblem]:
    return [PlacedProblem(problem.rule, problem.message, node) for problem in problems]


def _holds_damaged_tensor(node: Node, distrusted: Set[str]) -> bool:
    """Whether this is a Constant whose tensor is known to be faulty already."""
    if node.inputs or distrusted.isdisjoint(node.outputs):
        return False
    return any(given.HasField("t") or given.HasField("sparse_tensor") for given in node.attributes)

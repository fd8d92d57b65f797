"""Carries types, shapes and small values through a model, and collects what does not fit.

A faulty node gives only what no repair of it would change, and nothing unknown is ever a fault.
That is how every independent fault shows in one pass, while no node is blamed for its inputs.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from onnxforge import inference
from onnxforge.inference import UNKNOWN, Problem, ValueFacts, conflict, merge, union
from onnxforge.model import Model
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.calls import Binding, identity, new_faults, seen_from
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.validation.rules import nodes
from onnxforge.validation.rules.declarations import Reconciler, declared_values
from onnxforge.validation.rules.functions import CallGraph
from onnxforge.validation.rules.versions import usable_imports

CHECK_SKIPPED = Rule(
    "check-skipped",
    "note",
    "coverage",
    "Part of a check was left out, because it would take too long or cannot judge this model.",
    why="Calls are followed 100 deep, and following calls and trying branches together visit at "
    "most 300,000 nodes beyond ten times the model's own. Every node is still checked once. "
    "onnx's inference also refuses a few sound nodes, such as an Attention with symbolic lengths.",
    fix="Nothing need be wrong. Inline the functions to have all their calls checked.",
)

MAX_DEPTH = 100
"""How deep calls and subgraphs are followed."""
_SPARE_VISITS = 300_000
_VISITS_PER_NODE = 10

_NODE_RULES = {rule.name: rule for rule in vars(nodes).values() if isinstance(rule, Rule)}
_Values = tuple[ValueFacts, ...]


@dataclass(frozen=True)
class _Frame:
    """The state of one walk over the main graph, or over a function for one call."""

    opsets: Mapping[str, int]
    binding: Binding | None = None
    depth: int = 0
    findings: list[Finding] = field(default_factory=list)
    disputed: set[str] = field(default_factory=set)
    """Values that contradict their declaration, and all that is made of them. Declarations go
    stale together, so those of such values are still checked, but not relied on."""


@dataclass(frozen=True)
class _Given:
    """What a body says of its values, before any of its nodes runs."""

    inputs: _Values
    constants: dict[str, ValueFacts]
    declared: dict[str, list[ValueFacts]]


class Flow:
    """Walks one model, as often as asked. Walks share what they learn of its functions."""

    def __init__(self, model: Model, outline: Outline, call_graph: CallGraph) -> None:
        self._model = model
        self._outline = outline
        self._call_graph = call_graph
        self._reconciler = Reconciler()
        self._given: dict[Body, _Given] = {}
        self._calls: dict[Hashable, tuple[_Values, list[Finding]]] = {}
        self._constants: dict[Hashable, inference.Inference] = {}
        self._own_faults: dict[Body, set[Hashable]] = {}
        size = sum(len(body.nodes) for body in outline.bodies)
        self._visits_left = _SPARE_VISITS + _VISITS_PER_NODE * size
        self.outputs: dict[str, ValueFacts] = {}
        """What the last walk of the main graph found of the model's outputs."""
        self.cut_short = False
        """Whether a limit kept some call or branch from being followed."""

    def may_go_on(self, depth: int = 0) -> bool:
        """Whether the limits allow one more walk. If they do not, that is remembered."""
        allowed = self._visits_left > 0 and depth < MAX_DEPTH
        self.cut_short |= not allowed
        return allowed

    def check_functions(self) -> list[Finding]:
        """Find the faults that each function has whatever its arguments, called or not.

        This comes first, so that no call reports them again.
        """
        findings = []
        for group in self._call_graph.groups:
            for body in group:
                if body.function is not None:
                    frame = _Frame(usable_imports(self._outline.proto, body))
                    self._walk(body, dict.fromkeys(body.inputs, UNKNOWN), frame)
                    self._own_faults[body] = set(map(identity, frame.findings))
                    findings += frame.findings
        return findings

    def check_main(self, fixed: Mapping[str, ValueFacts]) -> list[Finding]:
        """Walk the main graph. `fixed` holds what is assumed of inputs, beyond their types."""
        main = self._outline.main
        frame = _Frame(usable_imports(self._outline.proto, main))
        given = self._given_of(main)
        values = _by_name(main.inputs, given.inputs)
        for name in main.inputs:
            if name in given.constants and name not in main.unsound:
                values[name] = self._with_default(name, values[name], frame)
        outputs = self._walk(main, values | dict(fixed), frame)
        self.outputs = dict(zip(main.outputs, outputs, strict=True))
        return frame.findings

    def _with_default(self, name: str, declared: ValueFacts, frame: _Frame) -> ValueFacts:
        main = self._outline.main
        default = self._given_of(main).constants[name]
        agreed = self._reconciler.reconcile(main, name, declared, default, frame.findings)
        if conflict(declared, default):
            return agreed
        # A model must work with its defaults, but a caller may pass another size or condition.
        if declared.shape == default.shape and default.dtype != TensorProto.BOOL:
            return default
        return declared

    def _given_of(self, body: Body) -> _Given:
        if body not in self._given:
            inputs: _Values = ()
            constants = {}
            if isinstance(graph := body.proto, GraphProto):
                inputs = tuple(ValueFacts.from_type(value.type) for value in graph.input)
                stored = [
                    ValueFacts.from_tensor(tensor, self._model) for tensor in graph.initializer
                ]
                stored += map(ValueFacts.from_sparse, graph.sparse_initializer)
                constants = _by_name(body.initializers, stored)
            self._given[body] = _Given(inputs, constants, declared_values(body))
        return self._given[body]

    def _walk(self, body: Body, known: dict[str, ValueFacts], frame: _Frame) -> _Values:
        """Infer the outputs of `body` from its inputs and the outer values that it reads."""
        self._visits_left -= len(body.nodes)
        given = self._given_of(body)
        declared, unsound = given.declared, body.unsound
        values = given.constants | known | dict.fromkeys(unsound, UNKNOWN)
        for name in dict.fromkeys([*body.inputs, *body.initializers]):
            if name in declared and name not in unsound and name not in body.redefined:
                values[name] = self._as_declared(body, name, values[name], frame)
        for node in body.order:
            results = self._results(node, values, frame)
            if len(results) < len(node.outputs):
                results += (UNKNOWN,) * (len(node.outputs) - len(results))
            if frame.disputed and not frame.disputed.isdisjoint(node.reads):
                frame.disputed.update(filter(None, node.outputs))
            for name, value in zip(node.outputs, results, strict=False):
                if name in unsound:
                    continue
                if name in body.redefined:
                    values[name] = union(values.get(name, value), value)
                elif name in declared:
                    values[name] = self._as_declared(body, name, value, frame)
                else:
                    values[name] = value
        return tuple(values.get(name, UNKNOWN) for name in body.outputs)

    def _as_declared(self, body: Body, name: str, value: ValueFacts, frame: _Frame) -> ValueFacts:
        for declared in self._given[body].declared[name]:
            # A sparse initializer is declared as sparse, and its readers get the dense tensor.
            if declared.kind == "sparse_tensor" and name in self._given[body].constants:
                declared = declared._replace(kind=value.kind)
            agreed = self._reconciler.reconcile(body, name, declared, value, frame.findings)
            if agreed is not value and conflict(declared, value):
                frame.disputed.add(name)
            elif name in frame.disputed:
                continue
            value = agreed
        return value

    def _results(self, node: Node, values: Mapping[str, ValueFacts], frame: _Frame) -> _Values:
        """Return what is known of the first outputs of `node`, and note its faults."""
        proto = frame.binding.resolve(node) if frame.binding else node.proto
        inputs = [values.get(name, UNKNOWN) for name in node.inputs]
        bodies = self._walk_bodies(node, proto, inputs, values, frame) if node.bodies else None
        if callee := self._outline.callee(node):
            return self._call(node, proto, callee, inputs, frame)
        if not inputs and proto.op_type == "Constant":
            result = self._constant(proto, frame)
        else:
            result = inference.infer_node(
                proto, inputs, frame.opsets, bodies=bodies, model=self._model
            )
        if not result.problems:
            return result.outputs
        if not _holds_damaged_tensor(node):
            frame.findings.extend(_findings(node, result.problems))
        if node.bodies or not inputs:
            return ()
        salvaged = inference.salvage(proto, inputs, frame.opsets, result.problems)
        frame.findings.extend(_findings(node, salvaged.problems))
        return salvaged.outputs

    def _constant(self, node: NodeProto, frame: _Frame) -> inference.Inference:
        """Infer a Constant. Exporters write the same few thousands of times."""
        content = tuple(attribute.SerializeToString() for attribute in node.attribute)
        key = (content, node.domain, frame.opsets.get(""), *map(bool, node.output))
        result = self._constants.get(key)
        if result is None or result.problems:
            result = inference.infer_node(node, (), frame.opsets, model=self._model)
            self._constants[key] = result
        return result

    def _walk_bodies(
        self,
        node: Node,
        proto: NodeProto,
        inputs: Sequence[ValueFacts],
        values: Mapping[str, ValueFacts],
        frame: _Frame,
    ) -> dict[str, inference.BodyFacts]:
        received = inference.body_inputs(proto, inputs, frame.opsets)
        guarded = _guarded_branch(node, inputs)
        inner = replace(frame, depth=frame.depth + 1)
        bodies = {}
        for body in node.bodies:
            known = {name: values.get(name, UNKNOWN) for name in body.free}
            if body.attribute == guarded:
                known = {name: value.without_shape() for name, value in known.items()}
            declared = self._given_of(body).inputs
            known |= _by_name(body.inputs, _bound(declared, received.get(body.attribute)))
            bodies[body.attribute] = inference.BodyFacts(declared, self._walk(body, known, inner))
        return bodies

    def _call(
        self, node: Node, call: NodeProto, callee: Body, inputs: Sequence[ValueFacts], frame: _Frame
    ) -> _Values:
        assert isinstance(callee.proto, FunctionProto)
        if problems := list(nodes.call_problems(call, callee.proto)):
            frame.findings.extend(_findings(node, problems))
            return ()
        if callee in self._call_graph.recursive:
            return ()
        binding = Binding.of(call, callee.proto)
        key = (callee, tuple(inputs), binding.key)
        if key not in self._calls:
            if not self.may_go_on(frame.depth):
                return ()
            inner = _Frame(usable_imports(self._outline.proto, callee), binding, frame.depth + 1)
            known = dict.fromkeys(callee.inputs, UNKNOWN) | _by_name(callee.inputs, inputs)
            outputs = self._walk(callee, known, inner)
            self._calls[key] = outputs, new_faults(inner.findings, self._own_faults[callee])
        outputs, findings = self._calls[key]
        frame.findings.extend(seen_from(node, finding) for finding in findings)
        return outputs


def _findings(node: Node, problems: Iterable[Problem]) -> list[Finding]:
    return [make_finding(_NODE_RULES[problem.rule], problem.message, node) for problem in problems]


def _holds_damaged_tensor(node: Node) -> bool:
    """Whether this is a Constant whose tensor has its finding already."""
    if node.inputs or node.body.unsound.isdisjoint(node.outputs):
        return False
    return any(given.HasField("t") or given.HasField("sparse_tensor") for given in node.attributes)


def _by_name(names: Iterable[str], values: Iterable[ValueFacts]) -> dict[str, ValueFacts]:
    """Pair names with values. A name that is repeated keeps what all its values have in common."""
    named: dict[str, ValueFacts] = {}
    for name, value in zip(names, values, strict=False):
        named[name] = union(named[name], value) if name in named else value
    return named


def _bound(declared: _Values, received: _Values | None) -> _Values:
    """Return the inputs of a subgraph. Where its node disagrees, the node is blamed, not they."""
    if received is None or len(received) != len(declared):
        return declared
    return tuple(
        UNKNOWN if conflict(said, given) else merge(said, given)
        for said, given in zip(declared, received, strict=True)
    )


def _guarded_branch(node: Node, inputs: Sequence[ValueFacts]) -> str | None:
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

"""Follows a model on inputs of given shapes without running it, as one flat list of steps.

Subgraphs and function calls are laid out in line, so a value can be followed across them.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from onnxforge.inference import (
    UNKNOWN,
    BodyFacts,
    ValueFacts,
    body_inputs,
    conflict,
    infer_node,
    merge,
)
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    OPERAND_VALUE,
    SHAPE_MISMATCH,
)
from onnxforge.model import Model
from onnxforge.model.opsets import opsets
from onnxforge.model.walk import scopes, subgraphs
from onnxforge.operators.table import canonical_domain

Position = tuple[int, ...]
"""A node's index in its graph, after those of the nodes and branches that it lies in."""

# Functions that call each other can unfold to any size; past these limits a call stays closed.
_MAX_CALL_DEPTH = 24
_MAX_STEPS = 1_000_000

_SIZE_RULES = frozenset(
    {
        SHAPE_MISMATCH,
        INDEX_OUT_OF_RANGE,
        OPERAND_VALUE,
        ATTRIBUTE_VALUE,
    }
)
_WINDOW_OPERATORS = frozenset(
    {"Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool", "STFT"}
)


@dataclass(eq=False)
class Wire:
    """One value on its way from a producer to its users."""

    value: ValueFacts = UNKNOWN
    declared: ValueFacts = UNKNOWN
    producer: Step | None = None
    sources: list[Wire] = field(default_factory=list)
    """Wires in another graph that hand their values to this one."""
    trip_count: Wire | None = None
    """For a loop's iteration number, the number that it counts up to."""
    free: bool = False
    """Whether this is a graph input whose values are yet to be chosen."""
    chosen: Sequence[float] | None = None
    """The flat values that an operator requires of this graph input."""


@dataclass(eq=False)
class Step:
    """One node, with what is known of its operands. A missing operand is a wire of unknowns."""

    node: NodeProto
    position: Position
    opset: int
    inputs: list[Wire]
    outputs: list[Wire]
    misfit: bool = False
    """Whether the sizes of its operands do not suit it."""

    @property
    def operator(self) -> str:
        """The operator's name, after its domain if that is not the default one."""
        domain = canonical_domain(self.node.domain)
        return f"{domain}.{self.node.op_type}" if domain else self.node.op_type

    def has(self, index: int) -> bool:
        """Tell whether the node is given this operand."""
        return index < len(self.node.input) and bool(self.node.input[index])

    def operand(self, index: int) -> ValueFacts:
        """Return what is known of an operand."""
        return self.inputs[index].value if index < len(self.inputs) else UNKNOWN

    def size(self, index: int, axis: int) -> int | None:
        """Return the size of an operand along an axis, if that is known."""
        shape = self.operand(index).shape
        if shape is None or not -len(shape) <= axis < len(shape):
            return None
        size = shape[axis]
        return size if isinstance(size, int) else None

    def numbers(self, index: int) -> list[Any] | None:
        """Return the flat values of an operand, if all of them are known."""
        contents = self.operand(index).contents
        if contents is None or not all(isinstance(item, int | float) for item in contents):
            return None
        return list(contents)

    def integer(self, name: str, default: int) -> int:
        """Return an integer attribute."""
        for attribute in self.node.attribute:
            if attribute.name == name and attribute.type == AttributeProto.INT:
                return attribute.i
        return default

    def integers(self, name: str) -> list[int]:
        """Return an attribute that lists integers, or [] if there is none."""
        return next((list(a.ints) for a in self.node.attribute if a.name == name), [])


@dataclass(frozen=True)
class Trace:
    """The steps that a model takes on certain inputs."""

    inputs: Mapping[str, Wire]
    steps: Sequence[Step]
    misfits: Sequence[Step]
    """The steps that are sure to be taken, and to fail on their operands' sizes."""


@dataclass(frozen=True)
class _Frame:
    """The graph that is being followed."""

    wires: ChainMap[str, Wire]
    opsets: Mapping[str, int]
    position: Position = ()
    certain: bool = True
    """False in a branch that may not be taken."""
    arguments: Mapping[str, AttributeProto] | None = None
    calls: int = 0


class Tracer:
    """Follows one model any number of times."""

    def __init__(self, model: Model, prepare: Callable[[Step], None]) -> None:
        """`prepare` sees each step before it is inferred, and may choose its free operands."""
        self._model = model
        self._prepare = prepare
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self._known: dict[int, tuple[object, dict[str, ValueFacts], dict[str, ValueFacts]]] = {}
        self._steps: list[Step] = []
        self._misfits: list[Step] = []

    def has_branches(self) -> bool:
        """Tell whether the model has an If anywhere."""
        bodies = (scope.body for scope in scopes(self._model.proto))
        return any(node.op_type == "If" for body in bodies for node in body.node)

    def trace(self, inputs: Mapping[str, Wire], until: Position | None = None) -> Trace:
        """Follow the main graph: to its end, or as far as the node that holds `until`."""
        self._steps, self._misfits = [], []
        frame = _Frame(ChainMap(), opsets(self._model.proto))
        self._follow(self._model.proto.graph, frame, inputs, until[0] + 1 if until else None)
        return Trace(inputs, self._steps, self._misfits)

    def _follow(
        self,
        body: GraphProto | FunctionProto,
        frame: _Frame,
        inputs: Mapping[str, Wire],
        count: int | None = None,
    ) -> None:
        stored, declared = self._known_values(body)
        wires = frame.wires.maps[0]
        wires.update((name, Wire(value)) for name, value in stored.items())
        wires.update(inputs)
        nodes = body.node[:count]
        # All wires come first, because onnxruntime also runs nodes that are out of order.
        for node in nodes:
            for name in node.output:
                known = declared.get(name, UNKNOWN)
                wires[name] = Wire(known, known)
        for index, node in enumerate(nodes):
            self._take_step(_with_arguments(node, frame.arguments), index, frame)

    def _known_values(
        self, body: GraphProto | FunctionProto
    ) -> tuple[dict[str, ValueFacts], dict[str, ValueFacts]]:
        """Return the body's initializers, and what it declares of its nodes' outputs."""
        if id(body) not in self._known:
            stored, infos = {}, list(body.value_info)
            if isinstance(body, GraphProto):
                stored = {t.name: ValueFacts.from_tensor(t, self._model) for t in body.initializer}
                stored |= {
                    s.values.name: ValueFacts.from_sparse(s) for s in body.sparse_initializer
                }
                infos += body.output
            declared = {info.name: ValueFacts.from_type(info.type) for info in infos}
            # The entry holds the body, so that no other object can take its id.
            self._known[id(body)] = (body, stored, declared)
        return self._known[id(body)][1:]

    def _take_step(self, node: NodeProto, index: int, frame: _Frame) -> None:
        inputs = [(name and frame.wires.get(name)) or Wire() for name in node.input]
        outputs = [frame.wires[name] if name else Wire() for name in node.output]
        opset = frame.opsets.get(canonical_domain(node.domain), 0)
        step = Step(node, (*frame.position, index), opset, inputs, outputs)
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            results = self._call(step, function, frame)
        else:
            self._prepare(step)
            results = self._infer(step, frame)
        for wire, result in zip(outputs, results, strict=False):
            step.misfit |= conflict(wire.declared, result) == "shape"
            wire.value, wire.producer = merge(wire.declared, result), step
        self._steps.append(step)
        if step.misfit and frame.certain:
            self._misfits.append(step)

    def _infer(self, step: Step, frame: _Frame) -> Sequence[ValueFacts]:
        operands = [wire.value for wire in step.inputs]
        bodies = dict(self._follow_subgraphs(step, frame)) if step.node.attribute else {}
        inferred = infer_node(
            step.node, operands, frame.opsets, bodies=bodies or None, model=self._model
        )
        step.misfit |= any(problem.rule in _SIZE_RULES for problem in inferred.problems)
        if step.node.op_type in _WINDOW_OPERATORS and inferred.outputs:
            sizes = (inferred.outputs[0].shape or ())[1:]
            step.misfit |= any(isinstance(size, int) and size < 1 for size in sizes)
        return inferred.outputs

    def _call(self, step: Step, function: FunctionProto, frame: _Frame) -> Sequence[ValueFacts]:
        if frame.calls >= _MAX_CALL_DEPTH or len(self._steps) > _MAX_STEPS:
            return []
        arguments = {a.name: a for a in (*function.attribute_proto, *step.node.attribute)}
        imports = {**frame.opsets, **opsets(function)}
        inner = _Frame(
            ChainMap(), imports, step.position, frame.certain, arguments, frame.calls + 1
        )
        self._follow(function, inner, dict(zip(function.input, step.inputs, strict=False)))
        results = [inner.wires.get(name) or Wire() for name in function.output]
        for wire, result in zip(step.outputs, results, strict=False):
            wire.sources.append(result)
        return [result.value for result in results]

    def _follow_subgraphs(self, step: Step, frame: _Frame) -> Iterator[tuple[str, BodyFacts]]:
        graphs = subgraphs(step.node)
        if not graphs:
            return
        received = body_inputs(step.node, [wire.value for wire in step.inputs], frame.opsets)
        for number, (name, graph) in enumerate(graphs):
            taken = _is_taken(step, name)
            inner = _Frame(
                frame.wires.new_child(),
                frame.opsets,
                (*step.position, number),
                frame.certain and bool(taken),
                frame.arguments,
                frame.calls,
            )
            declared = tuple(ValueFacts.from_type(info.type) for info in graph.input)
            results = [Wire(ValueFacts.from_type(info.type)) for info in graph.output]
            if taken is not False:
                wires = _body_wires(step, declared, received.get(name, ()))
                names = (info.name for info in graph.input)
                self._follow(graph, inner, dict(zip(names, wires, strict=True)))
                results = [inner.wires.get(info.name) or Wire() for info in graph.output]
                # A loop's first result is its condition, which is no output of the node.
                handed_out = results[1:] if step.operator == "Loop" else results
                for wire, result in zip(step.outputs, handed_out, strict=False):
                    wire.sources.append(result)
            yield name, BodyFacts(declared, tuple(result.value for result in results))


def _is_taken(step: Step, attribute: str) -> bool | None:
    """Tell whether a subgraph is run, or None if that cannot be known."""
    if step.operator != "If":
        return True
    condition = step.operand(0).scalar
    return None if condition is None else bool(condition) == (attribute == "then_branch")


def _body_wires(
    step: Step, declared: Sequence[ValueFacts], received: Sequence[ValueFacts]
) -> list[Wire]:
    """Return the inputs of a subgraph, each linked to the node's operand that feeds it."""
    wires = [Wire(value) for value in declared]
    for wire, value in zip(wires, received, strict=False):
        wire.value = merge(wire.value, value)
    # From the end, because the first Scan has a leading operand that its body does not get.
    for wire, operand in zip(reversed(wires), reversed(step.inputs), strict=False):
        wire.sources.append(operand)
    if step.operator == "Loop" and wires and step.inputs:
        wires[0].sources, wires[0].trip_count = [], step.inputs[0]
    return wires


def _with_arguments(node: NodeProto, arguments: Mapping[str, AttributeProto] | None) -> NodeProto:
    """Return the node of a function's body with the attributes that the call gives it."""
    if arguments is None or not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    bound.overload = node.overload
    for attribute in node.attribute:
        given = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if given is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = attribute.name
    return bound


def ancestors(step: Step) -> set[Wire]:
    """Return every wire that the step's operands and subgraphs depend on."""
    found: set[Wire] = set()
    pending = [*step.inputs, *(source for wire in step.outputs for source in wire.sources)]
    while pending:
        wire = pending.pop()
        if wire not in found:
            found.add(wire)
            pending += wire.sources
            pending += wire.producer.inputs if wire.producer else []
    return found

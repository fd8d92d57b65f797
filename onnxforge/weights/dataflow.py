"""A model as one flat graph of values and steps, with its subgraphs and calls laid open.

Each call gets its own copy of the function's body, so that a weight passed in, an attribute
reference and a zero point all mean what they mean at that call.
"""

from __future__ import annotations

import functools
import graphlib
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto, defs

from onnxforge.errors import ForgeError
from onnxforge.model import Model, walk
from onnxforge.weights import roles
from onnxforge.weights.roles import NO_ROLE, Operand, Operator, Role
from onnxforge.weights.stored_values import StoredValues, is_constant
from onnxforge.wording import as_text

MAX_CALLED_NODES = 2_000_000
"""The nodes in all copies of function bodies. Nested calls can multiply a small file at will."""

# Where a body's inputs begin to match the node's, and how many of its outputs the node lacks.
_FIRST_PASSED_INPUT = {"Loop": 2}
_EXTRA_BODY_OUTPUTS = {"Loop": 1}

Attributes = Mapping[str, AttributeProto]
_FunctionKey = tuple[str, str, str]
_NO_ATTRIBUTES: Attributes = {}


@dataclass(eq=False, slots=True)
class Value:
    """A value of the graph, with the steps that make it and the steps that read it."""

    makers: list[Step] = field(default_factory=list)
    readers: list[tuple[Step, int]] = field(default_factory=list)
    roles: Role = NO_ROLE
    is_static: bool = False  # it follows from constants and shapes alone
    becomes_float: bool = False  # it is cast or dequantized, here or further on


@dataclass(eq=False, slots=True)
class Step:
    """A node, or a link that passes a value into or out of a body."""

    op_type: str
    operator: Operator
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attributes: Attributes
    roles: Role = NO_ROLE  # those of its outputs together
    is_static: bool = False

    def input(self, position: int | None) -> Value | None:
        """The input at a position, if it is given."""
        if position is None or position >= len(self.inputs):
            return None
        return self.inputs[position]

    def integer(self, name: str | None, default: int = 0) -> int:
        """An integer attribute."""
        return self.attributes[name].i if name and name in self.attributes else default


@dataclass(frozen=True)
class _Frame:
    """A body that is yet to be read, with what its names and attribute references mean."""

    body: GraphProto | FunctionProto
    names: ChainMap[str, Value]
    bound: Attributes
    outputs: Sequence[tuple[str, Operand, Value | None]]  # how each leaves, and as which value


class Dataflow:
    """The steps of a model, and the values that each stored tensor becomes."""

    def __init__(self, model: Model, stored: Iterable[StoredValues]) -> None:
        self.steps: list[Step] = []
        self.values: dict[StoredValues, list[Value]] = {item: [] for item in stored}
        self.attribute_roles: dict[StoredValues, Role] = {}
        # protobuf hands out the same object for a message as long as someone holds it.
        self._by_holder = {id(item.holder): item for item in self.values}
        self._functions, called = _callable_functions(model)
        self._pending: list[_Frame] = []

        main: ChainMap[str, Value] = ChainMap()
        self._open(model.proto.graph, main, _NO_ATTRIBUTES)
        self._read_pending()
        for training in model.proto.training_info:
            self._open(training.initialization, main.new_child(), _NO_ATTRIBUTES)
            self._open(training.algorithm, main.new_child(), _NO_ATTRIBUTES)
        for function in model.proto.functions:
            if _key(function) not in called:
                names = ChainMap({name: Value() for name in function.input})
                self._open(function, names, _by_name(function.attribute_proto))
        self._read_pending()

    def _open(
        self, body: GraphProto | FunctionProto, names: ChainMap[str, Value], bound: Attributes
    ) -> None:
        """Queue a body whose outputs go nowhere that we can follow."""
        outputs = [("a graph output", roles.DATA, None)] * len(body.output)
        self._pending.append(_Frame(body, names, bound, outputs))

    def _read_pending(self) -> None:
        while self._pending:
            self._read(self._pending.pop())

    def _read(self, frame: _Frame) -> None:
        body, names = frame.body, frame.names
        nodes = list(body.node)
        # All names are declared first, because an invalid model may have its nodes in any order.
        local = names.maps[0]
        local.update((name, Value()) for node in nodes for name in node.output if name)
        if isinstance(body, GraphProto):
            for name in _names(body.input):
                local.setdefault(name, Value())
            for tensor in [*body.initializer, *(item.values for item in body.sparse_initializer)]:
                if stored := self._by_holder.get(id(tensor)):
                    self.values[stored].append(local.setdefault(tensor.name, Value()))
        for node in nodes:
            self._read_node(node, frame)
        for name, (label, operand, target) in zip(_names(body.output), frame.outputs, strict=True):
            self._link(label, operand, names.get(name), target)

    def _read_node(self, node: NodeProto, frame: _Frame) -> None:
        inputs = [frame.names.get(name) for name in node.input]
        outputs = [frame.names[name] if name else Value() for name in node.output]
        attributes = _resolve(node, frame.bound) if node.attribute else _NO_ATTRIBUTES
        op_type = as_text(node.op_type)
        if self._functions and (key := _key(node)) in self._functions:
            self._call(key, inputs, outputs, attributes)
            operator = None
        else:
            operator = _operator(as_text(node.domain), op_type)
            self._add(Step(op_type, operator, inputs, outputs, attributes))
        if attributes:
            if operator is not None:
                self._read_attributes(node, operator, outputs, attributes)
            for _, graph in walk.subgraphs(node):
                self._enter(graph, op_type, inputs, outputs, frame)

    def _read_attributes(
        self, node: NodeProto, operator: Operator, outputs: list[Value], attributes: Attributes
    ) -> None:
        unlisted = Role.CUSTOM if operator is roles.CUSTOM_OPERATOR else Role.STRUCTURE
        for name, attribute in attributes.items():
            for stored in self._stored_in(attribute):
                if is_constant(node):
                    self.values[stored] += outputs[:1]
                else:
                    role = operator.attributes.get(name, unlisted)
                    self.attribute_roles[stored] = self.attribute_roles.get(stored, NO_ROLE) | role

    def _stored_in(self, attribute: AttributeProto) -> list[StoredValues]:
        holders: list[object] = [attribute]
        if attribute.type not in (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT):
            holders += [attribute.t, attribute.sparse_tensor.values, *attribute.tensors]
            holders += [sparse.values for sparse in attribute.sparse_tensors]
        return [self._by_holder[id(holder)] for holder in holders if id(holder) in self._by_holder]

    def _call(
        self, key: _FunctionKey, inputs: list[Value | None], outputs: list[Value], given: Attributes
    ) -> None:
        function = self._functions[key]
        # An input that the call leaves out stays undefined, as an omitted zero point must.
        names = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        targets = _padded(outputs, len(function.output))
        links = [("a function's output", roles.SAME, target) for target in targets]
        bound = {**_by_name(function.attribute_proto), **given}
        self._pending.append(_Frame(function, ChainMap(names), bound, links))

    def _enter(
        self,
        graph: GraphProto,
        op_type: str,
        inputs: list[Value | None],
        outputs: list[Value],
        frame: _Frame,
    ) -> None:
        """Queue a subgraph. Values that pass its border may be sliced, stacked or swapped."""
        formals = {name: Value() for name in _names(graph.input)}
        pairs = list(zip(inputs, formals.values(), strict=False))
        for actual, formal in pairs[_FIRST_PASSED_INPUT.get(op_type, 0) :]:
            self._link(op_type, roles.MOVED, actual, formal)
        extra = [None] * _EXTRA_BODY_OUTPUTS.get(op_type, 0)
        targets = _padded([*extra, *outputs], len(graph.output))
        links = [(op_type, roles.MOVED, target) for target in targets]
        self._pending.append(_Frame(graph, frame.names.new_child(formals), frame.bound, links))

    def _link(
        self, label: str, operand: Operand, source: Value | None, target: Value | None
    ) -> None:
        outputs = [] if target is None else [target]
        self._add(Step(label, _link_operator(operand), [source], outputs, _NO_ATTRIBUTES))

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        for position, value in enumerate(step.inputs):
            if value is not None:
                value.readers.append((step, position))
        for value in step.outputs:
            value.makers.append(step)


@functools.cache
def _link_operator(operand: Operand) -> Operator:
    return Operator((operand,))


@functools.lru_cache(maxsize=1024)
def _operator(domain: str, op_type: str) -> Operator:
    domain = "" if domain == "ai.onnx" else domain
    if (domain, op_type) in roles.OPERATORS:
        return roles.OPERATORS[domain, op_type]
    return roles.PLAIN_OPERATOR if defs.has(op_type, domain) else roles.CUSTOM_OPERATOR


def _resolve(node: NodeProto, bound: Attributes) -> Attributes:
    """A node's attributes, with references replaced by what the call gave."""
    resolved = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            resolved[attribute.name] = attribute
        elif attribute.ref_attr_name in bound:
            resolved[attribute.name] = bound[attribute.ref_attr_name]
    return resolved


def _callable_functions(
    model: Model,
) -> tuple[dict[_FunctionKey, FunctionProto], set[_FunctionKey]]:
    """The functions whose calls can be laid open (recursive ones cannot), and those called."""
    functions = {_key(function): function for function in model.proto.functions}
    if not functions:
        return {}, set()
    nodes: dict[_FunctionKey | None, list[_FunctionKey]] = {key: [] for key in [None, *functions]}
    for scope in walk.scopes(model.proto):
        owner = None if scope.function is None else _key(scope.function)
        nodes[owner] += map(_key, scope.body.node)

    sorter = graphlib.TopologicalSorter(
        {key: [callee for callee in nodes[key] if callee in functions] for key in functions}
    )
    with suppress(graphlib.CycleError):  # The sorter still yields all that lies outside cycles.
        sorter.prepare()
    sizes: dict[_FunctionKey, int] = {}
    while ready := sorter.get_ready():
        for key in ready:
            size = sum(1 + sizes.get(callee, 0) for callee in nodes[key])
            sizes[key] = min(size, MAX_CALLED_NODES + 1)
        sorter.done(*ready)

    called = {callee for callees in nodes.values() for callee in callees if callee in sizes}
    roots = [callee for key in nodes if key not in called for callee in nodes[key]]
    if sum(sizes.get(callee, 0) for callee in roots) > MAX_CALLED_NODES:
        raise ForgeError(
            f"{model.label}: its function calls unfold to more than {MAX_CALLED_NODES:,} nodes, "
            "which is the limit for following weights"
        )
    return {key: functions[key] for key in sizes}, called


def _key(item: NodeProto | FunctionProto) -> _FunctionKey:
    return item.domain, item.op_type if isinstance(item, NodeProto) else item.name, item.overload


def _by_name(attributes: Iterable[AttributeProto]) -> Attributes:
    return {attribute.name: attribute for attribute in attributes}


def _names(declared: Iterable[str | ValueInfoProto]) -> list[str]:
    return [item.name if isinstance(item, ValueInfoProto) else item for item in declared]


def _padded(values: Sequence[Value | None], length: int) -> list[Value | None]:
    return [*values, *[None] * length][:length]

"""Draws one node of one version of an operator, with its inputs."""

import random

import numpy as np
from onnx import ValueInfoProto, helper

from onnxforge.operators import OperatorTable
from onnxforge.tensors.dtypes import DTYPES, dtype_of

PROPOSERS = OperatorTable()
"""For each operator: a function that takes a `Draw`, sets attributes and returns the inputs."""

USUAL = {"float32", "float16", "float64", "int8", "uint8", "int32", "int64", "bool", "string"}
WORDS = ["", "a", "A", "b", "the cat", "The  Dog ", "a,b,,c", "é"]


def proposes(names, domain=""):
    def file(function):
        PROPOSERS.add(names, function, domain=domain)
        return function

    return file


class Draw:
    def __init__(self, operator, number):
        self.operator, self.name, self.opset = operator, operator.name, operator.since
        self.random = random.Random(f"{self.name}-{self.opset}-{number}")
        self.numbers = np.random.default_rng(self.random.getrandbits(32))
        self.attributes, self.dtypes = {}, {}
        self.outputs = len(operator.outputs)

    def pick(self, *choices):
        return self.random.choice(choices)

    def int(self, low, high):
        return self.random.randint(low, high)

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def maybe(self, value):
        return self.pick(value, None)

    def shape(self, low=0, high=4, empty=True):
        shape = self.ints(self.int(low, high), 1, 4)
        if empty and shape and self.random.random() < 0.1:
            shape[self.int(0, len(shape) - 1)] = 0
        return shape

    def broadcast(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def signed(self, axis, rank):
        return self.pick(axis, axis - rank) if self.opset >= 11 else axis

    def axis(self, rank):
        return self.signed(self.int(0, rank - 1), rank)

    def axes(self, rank, least=1):
        chosen = self.random.sample(range(rank), self.int(min(least, rank), rank))
        return [self.signed(axis, rank) for axis in chosen]

    def has(self, name):
        return name in self.operator.attribute_types

    def set(self, name, value):
        """Set an attribute, if this version has it. Return what is then in force."""
        if self.has(name) and value is not None:
            self.attributes[name] = value
            return value
        default = self.operator.defaults.get(name)
        value = None if default is None else helper.get_attribute_value(default)
        return value.decode() if isinstance(value, bytes) else value

    def vary(self, name, *choices):
        """Set an attribute to one of the choices, or leave it to its default."""
        is_required = name in self.operator.required_attributes
        return self.set(name, self.pick(*choices) if is_required else self.pick(None, *choices))

    def operand(self, name, values):
        """Give integers as an attribute or, where this version has none, as a list of one input."""
        if self.has(name):
            self.set(name, values)
            return []
        return [None if values is None else np.array(values, np.int64)]

    def dtype(self, index=0):
        formal = self.operator.input(index)
        key = formal.variable or index
        if key not in self.dtypes:
            allowed = [DTYPES[number] for number in formal.dtypes]
            allowed = [dtype for dtype in allowed if dtype.kind != "complex"]
            narrowed = self.pick({"float32"}, {"float32"}, USUAL, USUAL, set())
            self.dtypes[key] = self.pick(*[d for d in allowed if d.name in narrowed] or allowed)
        return self.dtypes[key]

    def tensor(self, index, shape, low=-4, high=4, dtype=None):
        """Values for an input. Half of all float tensors are in steps of 0.5, and so have ties."""
        dtype = dtype or self.dtype(index)
        if dtype.kind == "string":
            return np.asarray(self.numbers.choice(WORDS, shape)).astype(object)
        if dtype.kind == "bool":
            return self.numbers.integers(0, 2, shape).astype(bool)
        if dtype.kind != "float":
            low = max(low, 0) if dtype.kind == "uint" else low
            return self.numbers.integers(np.ceil(low), high + 1, shape).astype(dtype.numpy)
        values = self.numbers.uniform(low, high, shape)
        values = self.pick(values, np.clip(np.round(values * 2) / 2, low, high))
        return np.asarray(values).astype(dtype.numpy)

    def model(self, inputs, opset):
        """The model of this node, and its feeds."""
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
        feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
        outputs = [f"y{index}" for index in range(self.outputs)]
        node = helper.make_node(self.name, names, outputs, domain=self.operator.domain)
        for name, value in self.attributes.items():
            kind = self.operator.attribute_types[name]
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        declared = [helper.make_value_info(name, _type(value)) for name, value in feeds.items()]
        graph = helper.make_graph([node], "g", declared, [ValueInfoProto(name=y) for y in outputs])
        opsets = [helper.make_opsetid(*row) for row in {"": 21, node.domain: opset}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11), feeds


def _type(value):
    if isinstance(value, list):
        return helper.make_sequence_type_proto(
            helper.make_tensor_type_proto(dtype_of(value[0].dtype).number, None)
        )
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        key_type = dtype_of(np.asarray(key).dtype).number
        return helper.make_map_type_proto(key_type, _type(item))
    return helper.make_tensor_type_proto(dtype_of(value.dtype).number, value.shape)

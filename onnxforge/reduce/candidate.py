"""A model with its inputs, as the passes edit it and the checks try it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto

from onnxforge.backends.tolerance import Tolerance
from onnxforge.inference import UNKNOWN, ValueFacts
from onnxforge.inference.propagate import ModelFacts, propagate
from onnxforge.model import Model
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Body, Outline
from onnxforge.model.tokens import LAZY_SIZE, TOKEN_PREFIX, TOKEN_SIZE, put_token
from onnxforge.operators.schemas import find_schema
from onnxforge.system.payloads import MemoryPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import encode, make_tensor
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue, encode_value


@dataclass(eq=False)
class Candidate:
    """A pass may leave out the value of an input and the type of an output: both are filled in."""

    model: Model
    inputs: dict[str, RuntimeValue]
    values: Mapping[str, RuntimeValue] = field(default_factory=dict)
    """What the nodes of the main graph give on these inputs, as far as that is known."""
    oracle: str = ""
    """What computed `values`, if they are complete."""
    tolerance: Tolerance | None = None
    is_sound: bool | None = None
    """Whether it is as valid as the original; None until that is asked."""

    @cached_property
    def outline(self) -> Outline:
        """The outline of the model, which must not be edited after this."""
        return Outline.of(self.model.proto)

    @cached_property
    def facts(self) -> ModelFacts:
        """What inference knows of each value."""
        return propagate(self.outline, model=self.model)

    @property
    def node_count(self) -> int:
        """How many nodes there are, those of subgraphs and functions included."""
        return sum(len(body.nodes) for body in self.outline.bodies)

    @property
    def has_unknown_operators(self) -> bool:
        """Whether a node is neither one of onnx's operators nor a call of a local function."""
        return any(
            not self.outline.callee(node)
            and not find_schema(node.op_type, node.domain, imports_of(self.model.proto, node.body))
            for node in self.outline.nodes()
        )

    @property
    def data_set(self) -> DataSet:
        """The inputs, and the expected outputs if all of them are known."""
        known = {**self.inputs, **self.values}
        names = [info.name for info in self.model.proto.graph.output]
        is_whole = known.keys() >= set(names)
        return DataSet(self.inputs, {name: known[name] for name in names} if is_whole else {})

    def edited(self, *, same_values: bool = False) -> Candidate:
        """Return a copy to edit. With `same_values`, the edit must change no value that stays."""
        twin = Candidate(self.model.copy(), dict(self.inputs))
        if same_values:
            twin.values, twin.oracle = self.values, self.oracle
        return twin

    def forget_shapes(self) -> None:
        """Drop the declared shapes of all but the inputs, before an edit that changes them."""
        graph = self.model.proto.graph
        graph.ClearField("value_info")
        for info in graph.output:
            if info.type.HasField("tensor_type"):
                info.ClearField("type")

    def type_of(self, name: str, *, static: bool = True) -> TypeProto:
        """Return a type for a value of the main graph; if `static`, with its real sizes."""
        main = self.outline.main
        value = self.values.get(name, self.inputs.get(name))
        inferred = self.facts.value(main, name).without_contents()
        if inferred.kind not in ("tensor", "unknown"):
            element = inferred.element
            if not (isinstance(value, list) and value and not (element and element.dtype)):
                return inferred.to_type()
        if value is None:
            return self._guessed(main, name).to_type()
        seen = facts_of(value)
        if static or seen.shape is None:
            return seen.to_type()
        if inferred.dtype and inferred.shape is not None:
            return inferred.to_type()
        return ValueFacts.tensor(seen.dtype, [None] * len(seen.shape)).to_type()

    def _guessed(self, body: Body, name: str) -> ValueFacts:
        """Behind an unknown or faulty node, assume that a result is like the first operand."""
        dtype, shape, visited = 0, None, set()
        while name and name not in visited and not (dtype and shape is not None):
            visited.add(name)
            known = self.facts.value(body, name)
            dtype, shape = dtype or known.dtype, known.shape if shape is None else shape
            producer = body.definitions.get(name)
            name = producer.inputs[0] if producer and producer.inputs else ""
        return ValueFacts.tensor(dtype or TensorProto.FLOAT, (1,) if shape is None else shape)

    def tensor(self, name: str, array: NDArray[Any]) -> TensorProto:
        """Return a tensor for this model. Equal arrays give equal tensors, also if large."""
        if array.nbytes < LAZY_SIZE or array.dtype == object:
            return make_tensor(name, array)
        data = encode(array)
        token = (TOKEN_PREFIX + hashlib.sha256(data).hexdigest().encode())[:TOKEN_SIZE]
        self.model.payloads[token] = MemoryPayload(data)
        tensor = TensorProto(name=name, data_type=dtype_of(array.dtype).number, dims=array.shape)
        put_token(tensor, "raw_data", token)
        return tensor

    def fingerprint(self) -> bytes:
        """Return a hash of the model and its inputs. No weight is read."""
        digest = hashlib.sha256(self.model.proto.SerializeToString(deterministic=True))
        for info in self.model.proto.graph.input:
            if info.name in self.inputs:
                digest.update(encode_value(info.name, self.inputs[info.name], info.type))
        return digest.digest()


def facts_of(value: RuntimeValue) -> ValueFacts:
    """Return the type and shape of a tensor, or the type of a sequence that has an item."""
    if isinstance(value, np.ndarray):
        return ValueFacts.tensor(dtype_of(value.dtype).number, value.shape)
    if isinstance(value, list) and value:
        return ValueFacts("sequence", element=facts_of(value[0]).without_shape())
    return UNKNOWN

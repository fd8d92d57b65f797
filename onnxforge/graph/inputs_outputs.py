"""Where data enters and leaves a graph: inputs, constants, weights and outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnxforge.graph import gs_types
from onnxforge.graph.add_node import GraphCore
from onnxforge.graph.errors import GraphError
from onnxforge.graph.lazy_values import DataSource, PayloadValues, ProtoValues, streamed
from onnxforge.graph.literals import has_dtype, to_array
from onnxforge.graph.source import call_site
from onnxforge.graph.values import (
    BuilderVariable,
    DTypeLike,
    Facts,
    Initializer,
    Literal,
    Operand,
    ShapeLike,
    Value,
    checked_shape,
    declared_facts,
    dtype_number,
    facts_of,
)
from onnxforge.inference import UNKNOWN
from onnxforge.system.payloads import Payload
from onnxforge.tensors import seeded
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.tensors.lazy_tensor import LazyTensor

# The names that onnx-diagnostic gives to stored outputs.
_STORED_TENSOR = "t_{}"
_STORED_ITEM = "seq_{}_{}"
_DICT_KEYS = "{}___keys"
_DICT_VALUES = "{}___values"

_READY_PROTOS = (onnx.TensorProto, onnx.SparseTensorProto)


class Edges(GraphCore):
    """The part of `Graph` that declares inputs, initializers and outputs."""

    def input(
        self,
        name: str,
        dtype: DTypeLike | onnx.TypeProto,
        shape: ShapeLike | None = None,
        *,
        default: Literal | None = None,
        sequence: bool = False,
        optional: bool = False,
    ) -> Value:
        """Add an input: a tensor, or a `sequence` of such tensors, or an `optional` one.

        A `default` is stored as an initializer of the same name, which a caller may override,
        and gives the shape if there is none. For a map, give an `onnx.TypeProto` as the dtype.
        """
        self._shared.tensors.claim(name)
        facts = declared_facts(UNKNOWN, dtype, shape)
        if sequence:
            facts = Facts("sequence", element=facts)
        if optional:
            facts = Facts("optional", element=facts)
        value = BuilderVariable(name, facts)
        value.site = call_site()
        if default is not None:
            if facts.kind != "tensor":
                raise GraphError(f"The input {name!r} is no tensor, so it cannot have a default.")
            array = to_array(default, facts.dtype or None)
            value.default = Initializer(name, array)
            if facts.shape is None:
                value.shape = array.shape
        self.inputs.append(value)
        return value

    def constant(
        self,
        name: str,
        values: Literal | onnx.TensorProto | onnx.SparseTensorProto,
        dtype: DTypeLike = None,
        *,
        typed_field: bool = False,
    ) -> Value:
        """Add an initializer with these values. A ready proto is written as it is.

        With `typed_field` the values go in `float_data`, `int32_data` and so on, not `raw_data`.
        """
        return self._store(self.scoped(name), values, dtype, typed_field)

    def _store(
        self, name: str, values: Any, dtype: DTypeLike = None, typed_field: bool = False
    ) -> Initializer:
        stored: object
        if dtype is not None and isinstance(values, _READY_PROTOS):
            raise GraphError(f"The proto for {name!r} is written as it is, so it takes no dtype.")
        if isinstance(values, onnx.SparseTensorProto):
            stored = gs_types.SparseValues(values)
        elif isinstance(values, onnx.TensorProto):
            stored = ProtoValues(values)
        else:
            stored = to_array(values, None if dtype is None else dtype_number(dtype))
        value = Initializer(self._shared.tensors.claim(name), stored, typed_field=typed_field)
        self._declare(value, is_named=True)
        return value

    def weight(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[int],
        *,
        fan_in: int | None = None,
        between: tuple[float, float] | None = None,
        data: DataSource | Payload | None = None,
    ) -> Value:
        """Add a weight to the main graph. Its values are made only as the model is written.

        They depend on nothing but the seed and the name, and are uniform within ±√(3/fan_in), or
        `between` two bounds. Or they come from `data`, a function that returns an array or yields
        consecutive pieces of one. Asking for the same weight again gives the same value.
        """
        name, element = self.scoped(name), dtype_of(dtype_number(dtype))
        sizes = _static_shape(name, shape)
        if sum(choice is not None for choice in (fan_in, between, data)) > 1:
            raise GraphError(f"The weight {name!r} takes only one of fan_in, between and data.")
        if not (data is None or callable(data) or isinstance(data, Payload)):
            raise GraphError(f"The data of {name!r} must be a function; g.constant takes values.")
        if element.number == onnx.TensorProto.STRING:
            raise GraphError(f"The weight {name!r} cannot hold strings: use g.constant.")
        bounds = None if data is not None else _bounds(name, element, sizes, fan_in, between)
        key = (name, element.number, sizes, bounds)
        if key not in self._shared.weights:
            if bounds is not None:
                payload = seeded.sequential_uniform(self.seed, name, element, sizes, *bounds)
            else:
                source = data.chunks if isinstance(data, Payload) else data
                assert source is not None
                payload = streamed(name, element, sizes, source, call_site())
            values = PayloadValues(LazyTensor(element, sizes, payload))
            self._shared.weights[key] = Initializer(self._shared.tensors.claim(name), values)
            self._root._declare(self._shared.weights[key], is_named=True)
        return self._shared.weights[key]

    def declare(
        self, value: Value, dtype: DTypeLike | onnx.TypeProto = None, shape: ShapeLike | None = None
    ) -> Value:
        """State a computed value's type, for inference and in the model's `value_info`."""
        if not isinstance(value, BuilderVariable):
            raise GraphError("Only a computed value's type can be declared.")
        value.facts = declared_facts(value.facts, dtype, shape)
        value.is_declared = True
        value.site = call_site()
        return value

    def output(
        self,
        name: str,
        value: Operand,
        dtype: DTypeLike | onnx.TypeProto = None,
        shape: ShapeLike | None = None,
    ) -> Value:
        """Make a value an output under `name`; a dtype or shape overrules the inferred one.

        The value is renamed, or goes through an Identity if it has to keep its name. An array or
        another literal is first stored as the initializer `t_<name>`.
        """
        if not isinstance(name, str):
            raise GraphError('An output takes its name first, then its value: g.output("y", y).')
        if not isinstance(value, gs_types.Tensor):
            is_typed = has_dtype(value) or isinstance(value, _READY_PROTOS)
            stored_as = None if is_typed or isinstance(dtype, onnx.TypeProto) else dtype
            value = self._store(_STORED_TENSOR.format(name), value, stored_as)
        facts = declared_facts(facts_of(value), dtype, shape)
        if isinstance(value, Value) and value.name == name and not self._can_rename(value):
            # It passes straight through. A twin lets the output have a type of its own.
            is_retyped = facts != facts_of(value) and isinstance(value, BuilderVariable)
            result = BuilderVariable(name, facts) if is_retyped else value
        else:
            result = self._own(value)
            result.name = ""  # so that it does not give way to itself
            result.name = self._shared.tensors.claim(name)
            result.facts = facts
            result.site = call_site()
        self.outputs.append(result)
        return result

    def output_sequence(
        self, name: str, items: Sequence[Operand], dtype: DTypeLike = None
    ) -> Value:
        """Output a sequence of tensors. Literals are stored as `seq_<name>_<i>`.

        `dtype` is that of the literals, or of an empty sequence, which is otherwise float32.
        """
        if len(items) == 0:
            element = onnx.TensorProto.FLOAT if dtype is None else dtype_number(dtype)
            return self.output(name, self.node("SequenceEmpty", dtype=element))
        tensors = [
            item
            if isinstance(item, gs_types.Tensor)
            else self._store(_STORED_ITEM.format(name, index), item, dtype)
            for index, item in enumerate(items)
        ]
        return self.output(name, self.node("SequenceConstruct", *tensors))

    def output_dict(
        self, name: str, items: Mapping[Any, Operand], dtype: DTypeLike = None
    ) -> tuple[Value, Value]:
        """Output a dict as the tensor `<name>___keys` and the sequence `<name>___values`."""
        keys = list(items)
        return (
            self.output(_DICT_KEYS.format(name), to_array(keys) if keys else np.array([], object)),
            self.output_sequence(_DICT_VALUES.format(name), list(items.values()), dtype),
        )

    def _can_rename(self, value: gs_types.Tensor) -> bool:
        """Say whether a node of this very graph makes the value, and it is not yet an output."""
        return (
            isinstance(value, BuilderVariable)
            and bool(value.inputs)
            and vars(value.inputs[0]).get("home") is self._home
            and not self._output_ids.holds(self.outputs, value)
        )

    def _own(self, value: gs_types.Tensor) -> BuilderVariable:
        """Give a value that this graph may rename and output, through an Identity if need be."""
        result = value if self._can_rename(value) else self.node("Identity", value)
        assert isinstance(result, BuilderVariable)
        return result


def _static_shape(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    given = checked_shape(shape)
    sizes = tuple(size for size in given or () if isinstance(size, int) and size >= 0)
    if sizes != given:
        raise GraphError(f"The weight {name!r} needs a shape of fixed sizes, not {shape!r}.")
    return sizes


def _bounds(
    name: str,
    dtype: DType,
    shape: tuple[int, ...],
    fan_in: int | None,
    between: tuple[float, float] | None,
) -> tuple[float, float]:
    if between is not None:
        if np.shape(between) != (2,):
            raise GraphError(f"The weight {name!r} needs between=(low, high), not {between!r}.")
        low, high = between
        if not (math.isfinite(low) and math.isfinite(high) and low <= high):
            raise GraphError(f"The weight {name!r} needs finite bounds in order, not {between}.")
        is_whole = dtype.kind not in ("float", "complex")
        to_array([math.ceil(low), math.floor(high)] if is_whole else [low, high], dtype.number)
        return low, high
    if fan_in is not None and fan_in < 1:
        raise GraphError(f"The weight {name!r} needs a fan_in of 1 or more, not {fan_in}.")
    if dtype.kind not in ("float", "complex"):
        raise GraphError(f"The {dtype.name} weight {name!r} needs a range: between=(low, high).")
    bound = seeded.weight_bound(fan_in or seeded.fan_in(shape))
    return -bound, bound

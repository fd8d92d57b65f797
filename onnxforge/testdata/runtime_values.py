"""The values that models take and give, and how they are stored in files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import MapProto, ModelProto, OptionalProto, SequenceProto, TensorProto, TypeProto

from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.system.limits import MAX_PROTOBUF_BYTES
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import make_tensor
from onnxforge.tensors.type_text import format_shape

RuntimeValue: TypeAlias = "NDArray[Any] | list[RuntimeValue] | dict[Any, RuntimeValue] | None"
"""A tensor, a sequence, a map, or an optional that is empty."""

_Message = TensorProto | SequenceProto | MapProto | OptionalProto

# By the kind of a type: its message, its number in a container, and its field in an optional.
_KINDS: dict[str | None, tuple[type[_Message], str, str]] = {
    "tensor_type": (TensorProto, "TENSOR", "tensor_value"),
    "sequence_type": (SequenceProto, "SEQUENCE", "sequence_value"),
    "map_type": (MapProto, "MAP", "map_value"),
    "optional_type": (OptionalProto, "OPTIONAL", "optional_value"),
}


@dataclass(frozen=True)
class DataSet:
    """One run's inputs and outputs, each in the order of the graph."""

    inputs: Mapping[str, RuntimeValue]
    outputs: Mapping[str, RuntimeValue]


def tensors_in(value: RuntimeValue) -> Iterator[NDArray[Any]]:
    """Yield the tensors in a value, at any depth. Those of a map come in the order of its keys."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield np.asarray(value)


def data_files(model: Model, data_sets: Sequence[DataSet]) -> dict[str, bytes]:
    """Return the files of ONNX's backend tests, by their paths from the model's folder."""
    graph = model.proto.graph
    files = {}
    for number, data_set in enumerate(data_sets):
        sides = ("input", graph.input, data_set.inputs), ("output", graph.output, data_set.outputs)
        for side, infos, values in sides:
            for index, info in enumerate(info for info in infos if info.name in values):
                content = encode_value(info.name, values[info.name], info.type)
                files[f"test_data_set_{number}/{side}_{index}.pb"] = content
    return files


def encode_value(name: str, value: RuntimeValue, value_type: TypeProto) -> bytes:
    """Return the content of the .pb file that holds `value`."""
    if isinstance(value, np.ndarray) and value.nbytes > MAX_PROTOBUF_BYTES:
        raise ForgeError(f"'{name}' is too large for a .pb file, which ends at 2 GB")
    message = _to_message(value, value_type)
    if name and isinstance(name, str):
        message.name = name
    return message.SerializeToString()


def _kind(value_type: TypeProto) -> tuple[type[_Message], str, str]:
    return _KINDS.get(value_type.WhichOneof("value"), _KINDS["tensor_type"])


def message_type_of(value_type: TypeProto) -> type[_Message]:
    """Return the kind of message in which a .pb file holds a value of this type."""
    return _kind(value_type)[0]


def _to_message(value: Any, value_type: TypeProto) -> _Message:
    message = message_type_of(value_type)()
    if isinstance(message, TensorProto):
        return make_tensor("", np.asarray(value))
    if isinstance(message, MapProto):
        message.key_type = value_type.map_type.key_type
        if message.key_type == TensorProto.STRING:
            message.string_keys.extend(key.encode("utf-8", "surrogateescape") for key in value)
        else:
            message.keys.extend(value)
        _fill_sequence(message.values, list(value.values()), value_type.map_type.value_type)
    elif isinstance(message, SequenceProto):
        _fill_sequence(message, value, value_type.sequence_type.elem_type)
    else:
        element = value_type.optional_type.elem_type
        _, kind, field = _kind(element)
        message.elem_type = OptionalProto.DataType.Value(kind)
        if value is not None:
            getattr(message, field).CopyFrom(_to_message(value, element))
    return message


def _fill_sequence(
    message: SequenceProto, items: Sequence[RuntimeValue], element: TypeProto
) -> None:
    _, kind, field = _kind(element)
    message.elem_type = SequenceProto.DataType.Value(kind)
    getattr(message, f"{field}s").extend(_to_message(item, element) for item in items)


def decode_value(data: bytes, value_type: TypeProto) -> RuntimeValue:
    """Return the value in the content of a .pb file, which does not say its own kind."""
    message_type = message_type_of(value_type)
    try:
        return from_message(message_type.FromString(data))
    except (DecodeError, ForgeError) as error:
        raise ForgeError(f"it does not hold a whole {message_type.__name__}") from error


def from_message(message: _Message) -> RuntimeValue:
    """Return the value that a message holds in itself."""
    if isinstance(message, TensorProto):
        return Model(ModelProto()).array(message)
    if isinstance(message, SequenceProto):
        fields = (getattr(message, f"{field}s") for _, _, field in _KINDS.values())
        return [from_message(item) for items in fields for item in items]
    if isinstance(message, OptionalProto):
        filled = [field for _, _, field in _KINDS.values() if message.HasField(field)]
        return from_message(getattr(message, filled[0])) if filled else None
    keys = [*message.keys, *(key.decode("utf-8", "surrogateescape") for key in message.string_keys)]
    values = from_message(message.values)
    if not isinstance(values, list) or len(values) != len(keys):
        raise ForgeError("the map's keys and values differ in number")
    return dict(zip(keys, values, strict=True))


def describe(value: RuntimeValue) -> str:
    """Return a value's type as messages give it."""
    if isinstance(value, np.ndarray):
        return dtype_of(value.dtype).name + format_shape(value.shape)
    if value is None:
        return "an empty optional"
    return f"a {'sequence' if isinstance(value, list) else 'map'} of {len(value)}"

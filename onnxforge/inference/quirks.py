"""Inputs on which onnx's inference crashes, exhausts memory or refuses a sound node.

Each row rewords an input into a form that onnx can take. The operand table has seen the original.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnx import TensorProto

from onnxforge.inference.call import Call
from onnxforge.inference.values import MAX_INDEX_ITEMS, Value

_Adapter = Callable[[Call, Value], Value]


def adapt(call: Call, index: int, value: Value) -> Value:
    """An input as onnx should see it."""
    adapter = _ADAPTERS.get((call.operator.name, index))
    return value if adapter is None else adapter(call, value)


def _short(call: Call, value: Value) -> Value:
    """onnx makes one output axis per item, however many items the input claims to have."""
    length = value.shape[0] if value.shape else None
    is_long = isinstance(length, int) and length > MAX_INDEX_ITEMS
    return Value.tensor(value.dtype, [None]) if is_long else value


def _scalar(call: Call, value: Value) -> Value:
    """onnx refuses a vector of one item, but only if it sees the item, which it seldom does.

    Its own definition of AffineGrid relies on that, and runtimes take such a vector.
    """
    return value._replace(shape=()) if value.shape == (1,) else value


def _int64(call: Call, value: Value) -> Value:
    """The schema takes int32 too, but onnx reads only int64."""
    return value._replace(dtype=TensorProto.INT64)


def _one_row(call: Call, value: Value) -> Value:
    """onnx refuses a symbol for the size that must be 1."""
    shape = value.shape or ()
    return value._replace(shape=(1, shape[1])) if len(shape) == 2 else value


def _counted_or_shapeless(call: Call, value: Value) -> Value:
    """onnx takes an unknown length for 0."""
    return value if value.shape and isinstance(value.shape[0], int) else value.without_shape()


def _shaped_like_first(call: Call, value: Value) -> Value:
    """onnx 1.21 crashes if only the first input has a shape."""
    return value if value.shape is not None else Value.tensor(value.dtype, call.input(0).shape)


def _modest(call: Call, value: Value) -> Value:
    """onnx 1.21 finds automatic padding by counting down from the size."""
    if value.shape is None or not call.has("auto_pad"):
        return value
    shape = (None if isinstance(size, int) and size > 1 << 26 else size for size in value.shape)
    return Value.tensor(value.dtype, shape)


_ROWS: tuple[tuple[str, tuple[int, ...], _Adapter], ...] = (
    ("Reshape Expand Unsqueeze", (1,), _short),
    ("ConstantOfShape", (0,), _short),
    ("Col2Im", (1, 2), _short),
    ("MaxUnpool", (2,), _short),
    ("Range", (0, 1, 2), _scalar),
    ("DFT", (1, 2), _scalar),
    ("STFT", (1, 3), _scalar),
    ("BlackmanWindow HammingWindow HannWindow MelWeightMatrix", (0, 1), _scalar),
    ("Pad", (3,), _int64),
    ("StringNormalizer", (0,), _one_row),
    ("Resize", (3,), _counted_or_shapeless),
    ("AveragePool LpPool MaxPool Conv ConvInteger QLinearConv", (0,), _modest),
    ("MaxUnpool", (1,), _shaped_like_first),
)

_ADAPTERS: Mapping[tuple[str, int], _Adapter] = {
    (operator, index): adapter
    for operators, indices, adapter in _ROWS
    for operator in operators.split()
    for index in indices
}

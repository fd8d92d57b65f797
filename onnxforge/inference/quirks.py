"""Inputs on which onnx's inference crashes, exhausts memory or refuses a sound node.

Each row rewords an input into a form that onnx can take. The operand table has seen the original.
Where onnx and the runtimes disagree on an output's size, the input's size is withheld.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from onnx import TensorProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import MAX_INDEX_ITEMS, ValueFacts

_Adapter = Callable[[Call, ValueFacts], ValueFacts]
_POOLS = ("AveragePool", "LpPool", "MaxPool")


def adapt(call: Call, index: int, value: ValueFacts) -> ValueFacts:
    """An input as onnx should see it."""
    if index == 0 and value.shape and (axes := _contested_axes(call)):
        shape = (None if axis in axes else size for axis, size in enumerate(value.shape))
        value = ValueFacts.tensor(value.dtype, shape)
    adapter = _ADAPTERS.get((call.operator.name, index))
    return value if adapter is None else adapter(call, value)


def _contested_axes(call: Call) -> list[int]:
    """The axes of a sound node's output for which runtimes compute another size than onnx."""
    if call.operator.name in _POOLS:
        return list(_windows_in_padding(call))
    return list(_rounded_scales(call)) if call.operator.name in ("Resize", "Upsample") else []


def _windows_in_padding(call: Call) -> Iterator[int]:
    """Runtimes drop a last window that starts in the padding. onnx does so only from opset 22."""
    if call.operator.since >= 22 or not call.attributes.get("ceil_mode"):
        return
    sizes = (call.input(0).shape or ())[2:]
    ones, rank = (1,) * len(sizes), len(sizes)
    strides, dilations = (call.attributes.get(name) or ones for name in ("strides", "dilations"))
    pads = call.attributes.get("pads") or (0,) * 2 * rank
    for axis, size in enumerate(sizes):
        if isinstance(size, int):
            span = (call.attributes["kernel_shape"][axis] - 1) * dilations[axis] + 1
            room = size + pads[axis] + pads[rank + axis] - span
            last_start = room + -room % strides[axis]
            if last_start >= size + pads[axis]:
                yield axis + 2


def _rounded_scales(call: Call) -> Iterator[int]:
    """10 * 0.7 is 7 in the float32 of runtimes, and just under 7 in onnx's float64."""
    shape = call.input(0).shape or ()
    axes = (call.attributes.get("axes") or range(len(shape))) if shape else ()
    for axis, scale in zip(axes, call.items("scales") or (), strict=False):
        size = shape[axis]
        if not (isinstance(size, int) and isinstance(scale, float) and 0 < size * scale < 2**63):
            continue
        if int(np.float32(size) * np.float32(scale)) != int(size * scale):
            yield axis % len(shape)


def _short(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx makes one output axis per item, however many items the input claims to have."""
    length = value.shape[0] if value.shape else None
    is_long = isinstance(length, int) and length > MAX_INDEX_ITEMS
    return ValueFacts.tensor(value.dtype, [None]) if is_long else value


def _scalar(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx refuses a vector of one item, but only if it sees the item, which it seldom does.

    Its own definition of AffineGrid relies on that, and runtimes take such a vector.
    """
    return value._replace(shape=()) if value.shape == (1,) else value


def _int64(call: Call, value: ValueFacts) -> ValueFacts:
    """The schema takes int32 too, but onnx reads only int64."""
    return value._replace(dtype=TensorProto.INT64)


def _one_row(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx refuses a symbol for the size that must be 1."""
    shape = value.shape or ()
    return value._replace(shape=(1, shape[1])) if len(shape) == 2 else value


def _counted_or_shapeless(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx takes an unknown length for 0."""
    return value if value.shape and isinstance(value.shape[0], int) else value.without_shape()


def _shaped_like_first(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx 1.21 crashes if only the first input has a shape."""
    return value if value.shape is not None else ValueFacts.tensor(value.dtype, call.input(0).shape)


def _modest(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx 1.21 finds automatic padding by counting down from the size."""
    if value.shape is None or not call.has("auto_pad"):
        return value
    shape = (None if isinstance(size, int) and size > 1 << 26 else size for size in value.shape)
    return ValueFacts.tensor(value.dtype, shape)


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


def _open_size_in(call: Call, *indices: int) -> bool:
    """onnx takes a size that is no number for 0."""
    shapes = (value.shape for index, value in call.operands() if index in indices)
    return any(shape is None or not all(isinstance(n, int) for n in shape) for shape in shapes)


#: When onnx's inference of a whole model, which nothing adapts, gets a sound node wrong.
MISJUDGED: Mapping[str, Callable[[Call], bool]] = {
    "Attention": lambda call: _open_size_in(call, 0, 1, 2, 4, 5),
    "StringNormalizer": lambda call: _open_size_in(call, 0),
    "Resize": lambda call: _open_size_in(call, 3) or bool(_contested_axes(call)),
    **dict.fromkeys((*_POOLS, "Upsample"), lambda call: bool(_contested_axes(call))),
    "Pad": lambda call: call.has("axes") and call.input(3).dtype != TensorProto.INT64,
    # It forgets the defaults of these attributes.
    "MeanVarianceNormalization": lambda call: not call.has("axes"),
    "STFT": lambda call: not call.has("onesided"),
}

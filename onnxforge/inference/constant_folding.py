"""Follow the items of small tensors through a node, so that computed shapes can be checked.

Items sit in numpy arrays of objects, which lets numpy do the moving and broadcasting of numbers,
symbols and unknowns alike. Nothing is computed unless the output is known to be small.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxforge.inference import symbols
from onnxforge.inference.call import Call
from onnxforge.inference.facts import FLOAT_TYPES, INDEX_TYPES, Item, ValueFacts, is_tracked
from onnxforge.inference.output_shapes import slice_range, sliced_axes
from onnxforge.tensors.dtypes import DTYPES

Array = NDArray[Any]
Sizes = tuple[int, ...]
#: The items of a node's only output, given its shape; None if they cannot be had.
Folder = Callable[[Call, Sizes], Any]

# Operators that models often give a small constant of their own at every use.
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max", "Greater", "Less", "Equal"})
_LAYERS = frozenset(
    {"BatchNormalization", "Clip", "Conv", "DequantizeLinear", "Gemm", "Pow", "QuantizeLinear"}
)


def with_contents(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    """The outputs of a node that has no problem, with their items where those are known."""
    name = call.operator.name
    if name == "Identity":
        return outputs if call.input(0).kind == "unknown" else [call.input(0)]
    if name == "Split":
        return _split(call, outputs)
    if name in _LENGTHS:
        return [outputs[0]._replace(length=_LENGTHS[name](call))]
    fold, sizes = _FOLDERS.get(name), _small_sizes(outputs[0])
    # Before opset 7, broadcasting followed other rules.
    if fold is None or sizes is None or call.has("broadcast"):
        return outputs
    return [_filled(outputs[0], fold(call, sizes))]


def ignores_contents(op_type: str, inputs: Sequence[ValueFacts | None]) -> bool:
    """Whether a node's result is the same whatever its inputs hold."""
    if op_type in _ARITHMETIC:
        return any(value is None or value.contents is None for value in inputs)
    return op_type in _LAYERS


def _small_sizes(value: ValueFacts) -> Sizes | None:
    sizes = tuple(size for size in value.shape or () if isinstance(size, int))
    return sizes if sizes == value.shape and is_tracked(value.dtype, sizes) else None


def _array(value: ValueFacts) -> Array | None:
    sizes = _small_sizes(value)
    if sizes is None:
        return None
    return np.array(value.contents or [None] * math.prod(sizes), object).reshape(sizes)


def _filled(value: ValueFacts, items: Any) -> ValueFacts:
    sizes = _small_sizes(value)
    if items is None or sizes is None:
        return value
    contents = tuple(_convert(item, value.dtype) for item in np.asarray(items, object).flat)
    if len(contents) != math.prod(sizes) or (contents and set(contents) == {None}):
        return value
    return value._replace(contents=contents)


def _convert(item: Item, dtype: int) -> Item:
    """An item as a tensor of this type would hold it; unknown if it does not fit."""
    if item is None or isinstance(item, str):
        return item if dtype in INDEX_TYPES else None
    if dtype == TensorProto.BOOL:
        return bool(item)
    if dtype in FLOAT_TYPES:
        kind = DTYPES[dtype].numpy
        return float(kind.type(item)) if abs(item) <= float(np.finfo(kind).max) else None
    limit = 1 << (DTYPES[dtype].bits - 1)
    return int(item) if -limit <= item < limit else None


# Operators that move items


def _same_items(call: Call, sizes: Sizes) -> Any:
    return call.input(0).contents


def _shape(call: Call, sizes: Sizes) -> Any:
    shape = call.input(0).shape
    return shape and shape[call.attributes.get("start") : call.attributes.get("end")]


def _size(call: Call, sizes: Sizes) -> Any:
    shape = call.input(0).shape
    return None if shape is None else [symbols.product(shape)]


def _gather(call: Call, sizes: Sizes) -> Any:
    data, indices = _array(call.input(0)), call.integers("indices")
    if data is None or not indices:
        return None
    return np.take(data, indices, call.attributes["axis"])


def _concat(call: Call, sizes: Sizes) -> Any:
    parts = [part for _, value in call.operands() if (part := _array(value)) is not None]
    if len(parts) != len(call.inputs):
        return None
    return np.concatenate(parts, call.attributes.get("axis", 1))


def _slice(call: Call, sizes: Sizes) -> Any:
    data, cuts = _array(call.input(0)), sliced_axes(call)
    if data is None or cuts is None:
        return None
    for axis, start, end, step in cuts:
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(step, int)):
            return None
        taken = np.array(list(slice_range(data.shape[axis], start, end, step)), np.intp)
        data = np.take(data, taken, axis)
    return data


def _split(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    data, axis = _array(call.input(0)), call.attributes.get("axis", 0)
    lengths = [sizes[axis] for value in outputs if (sizes := _small_sizes(value))]
    if data is None or len(lengths) != len(outputs):
        return outputs
    return list(map(_filled, outputs, np.split(data, np.cumsum(lengths[:-1], dtype=int), axis)))


def _transpose(call: Call, sizes: Sizes) -> Any:
    data = _array(call.input(0))
    return None if data is None else data.transpose(call.attributes.get("perm"))


def _expand(call: Call, sizes: Sizes) -> Any:
    data = _array(call.input(0))
    return None if data is None else np.broadcast_to(data, sizes)


def _tile(call: Call, sizes: Sizes) -> Any:
    data, repeats = _array(call.input(0)), call.integers("repeats")
    return None if data is None or not repeats or not data.size else np.tile(data, repeats)


def _constant_of_shape(call: Call, sizes: Sizes) -> Any:
    tensor = call.attributes.get("value")
    return [0 if tensor is None else ValueFacts.from_tensor(tensor).scalar] * math.prod(sizes)


def _range(call: Call, sizes: Sizes) -> Any:
    start, delta = call.input(0).scalar, call.input(2).scalar
    if not (isinstance(start, int) and isinstance(delta, int)):
        return None
    return [start + index * delta for index in range(sizes[0])]


# Operators that compute items


def _elementwise(function: Callable[..., Item]) -> Folder:
    def fold(call: Call, sizes: Sizes) -> Any:
        arrays = [array for _, value in call.operands() if (array := _array(value)) is not None]
        if len(arrays) != len(call.inputs) or not any(v.contents for _, v in call.operands()):
            return None
        columns = [np.broadcast_to(array, sizes).flat for array in arrays]
        return [function(*items) for items in zip(*columns, strict=True)]

    return fold


def _on_numbers(
    function: Callable[..., Any], on_symbols: Callable[..., Item] | None = None
) -> Folder:
    """Apply `function` where every item is a number, and `on_symbols` where some are symbols."""

    def apply(*items: Item) -> Item:
        if None in items:
            return None
        if any(isinstance(item, str) for item in items):
            return on_symbols(*items) if on_symbols else None
        try:
            return function(*items)  # type: ignore[no-any-return]
        except (ArithmeticError, ValueError):
            return None

    return _elementwise(apply)


def _divide(dividend: float, divisor: float) -> float:
    if isinstance(dividend, float):
        return dividend / divisor
    # Integers divide towards zero.
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _modulo(dividend: float, divisor: float) -> float | None:
    """The remainder, where both of Mod's conventions for signs agree."""
    return dividend % divisor if dividend >= 0 and divisor > 0 else None


def _equal_symbols(first: Item, second: Item) -> bool | None:
    if first == second:
        return True
    # A symbol is a size, so it is never the -1 that exporters test for.
    return False if any(isinstance(item, int) and item < 0 for item in (first, second)) else None


def _where(condition: Item, then: Item, otherwise: Item) -> Item:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


def _reduction(combine: Callable[[Any, Any], Item]) -> Folder:
    def fold(call: Call, sizes: Sizes) -> Any:
        data = call.input(0)
        if not data.contents or data.dtype not in INDEX_TYPES or math.prod(sizes) != 1:
            return None
        return [reduce(combine, data.contents)]

    return fold


def _longer_by(change: int) -> Callable[[Call], int | None]:
    def length(call: Call) -> int | None:
        before = call.input(0).length
        return None if before is None else max(before + change, 0)

    return length


def _part_count(call: Call) -> int | None:
    shape, split = call.input(0).shape, call.input(1)
    size = None if shape is None else shape[call.attributes["axis"]]
    if split.shape:
        return split.shape[0] if isinstance(split.shape[0], int) else None
    each = split.scalar if call.has("split") else 1
    return len(range(0, size, each)) if isinstance(size, int) and isinstance(each, int) else None


_LENGTHS: Mapping[str, Callable[[Call], int | None]] = {
    "SequenceEmpty": lambda call: 0,
    "SequenceConstruct": lambda call: len(call.inputs),
    "SplitToSequence": _part_count,
    "SequenceInsert": _longer_by(1),
    "SequenceErase": _longer_by(-1),
}

_FOLDERS: Mapping[str, Folder] = {
    **dict.fromkeys(
        ("Cast", "CastLike", "Flatten", "Reshape", "Squeeze", "Unsqueeze"), _same_items
    ),
    "Shape": _shape,
    "Size": _size,
    "SequenceLength": lambda call, sizes: [call.input(0).length],
    "Gather": _gather,
    "Concat": _concat,
    "Slice": _slice,
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Add": _on_numbers(operator.add, symbols.add),
    "Sub": _on_numbers(operator.sub, symbols.subtract),
    "Mul": _on_numbers(operator.mul, symbols.multiply),
    "Div": _on_numbers(_divide, symbols.divide),
    "Mod": _on_numbers(_modulo),
    "Neg": _on_numbers(operator.neg),
    "Abs": _on_numbers(abs, lambda symbol: symbol),
    "Floor": _on_numbers(math.floor),
    "Ceil": _on_numbers(math.ceil),
    "Sqrt": _on_numbers(math.sqrt),
    "Min": _on_numbers(lambda *items: min(items)),
    "Max": _on_numbers(lambda *items: max(items)),
    "Equal": _on_numbers(operator.eq, _equal_symbols),
    "Less": _on_numbers(operator.lt),
    "LessOrEqual": _on_numbers(operator.le),
    "Greater": _on_numbers(operator.gt),
    "GreaterOrEqual": _on_numbers(operator.ge),
    "Not": _on_numbers(operator.not_),
    "And": _on_numbers(operator.and_),
    "Or": _on_numbers(operator.or_),
    "Xor": _on_numbers(operator.xor),
    "Where": _elementwise(_where),
    "ReduceProd": _reduction(symbols.multiply),
    "ReduceSum": _reduction(symbols.add),
}

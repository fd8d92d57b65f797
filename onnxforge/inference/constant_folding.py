"""Follow the items of small tensors through a node, so that computed shapes can be checked.

Items sit in numpy arrays of objects, which lets numpy do the moving and broadcasting of numbers,
symbols and unknowns alike. Nothing is computed unless the output is known to be small.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import FLOAT_TYPES, INDEX_TYPES, Item, ValueFacts, is_tracked
from onnxforge.tensors.dtypes import DTYPES

FoldedArray = NDArray[Any]
Sizes = tuple[int, ...]
#: The items of a node's only output, given its shape; None if they cannot be had.
Folder = Callable[[Call, Sizes], Any]


def folded(call: Call, fold: Folder, output: ValueFacts) -> ValueFacts:
    """The output of a node that has no problem, with its items where those are known."""
    sizes = small_sizes(output)
    # Before opset 7, broadcasting followed other rules.
    if sizes is None or call.has("broadcast"):
        return output
    return with_items(output, fold(call, sizes))


def small_sizes(value: ValueFacts) -> Sizes | None:
    """The shape of a value whose items are worth following; otherwise None."""
    sizes = tuple(size for size in value.shape or () if isinstance(size, int))
    return sizes if sizes == value.shape and is_tracked(value.dtype, sizes) else None


def item_array(value: ValueFacts) -> FoldedArray | None:
    """The items of a small value in its shape, with None for those that are unknown."""
    sizes = small_sizes(value)
    if sizes is None:
        return None
    return np.array(value.contents or [None] * math.prod(sizes), object).reshape(sizes)


def with_items(value: ValueFacts, items: Any) -> ValueFacts:
    """A value with these items, as far as its type can hold them."""
    sizes = small_sizes(value)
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


def same_items(call: Call, sizes: Sizes) -> Any:
    """Fold an operator that keeps the items of its first input, in order."""
    return call.input(0).contents


def itemwise(function: Callable[..., Item]) -> Folder:
    """Apply `function` to the items of all inputs, broadcast to the output's shape."""

    def fold(call: Call, sizes: Sizes) -> Any:
        arrays = [array for _, value in call.operands() if (array := item_array(value)) is not None]
        if len(arrays) != len(call.inputs) or not any(v.contents for _, v in call.operands()):
            return None
        columns = [np.broadcast_to(array, sizes).flat for array in arrays]
        return [function(*items) for items in zip(*columns, strict=True)]

    return fold


def on_numbers(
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

    return itemwise(apply)

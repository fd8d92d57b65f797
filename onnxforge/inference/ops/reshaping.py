"""Operators that read or change a shape. A target may be computed, and so be partly symbolic."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import FLAG
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import Sizes, item_array, same_items
from onnxforge.inference.facts import Dim, Shape, unequal
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import (
    AXES,
    at_least,
    axes_of,
    broadcast_dim,
    distinct_axes,
    short_vector,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE, OPERAND_VALUE, SHAPE_MISMATCH, Problem
from onnxforge.inference.rows import Holds, Let, Shapes, Within


def _shape_items(call: Call, sizes: Sizes) -> Any:
    shape = call.input(0).shape
    return shape and shape[call.attributes.get("start") : call.attributes.get("end")]


def _size_items(call: Call, sizes: Sizes) -> Any:
    shape = call.input(0).shape
    return None if shape is None else [symbols.product(shape)]


define("Shape", fold=_shape_items)
define("Size", fold=_size_items)


def _check_reshape(call: Call) -> Iterator[Problem]:
    """A target that is malformed, or cannot hold the items of the input."""
    items, source = call.items("shape"), call.input(0).shape
    if items is None:
        return
    if items.count(-1) > 1:
        yield Problem(OPERAND_VALUE, f"{call.quote('shape')}: only one size may be -1")
    elif call.attributes.get("allowzero") and -1 in items and 0 in items:
        yield Problem(OPERAND_VALUE, f"{call.quote('shape')}: with allowzero, 0 and -1 cannot mix")
    elif source is not None and (text := _misfit(call, source, items)):
        yield Problem(SHAPE_MISMATCH, f"{call.describe(0)} and {call.quote('shape')}: {text}")


def _reshaped(call: Call) -> Shape | None:
    """The output's shape, with 0 and -1 worked out as far as they can be."""
    items, source = call.items("shape"), call.input(0).shape
    if items is None:
        return None
    target = _copy_zeros(call, items)
    if -1 in target:
        rest = None if source is None else symbols.divide(*_counts(call, source, items))
        target[target.index(-1)] = rest
    return tuple(target)


def _misfit(call: Call, source: Shape, items: Shape) -> str | None:
    if beyond := [axis for axis in _copied_axes(call, items) if axis >= len(source)]:
        return f"0 copies the size of axis {beyond[0]}, which the input lacks"
    have, want = _counts(call, source, items)
    if -1 not in items:
        if not symbols.differ(have, want):
            return _wrong_multiple(source, _copy_zeros(call, items))
    elif not _indivisible(have, want):
        return None
    # The counts without the copied axes decide, but the whole counts are easier to follow.
    count = symbols.product(source)
    room = symbols.product(size for size in _copy_zeros(call, items) if size != -1)
    if count is None or room is None:
        count, room = have, want
    if -1 in items:
        return f"{count} elements do not divide by {room}, so no size fits the -1"
    return f"the input has {count} elements, but that shape holds {room}"


def _wrong_multiple(source: Shape, target: Sequence[Dim]) -> str | None:
    """Where one count is a number, it must be a multiple of the fixed sizes on the other side."""
    have, want = symbols.product(source), symbols.product(target)
    if _indivisible(want, step := _fixed_part(source)):
        return f"the input has a multiple of {step} elements, but that shape holds {want}"
    if _indivisible(have, step := _fixed_part(target)):
        return f"the input has {have} elements, but that shape holds a multiple of {step}"
    return None


def _fixed_part(shape: Sequence[Dim]) -> Dim:
    return symbols.product(size for size in shape if isinstance(size, int))


def _indivisible(have: Dim, want: Dim) -> bool:
    return isinstance(have, int) and isinstance(want, int) and want != 0 and have % want != 0


def _copied_axes(call: Call, items: Shape) -> list[int]:
    if call.attributes.get("allowzero"):
        return []
    return [axis for axis, item in enumerate(items) if item == 0]


def _copy_zeros(call: Call, items: Shape) -> list[Dim]:
    source, target = call.input(0).shape or (), list(items)
    for axis in _copied_axes(call, items):
        target[axis] = source[axis] if axis < len(source) else None
    return target


def _counts(call: Call, source: Shape, items: Shape) -> tuple[Dim, Dim]:
    """The elements of the input and of the target but for its -1, less the sizes in both."""
    copied = _copied_axes(call, items)
    if any(source[axis] == 0 for axis in copied if axis < len(source)):
        return None, None
    have = [size for axis, size in enumerate(source) if axis not in copied]
    want = []
    for axis, size in enumerate(items):
        twins = (n for n in have if isinstance(n, str) and size and symbols.same(n, size))
        if isinstance(size, str) and (twin := next(twins, None)):
            have.remove(twin)
        elif axis not in copied and size != -1:
            want.append(size)
    return symbols.product(have), symbols.product(want)


define(
    "Reshape",
    Shapes(shape="[rank]"),
    at_least(-1, "shape"),
    attributes={"allowzero": FLAG},
    check=_check_reshape,
    shape=_reshaped,
    fold=same_items,
    adapters={1: short_vector},
)


def _flattened(call: Call) -> Shape | None:
    source, axis = call.input(0).shape, call.attributes["axis"]
    if source is None:
        return None, None
    return symbols.product(source[:axis]), symbols.product(source[axis:])


define(
    "Flatten",
    Within("axis", "-len(input)", "len(input)", "a place to cut the axes of input"),
    shape=_flattened,
    fold=same_items,
)


def _check_squeeze(call: Call) -> Iterator[Problem]:
    shape = call.input(0).shape
    for axis in call.integers("axes") or ():
        if shape is not None and unequal(shape[axis], 1):
            text = f"axis {axis} has size {shape[axis]}, and only a size of 1 can be squeezed"
            yield Problem(SHAPE_MISMATCH, f"{call.describe(0)} and {call.quote('axes')}: {text}")


define("Squeeze", Shapes(axes=AXES), axes_of("data", "axes"), check=_check_squeeze, fold=same_items)
define(
    "Unsqueeze",
    Shapes(axes=AXES),
    Let(rank="len(data) + len(items(axes))"),
    Within("axes", "-rank", "rank - 1", "an axis of the output"),
    distinct_axes("rank"),
    fold=same_items,
    adapters={1: short_vector},
)


def _transposed_items(call: Call, sizes: Sizes) -> Any:
    data = item_array(call.input(0))
    return None if data is None else data.transpose(call.attributes.get("perm"))


define(
    "Transpose",
    Holds("len(perm) == len(data)", "perm must name each axis once", rule=ATTRIBUTE_VALUE),
    Within("perm", "0", "len(perm) - 1", "an axis"),
    Holds("distinct(perm, len(perm))", "perm must name each axis once", rule=ATTRIBUTE_VALUE),
    fold=_transposed_items,
)


def _expanded(call: Call) -> Shape | None:
    source, target = call.input(0).shape, call.items("shape")
    if source is None or target is None:
        return None
    pairs = zip_longest(reversed(source), reversed(target), fillvalue=1)
    return tuple(broadcast_dim(*pair) for pair in pairs)[::-1]


def _expanded_items(call: Call, sizes: Sizes) -> Any:
    data = item_array(call.input(0))
    return None if data is None else np.broadcast_to(data, sizes)


define(
    "Expand",
    Shapes(shape="[rank]"),
    at_least(0, "shape"),
    Holds("broadcast(input, items(shape))", "the input does not broadcast to that shape"),
    shape=_expanded,
    fold=_expanded_items,
    adapters={1: short_vector},
)

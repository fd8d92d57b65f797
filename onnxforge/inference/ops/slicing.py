"""Operators that cut, join, pad or repeat a tensor."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import POSITIVE, words
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import Sizes, item_array, small_sizes, with_items
from onnxforge.inference.facts import Dim, Shape, ValueFacts, better_dim, merge, with_shape
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import (
    SPLIT_SUM,
    at_least,
    axes_of,
    clash,
    distinct_axes,
    known_shapes,
)
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    MISSING_ATTRIBUTE,
    OPERAND_VALUE,
    OUTPUT_COUNT,
    SHAPE_MISMATCH,
    Problem,
)
from onnxforge.inference.rows import Holds, Let, Shapes
from onnxforge.wording import count_of

# Exporters slice "to the end" with the largest 32-bit or 64-bit integer.
_TO_THE_END = 2**31 - 1


def _sliced_axes(call: Call) -> list[tuple[int, Dim, Dim, Dim]] | None:
    """The axis, start, end and step of each cut of a Slice, if at least the axes are known."""
    starts, ends = call.items("starts"), call.items("ends")
    axes = call.integers("axes") if call.has("axes") else range(len(starts or ends or ()))
    if not axes:
        return None
    unknown = (None,) * len(axes)
    steps = call.items("steps") if call.has("steps") else (1,) * len(axes)
    return list(zip(axes, starts or unknown, ends or unknown, steps or unknown, strict=False))


def _slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Going backwards it clamps its start, as Python does not."""
    start, end = (place + size if place < 0 else place for place in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _sliced(call: Call) -> Shape | None:
    source, cuts = call.input(0).shape, _sliced_axes(call)
    if source is None:
        return None
    if cuts is None:
        return (None,) * len(source)
    shape = list(source)
    for axis, start, end, step in cuts:
        match shape[axis], start, end, step:
            case int(size), int(first), int(last), int(stride):
                shape[axis] = len(_slice_range(size, first, last, stride))
            case size, 0, last, 1 if last == size or (
                isinstance(last, int) and last >= _TO_THE_END
            ):
                pass
            case _:
                shape[axis] = None
    return tuple(shape)


def _sliced_items(call: Call, sizes: Sizes) -> Any:
    data, cuts = item_array(call.input(0)), _sliced_axes(call)
    if data is None or cuts is None:
        return None
    for axis, start, end, step in cuts:
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(step, int)):
            return None
        taken = np.array(list(_slice_range(data.shape[axis], start, end, step)), np.intp)
        data = np.take(data, taken, axis)
    return data


def _slice_outputs(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    """onnx's shape is dropped: 1.21 takes axes that it cannot see for the default ones."""
    return [merge(outputs[0].without_shape(), with_shape(outputs[0], _sliced(call)))]


define(
    "Slice",
    Shapes(starts="[count]", ends="[count]", axes="[count]", steps="[count]"),
    Holds("count <= len(data)", "data has only {len(data)} axes to slice"),
    axes_of("data", "axes"),
    distinct_axes("len(data)"),
    Holds("not 0 in items(steps)", "a step cannot be 0", rule=OPERAND_VALUE),
    outputs=_slice_outputs,
    fold=_sliced_items,
)


def _check_split(call: Call) -> Iterator[Problem]:
    parts = len(call.node.output)
    outputs = f"the node has {count_of(parts, 'output')}"
    sizes, shape = call.items("split"), call.input(0).shape
    if call.has("split") and call.has("num_outputs"):
        yield Problem(ATTRIBUTE_VALUE, "Split takes the input split or num_outputs, but not both")
    elif sizes and len(sizes) != parts:
        yield Problem(OUTPUT_COUNT, f"{call.quote('split')}, but {outputs}")
    elif call.has("num_outputs") and call.attributes["num_outputs"] != parts:
        yield Problem(OUTPUT_COUNT, f"{call.quote('num_outputs')}, but {outputs}")
    elif call.has("split") or call.has("num_outputs"):
        return
    elif call.operator.since >= 18:
        yield Problem(
            MISSING_ATTRIBUTE, "Split needs the attribute 'num_outputs' or the input split"
        )
    elif shape and isinstance(size := shape[call.attributes.get("axis", 0)], int) and size % parts:
        text = f"{size} does not divide into {parts} equal parts, so give their sizes in split"
        yield Problem(SHAPE_MISMATCH, f"{call.describe(0)} and {outputs}: {text}")


def _split_outputs(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    data, axis = item_array(call.input(0)), call.attributes.get("axis", 0)
    lengths = [sizes[axis] for value in outputs if (sizes := small_sizes(value))]
    if data is None or len(lengths) != len(outputs):
        return outputs
    return list(map(with_items, outputs, np.split(data, np.cumsum(lengths[:-1], dtype=int), axis)))


define(
    "Split",
    Shapes(split="[parts]"),
    axes_of("input"),
    at_least(0, "split"),
    Holds("sum(items(split)) == input[axis]", SPLIT_SUM, when="len(items(split)) > 0"),
    attributes={"num_outputs": POSITIVE},
    check=_check_split,
    outputs=_split_outputs,
)


def _check_concat(call: Call) -> Iterator[Problem]:
    shapes = known_shapes(call)
    if not shapes:
        return
    joined, (first, rank) = call.attributes.get("axis", 1), (shapes[0][0], len(shapes[0][1]))
    fixed: dict[int, tuple[int, int]] = {}
    for index, shape in shapes:
        if len(shape) != rank:
            yield clash(call, first, index, "their ranks must be equal")
    if not -rank <= joined < rank:
        valid = f"it must lie in [{-rank}, {rank - 1}]" if rank else "a scalar has none"
        message = f"axis is {joined} and {call.describe(first)}: that is not an axis; {valid}"
        yield Problem(ATTRIBUTE_VALUE if rank else SHAPE_MISMATCH, message)
        return
    for index, shape in shapes:
        for axis, size in enumerate(shape):
            if isinstance(size, int) and axis != joined % rank:
                other, expected = fixed.setdefault(axis, (index, size))
                if size != expected:
                    text = f"the sizes on axis {axis}, {expected} and {size}, differ"
                    yield clash(call, other, index, f"{text}; only those on axis {joined} may")


def _joined(call: Call) -> Shape | None:
    shapes = [value.shape for _, value in call.operands()]
    known = [shape for shape in shapes if shape is not None]
    if not known:
        return None
    shape = [reduce(better_dim, reversed(sizes)) for sizes in zip(*known, strict=True)]
    axis = call.attributes.get("axis", 1)
    shape[axis] = symbols.total(None if part is None else part[axis] for part in shapes)
    return tuple(shape)


def _joined_items(call: Call, sizes: Sizes) -> Any:
    parts = [part for _, value in call.operands() if (part := item_array(value)) is not None]
    if len(parts) != len(call.inputs):
        return None
    return np.concatenate(parts, call.attributes.get("axis", 1))


define("Concat", check=_check_concat, shape=_joined, fold=_joined_items)


def _tiled(call: Call) -> Shape | None:
    source, repeats = call.input(0).shape, call.items("repeats")
    if source is None or repeats is None:
        return None
    return tuple(map(symbols.multiply, source, repeats))


def _tiled_items(call: Call, sizes: Sizes) -> Any:
    data, repeats = item_array(call.input(0)), call.integers("repeats")
    return None if data is None or not repeats or not data.size else np.tile(data, repeats)


define(
    "Tile",
    Shapes(repeats="[len(input)]"),
    at_least(0, "repeats", "a count"),
    shape=_tiled,
    fold=_tiled_items,
)


def _padded(call: Call) -> Shape | None:
    source, pads = call.input(0).shape, call.items("pads")
    if source is None:
        return None
    axes = call.integers("axes") if call.has("axes") else range(len(source))
    if pads is None or axes is None:
        return (None,) * len(source)
    shape = list(source)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = symbols.total([before, after, shape[axis]])
    return tuple(shape)


def _check_padding_source(call: Call) -> Iterator[Problem]:
    """Every mode but constant copies from the data, which must have enough to copy."""
    mode, shape, pads = call.attributes["mode"], call.input(0).shape, call.integers("pads")
    if mode == "constant" or shape is None or not pads:
        return
    axes = call.integers("axes") if call.has("axes") else range(len(shape))
    for axis, before, after in zip(axes or (), pads, pads[len(axes or ()) :], strict=False):
        size, widest = shape[axis], max(before, after)
        facts = f"{call.describe(0)}, {call.quote('pads')} and {call.quote('mode')}"
        if size == 0 and widest > 0:
            yield Problem(
                SHAPE_MISMATCH, f"{facts}: axis {axis} is empty, so it has nothing to copy"
            )
        elif mode == "reflect" and isinstance(size, int) and widest >= max(size, 1):
            text = f"axis {axis} has size {size}, so at most {size - 1} can be reflected"
            yield Problem(SHAPE_MISMATCH, f"{facts}: {text}")


def _int64(call: Call, value: ValueFacts) -> ValueFacts:
    """The schema takes int32 too, but onnx reads only int64."""
    return value._replace(dtype=TensorProto.INT64)


define(
    "Pad",
    axes_of("data", "axes"),
    distinct_axes("len(data)"),
    Let(padded_axes="axes[0] if has(axes) else len(data)"),
    Shapes(pads="[2 * padded_axes]", constant_value="[] | [1] | [0]"),
    Holds(
        "len(pads) == 2 * padded_axes",
        "pads must have two items for each axis",
        when="opset < 11",
        rule=ATTRIBUTE_VALUE,
    ),
    attributes={"mode": words("constant reflect edge", since={"wrap": 19})},
    check=_check_padding_source,
    shape=_padded,
    adapters={3: _int64},
    misjudged=lambda call: call.has("axes") and call.input(3).dtype != TensorProto.INT64,
)

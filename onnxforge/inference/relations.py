"""Demands that a table row cannot state, because they range over any number of inputs or axes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping

from onnx import TensorProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import FLOAT_TYPES, Shape, unequal
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    INPUT_COUNT,
    MISSING_ATTRIBUTE,
    OUTPUT_COUNT,
    SHAPE_MISMATCH,
    Problem,
    counted,
)
from onnxforge.inference.reshape import check_reshape

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


def _shapes(call: Call) -> list[tuple[int, Shape]]:
    return [(index, value.shape) for index, value in call.operands() if value.shape is not None]


def _clash(call: Call, first: int, second: int, text: str) -> Problem:
    facts = " and ".join(map(call.describe, dict.fromkeys([first, second])))
    return Problem(SHAPE_MISMATCH, f"{facts}: {text}")


def _broadcast(call: Call) -> Iterator[Problem]:
    if call.operator.since < 7:
        return
    fixed: dict[int, tuple[int, int]] = {}
    for index, shape in _shapes(call):
        for axis, size in enumerate(shape, -len(shape)):
            if isinstance(size, int) and size != 1:
                first, expected = fixed.setdefault(axis, (index, size))
                if size != expected:
                    text = f"the sizes on axis {axis}, {expected} and {size}, do not broadcast"
                    yield _clash(
                        call, first, index, f"{text}; they must be equal, or one must be 1"
                    )


def _modulo(call: Call) -> Iterator[Problem]:
    yield from _broadcast(call)
    is_float = call.input(0).dtype in (*FLOAT_TYPES, TensorProto.BFLOAT16)
    if is_float and call.operator.since < 28 and not call.attributes["fmod"]:
        text = "floats need fmod to be 1; opset 28 allows 0"
        yield Problem(ATTRIBUTE_VALUE, f"{call.describe(0)} and fmod is 0: {text}")


def _concat(call: Call) -> Iterator[Problem]:
    shapes = _shapes(call)
    if not shapes:
        return
    joined, (first, rank) = call.attributes.get("axis", 1), (shapes[0][0], len(shapes[0][1]))
    fixed: dict[int, tuple[int, int]] = {}
    for index, shape in shapes:
        if len(shape) != rank:
            yield _clash(call, first, index, "their ranks must be equal")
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
                    yield _clash(call, other, index, f"{text}; only those on axis {joined} may")


def _squeeze(call: Call) -> Iterator[Problem]:
    shape = call.input(0).shape
    for axis in call.integers("axes") or ():
        if shape is not None and unequal(shape[axis], 1):
            text = f"axis {axis} has size {shape[axis]}, and only a size of 1 can be squeezed"
            yield Problem(SHAPE_MISMATCH, f"{call.describe(0)} and {call.quote('axes')}: {text}")


def _split(call: Call) -> Iterator[Problem]:
    parts = len(call.node.output)
    outputs = f"the node has {counted(parts, 'output')}"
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


def _coordinates(call: Call) -> Iterator[Problem]:
    """Constant indices of GatherND and ScatterND, whose last axis runs over the axes of data."""
    data, indices = call.input(0), call.input(1)
    if data.shape is None or not indices.contents or not indices.shape:
        return
    first, depth = call.attributes.get("batch_dims", 0), indices.shape[-1]
    assert isinstance(depth, int)  # Contents come only with a known shape.
    for position, item in enumerate(indices.contents):
        axis = first + position % depth
        size = data.shape[axis]
        if isinstance(item, int) and isinstance(size, int) and not -size <= item < size:
            yield Problem(
                INDEX_OUT_OF_RANGE,
                f"{call.quote('indices')} and {call.describe(0)}: {item} is not an index of "
                f"axis {axis}; it must lie in [{-size}, {size - 1}]",
            )


def _einsum(call: Call) -> Iterator[Problem]:
    equation = call.quote("equation")
    match = _EQUATION.fullmatch(call.attributes["equation"].replace(" ", ""))
    if match is None:
        yield Problem(ATTRIBUTE_VALUE, f"{equation}: it must have the form 'ij,jk->ik'")
        return
    terms, result = match[1].split(","), (match[2] or "").replace(".", "")
    if len(set(result)) != len(result) or not set(result) <= set(match[1]):
        text = "each letter of the result must stand there once, and come from an input"
        yield Problem(ATTRIBUTE_VALUE, f"{equation}: {text}")
    elif len(terms) != len(call.inputs):
        text = f"it has {counted(len(terms), 'term')} for {counted(len(call.inputs), 'input')}"
        yield Problem(INPUT_COUNT, f"{equation}: {text}")
    else:
        yield from _einsum_sizes(call, terms)


def _einsum_sizes(call: Call, terms: list[str]) -> Iterator[Problem]:
    fixed: dict[str, tuple[int, int]] = {}
    for index, shape in _shapes(call):
        before, ellipsis, after = terms[index].partition("...")
        spare = len(shape) - len(before) - len(after)
        if spare < 0 or (spare and not ellipsis):
            yield _clash(call, index, index, f"its rank does not fit the term '{terms[index]}'")
            return
        labels = [*before, *(f"...[{axis}]" for axis in range(-spare, 0)), *after]
        for label, size in zip(labels, shape, strict=True):
            if isinstance(size, int) and size != 1:
                first, expected = fixed.setdefault(label, (index, size))
                if size != expected:
                    text = f"the sizes of '{label}', {expected} and {size}, differ"
                    yield _clash(call, first, index, text)


def _optimizer(roles: int) -> Callable[[Call], Iterator[Problem]]:
    """After R and T come the tensors, then their gradients, then each kind of state."""

    def check(call: Call) -> Iterator[Problem]:
        count, spare = divmod(len(call.inputs) - 2, roles)
        if spare:
            text = f"{call.operator.name} takes R, T and {roles} inputs for each tensor"
            yield Problem(INPUT_COUNT, f"{text}, but the node has {len(call.inputs)}")
        for index, shape in _shapes(call):
            if index < 2 and any(unequal(size, 1) for size in shape):
                yield _clash(call, index, index, "it must be a scalar")
            first = 2 + (index - 2) % max(count, 1)
            pairs = zip(reversed(shape), reversed(call.input(first).shape or ()), strict=False)
            if index >= 2 and any(unequal(*pair) and 1 not in pair for pair in pairs):
                yield _clash(call, first, index, "they belong to one tensor, so must broadcast")

    return check


def _position(call: Call) -> Iterator[Problem]:
    length = call.input(0).length
    if length is None:
        return
    last = length if call.operator.name == "SequenceInsert" else length - 1
    for position in call.integers("position") or ():
        if not -length <= position <= last:
            facts = f"{call.quote('position')} and {call.label(0)} has {counted(length, 'item')}"
            valid = f"it must lie in [{-length}, {last}]" if last >= 0 else "there is none"
            yield Problem(INDEX_OUT_OF_RANGE, f"{facts}: that is not a position; {valid}")


def _fill_value(call: Call) -> Iterator[Problem]:
    value = call.attributes.get("value")
    if value is not None and math.prod(value.dims) != 1:
        message = f"attribute value has the shape {list(value.dims)}, but must be [1]"
        yield Problem(ATTRIBUTE_VALUE, message)


#: These run after the operator's rows, which they trust. Only the first problem counts.
RELATIONS: Mapping[str, Callable[[Call], Iterator[Problem]]] = {
    **dict.fromkeys(
        (
            *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mean", "Sum"),
            *("And", "Or", "Xor", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
            *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Where", "StringConcat"),
        ),
        _broadcast,
    ),
    "Adagrad": _optimizer(3),
    "Adam": _optimizer(4),
    "Concat": _concat,
    "ConstantOfShape": _fill_value,
    "Einsum": _einsum,
    "GatherND": _coordinates,
    "Mod": _modulo,
    "Momentum": _optimizer(3),
    "Reshape": check_reshape,
    "ScatterND": _coordinates,
    **dict.fromkeys(("SequenceAt", "SequenceErase", "SequenceInsert"), _position),
    "Split": _split,
    "Squeeze": _squeeze,
}

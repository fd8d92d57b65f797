"""Operators that run a subgraph, and those of sequences and optionals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TypeProto

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    axis_in,
    integer,
    integers,
    kernel,
)
from onnxforge.tensors.dtypes import DTYPES


@kernel("If")
def _if(node: KernelNode, condition: Array) -> tuple[Any, ...]:
    return tuple(node["then_branch" if condition.item() else "else_branch"].call([]))


@kernel("Loop")
def _loop(
    node: KernelNode, limit: Array | None = None, condition: Array | None = None, *carried: Any
) -> tuple[Any, ...]:
    if limit is None and condition is None:
        raise NotImplementedError("without a trip count and a condition, it never ends")
    body, count = node["body"], len(carried)
    going = np.array(True) if condition is None else condition
    rows: list[list[Array]] = []
    while limit is None or len(rows) < integer(limit):
        if condition is not None and not going.item():
            break
        going, *results = body.call([np.array(len(rows), np.int64), going, *carried])
        carried = tuple(results[:count])
        rows.append(results[count:])
    declared = body.body.proto.output[1 + count :]
    return *carried, *(_stacked(rows, i, info.type) for i, info in enumerate(declared))


def _stacked(rows: Sequence[Sequence[Array]], index: int, declared: TypeProto) -> Array:
    """Return one scan output. After no iteration, only the body's declaration gives its type."""
    if rows:
        return np.stack([row[index] for row in rows])
    tensor = declared.tensor_type
    known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    if not known or tensor.elem_type not in DTYPES:
        raise NotImplementedError("it never iterates, and the type of a scan output is not given")
    shape = [0, *(dim.dim_value for dim in tensor.shape.dim)]
    return np.empty(shape, DTYPES[tensor.elem_type].numpy)


def _scan_rows(body: Any, state: Sequence[Any], scanned: Sequence[Array]) -> list[Any]:
    """Return the last state and the scan outputs, for inputs that are scanned along axis 0."""
    if len({len(values) for values in scanned}) > 1:
        raise ValueError("its scan inputs differ in length")
    count, rows = len(state), []
    for step in range(len(scanned[0])):
        results = body.call([*state, *(values[step, ...] for values in scanned)])
        state = results[:count]
        rows.append(results[count:])
    declared = body.body.proto.output[count:]
    return [*state, *(_stacked(rows, i, info.type) for i, info in enumerate(declared))]


@kernel("Scan", since=9)
def _scan(node: KernelNode, *inputs: Array) -> tuple[Any, ...]:
    count = len(inputs) - node["num_scan_inputs"]

    def setting(name: str, index: int) -> int:
        return int(node[name][index]) if node.get(name) else 0

    scanned = []
    for index, values in enumerate(inputs[count:]):
        moved = np.moveaxis(values, setting("scan_input_axes", index), 0)
        scanned.append(moved[::-1] if setting("scan_input_directions", index) else moved)
    results = _scan_rows(node["body"], inputs[:count], scanned)
    for index, values in enumerate(results[count:]):
        ordered = values[::-1] if setting("scan_output_directions", index) else values
        results[count + index] = np.moveaxis(ordered, 0, setting("scan_output_axes", index))
    return tuple(results)


@kernel("Scan", until=8)
def _scan_batches(node: KernelNode, lengths: Array | None, *inputs: Array) -> tuple[Any, ...]:
    count = len(inputs) - node["num_scan_inputs"]
    if any(length != inputs[count].shape[1] for length in integers(lengths)):
        raise NotImplementedError("the padding after a short sequence is undefined")
    directions = node.get("directions") or [0] * node["num_scan_inputs"]
    batches = []
    for batch in range(len(inputs[count])):
        pairs = zip(inputs[count:], directions, strict=True)
        scanned = [values[batch, :: -1 if backward else 1] for values, backward in pairs]
        state = [values[batch, ...] for values in inputs[:count]]
        batches.append(_scan_rows(node["body"], state, scanned))
    return tuple(np.stack(column) for column in zip(*batches, strict=True))


@kernel("SequenceMap")
def _sequence_map(node: KernelNode, *inputs: Any) -> tuple[Any, ...]:
    if len({len(value) for value in inputs if isinstance(value, list)}) > 1:
        raise ValueError("its sequences differ in length")
    rows = [
        node["body"].call([value[index] if isinstance(value, list) else value for value in inputs])
        for index in range(len(inputs[0]))
    ]
    return tuple([row[index] for row in rows] for index in range(len(node.outputs)))


@kernel("SequenceEmpty SequenceConstruct")
def _sequence(node: KernelNode, *tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def _length(node: KernelNode, sequence: list[Array]) -> int:
    return len(sequence)


@kernel("SequenceAt")
def _at(node: KernelNode, sequence: list[Array], position: Array) -> Array:
    return sequence[integer(position)]


@kernel("SequenceInsert")
def _insert(
    node: KernelNode, sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    index = len(sequence) if position is None else integer(position)
    if abs(index) > len(sequence):
        raise ValueError(f"position {index} is out of range")
    return [*sequence[:index], tensor, *sequence[index:]]


@kernel("SequenceErase")
def _erase(node: KernelNode, sequence: list[Array], position: Array | None = None) -> list[Array]:
    rest = list(sequence)
    del rest[-1 if position is None else integer(position)]
    return rest


@kernel("ConcatFromSequence")
def _concat(node: KernelNode, sequence: list[Array]) -> Array:
    if node["new_axis"]:
        return np.stack(sequence, node["axis"])
    return np.concatenate(sequence, node["axis"])


@kernel("SplitToSequence")
def _split(node: KernelNode, x: Array, split: Array | None = None) -> list[Array]:
    axis = axis_in(x.ndim, node["axis"])
    length = x.shape[axis]
    if split is not None and split.ndim:
        if split.sum() != length or (split < 0).any():
            raise ValueError(f"the parts do not add up to {length}")
        return np.split(x, np.cumsum(split)[:-1], axis)
    size = 1 if split is None else integer(split)
    parts = np.split(x, range(size, length, size), axis) if length else []
    return (
        [part.squeeze(axis) for part in parts] if split is None and not node["keepdims"] else parts
    )


# An optional is its value, or None.
@kernel("Optional Identity")
def _same(node: KernelNode, value: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def _has_element(node: KernelNode, value: Any = None) -> bool:
    return value is not None


@kernel("OptionalGetElement")
def _get_element(node: KernelNode, value: Any) -> Any:
    if value is None:
        raise ValueError("its input is empty")
    return value

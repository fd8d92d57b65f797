"""Decides whether a weight can be pruned, along which axis, and what zero is for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.operators import Passes
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import decode
from onnxforge.weights.analysis import Analysis, QuantParameter, Use, Weight
from onnxforge.weights.dataflow import FlatNode
from onnxforge.weights.kernel import SparsityPattern
from onnxforge.weights.stored_values import StoredValues
from onnxforge.wording import describe_size

MAX_PARAMETER_BYTES = 2**30
"""The scale and the zero point of the weight being pruned are held whole."""

_FLOAT8 = ("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz")
_PACKED = ("int4", "uint4", "float4e2m1", "int2", "uint2")
_PRUNABLE = {"float64", "float32", "float16", "bfloat16", *_FLOAT8, "int8", "uint8", *_PACKED}
_LONGEST_ROW = 1 << 16


class NotPrunableError(Exception):
    """A weight cannot have the pattern. The message says why, for its report."""


@dataclass(frozen=True, eq=False)
class Channels:
    """A scale or a zero point, with a value for each element of the weight that it belongs to."""

    array: NDArray[Any]
    shape: tuple[int, ...]  # the weight's
    blocks: tuple[int, ...]  # along each axis, how many of the weight's elements share one of ours

    def over(self, ranges: Sequence[range]) -> NDArray[Any]:
        """The values for these ranges of the flattened weight, or a single one for all."""
        if self.array.size == 1:
            return self.array.reshape(1)
        return np.concatenate([self._over(span) for span in ranges])

    def at(self, flat: NDArray[Any]) -> NDArray[Any]:
        """The values for these elements of the flattened weight."""
        return self._rows(np.unravel_index(flat, self.shape))

    def same_as(self, other: Channels) -> bool:
        """Whether both give each element the same value."""
        return self.blocks == other.blocks and np.array_equal(self.array, other.array)

    def _over(self, span: range) -> NDArray[Any]:
        # Indexing each element is slow, so the trailing axes are spread as whole rows.
        rank = len(self.shape)
        split = next(n for n in range(rank + 1) if math.prod(self.shape[n:]) <= _LONGEST_ROW)
        row = math.prod(self.shape[split:])
        first, stop = span.start // row, -(-span.stop // row)
        rows = self.array[None]
        if split:
            rows = self._rows(np.unravel_index(np.arange(first, stop), self.shape[:split]))
        for axis in range(split, rank):
            if 1 < self.blocks[axis] < self.shape[axis]:
                rows = rows.take(np.arange(self.shape[axis]) // self.blocks[axis], axis - rank)
        flat = np.broadcast_to(rows, (stop - first, *self.shape[split:])).reshape(-1)
        return flat[span.start - first * row : span.stop - first * row]

    def _rows(self, coordinates: Sequence[NDArray[Any]]) -> NDArray[Any]:
        index = tuple(at // n for at, n in zip(coordinates, self.blocks, strict=False))
        return np.asarray(self.array[index])


@dataclass(frozen=True)
class PatternLayout:
    """How a pattern lies over a weight. Without a zero point, zero is zero."""

    pattern: SparsityPattern
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    axis: int
    zero_point: Channels | None = None
    scale: Channels | None = None

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def stride(self) -> int:
        """How many elements lie between the members of a group."""
        return math.prod(self.shape[self.axis + 1 :])

    @property
    def slab(self) -> int:
        """The length of the shortest run of elements that holds only whole groups."""
        return self.stride * self.pattern.group


def summing_uses(weight: Weight) -> list[Use]:
    """The uses that sum over one of a weight's axes."""
    return [use for use in weight.uses if use.summed_axis is not None]


def counts_from_zero(weight: Weight) -> bool:
    """Whether every user takes the stored numbers as they are, with no zero point or packing."""
    return not any(use.route.quantization or is_block_packed(use) for use in weight.uses)


def agreed_axis(weight: Weight, pattern: SparsityPattern) -> int:
    """The axis to prune, if all users of a weight allow it. No values are read."""
    summing = summing_uses(weight)
    others = ", ".join(sorted({use.op_type for use in weight.uses if use.summed_axis is None}))
    if not summing:
        raise NotPrunableError(f"goes to {others}, with no axis to prune" if others else "unused")
    if others:
        raise NotPrunableError(f"also used by {others}")
    axes = sorted({use.summed_axis or 0 for use in summing})
    if len(axes) > 1:
        raise NotPrunableError(f"its users sum over different axes: {' and '.join(map(str, axes))}")
    return _checked_axis(weight, summing[0], pattern)


def pruning_layout(weight: Weight, analysis: Analysis, pattern: SparsityPattern) -> PatternLayout:
    """The layout that all users of a weight agree on."""
    agreed_axis(weight, pattern)
    routes = {use.node if is_block_packed(use) else use.route: use for use in weight.uses}
    first, *rest = (layout_for(use, weight, analysis, pattern) for use in routes.values())
    for other in rest:
        ours, theirs = first.zero_point, other.zero_point
        if other.shape != first.shape:
            raise NotPrunableError("its users unpack it in different ways")
        if not (ours.same_as(theirs) if ours and theirs else ours is theirs):
            raise NotPrunableError("its users have different zero points")
    return first


def layout_for(
    use: Use, weight: Weight, analysis: Analysis, pattern: SparsityPattern
) -> PatternLayout:
    """The layout that one summing use of a weight asks for."""
    axis = _checked_axis(weight, use, pattern)
    if use.node is not None and is_block_packed(use):
        return _block_packed_layout(use.node, weight.stored, analysis, pattern)
    dtype, shape = dtype_of(weight.stored.data_type).numpy, weight.stored.shape
    if use.route.quantization is not Passes.DEQUANTIZED:
        return PatternLayout(pattern, dtype, shape, axis)
    zero_point = _zero_point(use.route.zero_point, analysis, dtype, shape)
    return PatternLayout(
        pattern, dtype, shape, axis, zero_point, _scale(use.route.scale, analysis, shape)
    )


def is_block_packed(use: Use) -> bool:
    """Whether a tensor of bytes is read as rows of narrow weights, in blocks with a scale each."""
    return use.op_type == "MatMulNBits"


def _block_packed_layout(
    node: FlatNode, stored: StoredValues, analysis: Analysis, pattern: SparsityPattern
) -> PatternLayout:
    """The layout of MatMulNBits' weight once it is unpacked: N rows, of K and some padding."""
    rows, bits, block = node.integer("N"), node.integer("bits", 4), node.integer("block_size")
    if node.input(4) is not None:
        raise NotPrunableError("g_idx reorders its blocks")
    if node.integer("weight_prepacked"):
        raise NotPrunableError("it is prepacked for one kernel")
    if bits not in (2, 4, 8) or block <= 0 or rows <= 0 or stored.sparse is not None:
        raise NotPrunableError("its packing is unknown")
    dtype, blocks = dtype_of(f"uint{bits}"), -(-node.integer("K") // block)
    shape = (rows, blocks * block)
    if dtype.raw_size(math.prod(shape)) != stored.size or shape[1] % pattern.group:
        raise NotPrunableError("its blocks do not fit its shape and the pattern")

    def per_block(position: int, name: str) -> NDArray[Any] | None:
        if (edge := node.input(position)) is None:
            return None
        values = _parameter_values(QuantParameter(edge, (), 0, 0), analysis)
        if values is None:
            raise NotPrunableError(f"its {name} is not stored in the model")
        if values.dtype == np.uint8:  # Each row is packed into whole bytes.
            values = decode(values.tobytes(), dtype, [values.size * 8 // bits])
        if values.size % rows or values.size < rows * blocks:
            raise NotPrunableError(f"its {name} does not fit its shape")
        return values.reshape(rows, -1)[:, :blocks]

    scales, zeros = per_block(2, "scale"), per_block(3, "zero point")
    zeros = np.full((rows, blocks), 1 << bits - 1) if zeros is None else zeros
    zero_point = Channels(_as_zero_point(zeros, dtype.numpy), shape, (1, block))
    scale = None if scales is None else Channels(scales.astype(np.float32), shape, (1, block))
    return PatternLayout(pattern, dtype.numpy, shape, 1, zero_point, scale)


def stored_parameter(parameter: QuantParameter | None, analysis: Analysis) -> StoredValues | None:
    """The tensor that holds the numbers of a scale or a zero point, if the model has one."""
    source = analysis.sources.get(parameter.edge) if parameter else None
    if source is None or source.stored.is_stripped or source.stored.sparse is not None:
        return None
    stored = source.stored
    is_numeric = stored.dtype is not None and stored.dtype.kind in ("float", "int", "uint")
    return stored if is_numeric and stored.count else None


def _parameter_values(parameter: QuantParameter | None, analysis: Analysis) -> NDArray[Any] | None:
    stored = stored_parameter(parameter, analysis)
    if stored is None:
        return None
    if stored.size > MAX_PARAMETER_BYTES:
        raise NotPrunableError(
            f"its scale or zero point is over {describe_size(MAX_PARAMETER_BYTES)}"
        )
    return decode(stored.payload.read(), dtype_of(stored.data_type), stored.dims)


def _checked_axis(weight: Weight, use: Use, pattern: SparsityPattern) -> int:
    stored, axis = weight.stored, use.summed_axis or 0
    if stored.dtype is None or stored.dtype.name not in _PRUNABLE:
        raise NotPrunableError("its dtype cannot be pruned")
    if min(stored.shape) <= 0:
        raise NotPrunableError("empty")
    if stored.sparse is not None and stored.dtype.bits < 8:
        raise NotPrunableError("it is a sparse tensor of packed values")
    length = use.node.integer("K") if use.node and is_block_packed(use) else stored.shape[axis]
    if length % pattern.group:
        raise NotPrunableError(f"axis {axis} has length {length}, no multiple of {pattern.group}")
    return axis


def _zero_point(
    parameter: QuantParameter | None,
    analysis: Analysis,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
) -> Channels | None:
    if parameter is None:
        return None
    values = _parameter_values(parameter, analysis)
    if values is None:
        raise NotPrunableError("its zero point is not stored in the model")
    values = _as_zero_point(values, dtype)
    if not values.any():
        return None
    channels = _spread(values, parameter, shape)
    if channels is None:
        raise NotPrunableError("its zero point does not fit its shape")
    return channels


def _as_zero_point(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype != dtype:
        wanted = values.astype(np.float64)
        with np.errstate(all="ignore"):
            values = wanted.astype(dtype)
        if not np.array_equal(values.astype(np.float64), wanted):
            raise NotPrunableError("its dtype cannot hold its zero point")
    return values


def _scale(
    parameter: QuantParameter | None, analysis: Analysis, shape: tuple[int, ...]
) -> Channels | None:
    """The scale, where it makes some elements count for more than others."""
    values = _parameter_values(parameter, analysis)
    if parameter is None or values is None or values.size == 1:
        return None
    return _spread(values.astype(np.float32, copy=False), parameter, shape)


def _spread(
    values: NDArray[Any], parameter: QuantParameter, shape: tuple[int, ...]
) -> Channels | None:
    """Line a parameter up with the weight as stored, or give None if it does not fit."""
    rank = len(shape)
    if (values == values.flat[0]).all():
        return Channels(values.reshape(-1)[:1].reshape((1,) * rank), shape, shape)
    if not -rank <= parameter.axis < rank or values.ndim > rank:
        return None
    axis = parameter.axis % rank
    after = rank - 1 - axis if values.ndim == 1 else 0
    seen = values.reshape((1,) * (rank - values.ndim - after) + values.shape + (1,) * after)
    array = seen.transpose(np.argsort(parameter.axes))
    blocks = [length if ours == 1 else 1 for length, ours in zip(shape, array.shape, strict=True)]
    if parameter.block_size > 0:
        blocks[parameter.axes[axis]] = parameter.block_size
    if array.shape != tuple(-(-length // n) for length, n in zip(shape, blocks, strict=True)):
        return None
    return Channels(array, shape, tuple(blocks))

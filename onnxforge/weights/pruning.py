"""Prunes a weight to a pattern, or checks it against one, a block at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.system.allocator import keep_freed_memory
from onnxforge.system.payloads import Buffer, MemoryPayload, Payload, StreamedPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import decode, encode
from onnxforge.weights.analysis import Weight
from onnxforge.weights.batches import Batch
from onnxforge.weights.kernel import fits, survivors, too_many_nonzero
from onnxforge.weights.prune_axis import Channels, NotPrunableError, PatternLayout
from onnxforge.weights.stored_values import StoredValues

# Elements handled at once: few enough that a block and its temporaries stay in the cache.
BLOCK = 1 << 17
# A slab of more elements than this is never held whole.
LARGEST_SLAB = 1 << 21

# Below this, too many of a block's squares may have been lost to underflow.
_LEAST_ENERGY = 1e-20
_NATIVE_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

_Elements = NDArray[Any]


@dataclass(frozen=True)
class _PruningBlock:
    """Whole groups of a tensor: their bit patterns, and the flat ranges that they come from."""

    bits: _Elements
    ranges: Sequence[range]
    stride: int


@dataclass(slots=True)
class Energy:
    """The squared magnitude of a tensor's finite values, before and after pruning."""

    before: float = 0.0
    after: float = 0.0

    @property
    def share(self) -> float | None:
        """The share that is left, if it can be told."""
        if not 0 < self.before < math.inf:
            return None
        return round(self.after / self.before, 4)


def has_pattern(stored: StoredValues, layout: PatternLayout) -> bool:
    """Whether a weight is sparse already. Reading stops at the first dense group."""
    if stored.sparse is None:
        return _is_sparse(_unpacked(stored.payload, layout), layout)
    groups, grouped_layout, _ = _gather_groups(stored, layout)
    return groups.size == 0 or _is_sparse(groups, grouped_layout)


def prune(stored: StoredValues, plan: Callable[[], PatternLayout]) -> Energy:
    """Give a weight the pattern. The energy is known once its new values have been read.

    `plan` is called only then, so that the scales of all weights are not in memory at once.
    """
    energy = Energy()
    if stored.sparse is None:
        stored.replace(_pruned(stored.payload, plan, energy))
    elif stored.count:
        groups, layout, places = _gather_groups(stored, plan())
        data = _pruned(groups, lambda: layout, energy).read()
        stored.replace(
            MemoryPayload(np.frombuffer(data, _bit_type(layout.dtype))[places].tobytes())
        )
    return energy


def prune_batch(batch: Batch, layout: PatternLayout) -> Iterator[tuple[Weight, Energy]]:
    """Prune small weights that have no scale or zero point, all at once, as `prune` would.

    Those that may be sparse already, or have extreme values, are left as they are.
    """
    with np.errstate(all="ignore"):
        magnitudes = np.abs(_as_float(batch.rows))
        before = np.vecdot(magnitudes, magnitudes).astype(np.float64)
        is_usual = (before > _LEAST_ENERGY) & (before < math.inf)
        is_usual &= too_many_nonzero(magnitudes, layout.pattern)
        keep = survivors(magnitudes.reshape(-1), layout.pattern, layout.stride)
        keep = keep.reshape(magnitudes.shape)
        magnitudes *= keep
        energies = map(Energy, before.tolist(), np.vecdot(magnitudes, magnitudes).tolist())
    rows = batch.rows.view(_bit_type(layout.dtype)) * keep
    for weight, row, energy in compress(zip(batch.weights, rows, energies, strict=True), is_usual):
        weight.stored.replace_inline(row.tobytes())
        yield weight, energy


def _gather_groups(
    stored: StoredValues, layout: PatternLayout
) -> tuple[Payload, PatternLayout, _Elements]:
    """Lay the groups that a sparse tensor has entries in end to end, and place each entry."""
    if layout.zero_point is not None:
        raise NotPrunableError("it is a sparse tensor, whose gaps are not its zero point")
    flat = _flat_indices(stored, layout)
    position = flat // layout.stride % layout.pattern.group
    firsts, group = np.unique(flat - position * layout.stride, return_inverse=True)
    places = group * layout.pattern.group + position
    bits = np.zeros(firsts.size * layout.pattern.group, _bit_type(layout.dtype))
    bits[places] = np.frombuffer(stored.payload.read(), bits.dtype)
    scale = None
    if layout.scale is not None:
        scale = Channels(np.ones(bits.size, np.float32), bits.shape, (1,))
        scale.array[places] = layout.scale.at(flat)
    grouped_layout = replace(layout, shape=bits.shape, axis=0, scale=scale)
    return MemoryPayload(bits.view(np.uint8).data), grouped_layout, places


def _flat_indices(stored: StoredValues, layout: PatternLayout) -> _Elements:
    assert stored.sparse is not None
    indices = stored.model.array(stored.sparse.indices) if stored.count else np.zeros(0, np.int64)
    try:
        coordinates = indices.T if indices.ndim == 2 else np.unravel_index(indices, layout.shape)
        return np.ravel_multi_index(tuple(coordinates), layout.shape).reshape(stored.count)
    except (TypeError, ValueError) as error:
        raise ForgeError(
            f"{stored.model.label}: the indices of sparse tensor '{stored.name}' do not fit its "
            "shape and its values"
        ) from error


def _is_sparse(payload: Payload, layout: PatternLayout) -> bool:
    """Whether the bytes of a dense tensor have the pattern."""

    def block_fits(block: _PruningBlock) -> bool:
        return fits(_values(block, layout) != 0, layout.pattern, block.stride)

    if layout.slab <= LARGEST_SLAB:
        # A dense tensor nearly always gives itself away in its first slab.
        first = range(layout.slab)
        if not block_fits(_PruningBlock(_read(payload, layout, first), [first], layout.stride)):
            return False
        return all(map(block_fits, _blocks(payload, layout)))
    return all(
        block_fits(_strip(payload, layout, start, columns))
        for start in range(0, layout.size, layout.slab)
        for columns in _column_ranges(layout)
    )


def _pruned(payload: Payload, plan: Callable[[], PatternLayout], energy: Energy) -> Payload:
    """A tensor's bytes once pruned. They are worked out as they are read, and so is `energy`."""

    def produce() -> Iterator[Buffer]:
        layout = plan()
        pieces = _prune_blocks if layout.slab <= LARGEST_SLAB else _prune_slabs
        energy.before = energy.after = 0.0
        keep_freed_memory()
        pruned = pieces(_unpacked(payload, layout), layout, energy)
        if dtype_of(layout.dtype).bits < 8:
            return iter([encode(np.concatenate(list(pruned)).view(layout.dtype))])
        return (bits.view(np.uint8).data for bits in pruned)

    return StreamedPayload(payload.size, produce)


def _unpacked(payload: Payload, layout: PatternLayout) -> Payload:
    """The same values with whole bytes for each. Packed ones are held in memory."""
    dtype = dtype_of(layout.dtype)
    if dtype.bits >= 8:
        return payload
    return MemoryPayload(decode(payload.read(), dtype, [layout.size]).view(np.uint8).data)


def _prune_blocks(payload: Payload, layout: PatternLayout, energy: Energy) -> Iterator[_Elements]:
    is_plain = layout.dtype in _NATIVE_FLOATS and not (layout.zero_point or layout.scale)
    for block in _blocks(payload, layout):
        pruned = _prune_plain(block, layout, energy) if is_plain else None
        if pruned is None:
            pruned = _zero_the_rest(block, _choose(block, layout, energy), layout)
        yield pruned


def _prune_plain(block: _PruningBlock, layout: PatternLayout, energy: Energy) -> _Elements | None:
    """The usual case in few passes and one buffer. It gives None for extreme values."""
    values = block.bits.view(layout.dtype)
    with np.errstate(all="ignore"):
        before = float(np.dot(values, values))
        if not _LEAST_ENERGY < before < math.inf:
            return None
        work = np.abs(values)
        keep = survivors(work, layout.pattern, block.stride)
        bits: _Elements = work.view(block.bits.dtype)
        bits[:] = keep.view(np.uint8)
        bits *= block.bits
        energy.before += before
        energy.after += float(np.dot(work, work))
    return bits


def _prune_slabs(payload: Payload, layout: PatternLayout, energy: Energy) -> Iterator[_Elements]:
    """Prune slabs too large to hold: choose by strips of columns, then write row by row."""
    strips = _column_ranges(layout)
    for start in range(0, layout.size, layout.slab):
        chosen = []
        for columns in strips:
            keep = _choose(_strip(payload, layout, start, columns), layout, energy)
            chosen.append(np.packbits(keep.reshape(layout.pattern.group, -1), axis=1))
        for row in range(layout.pattern.group):
            first = start + row * layout.stride
            for columns, packed in zip(strips, chosen, strict=True):
                span = range(first + columns.start, first + columns.stop)
                keep = np.unpackbits(packed[row], count=len(span)).view(np.bool_)
                piece = _PruningBlock(_read(payload, layout, span), [span], len(span))
                yield _zero_the_rest(piece, keep, layout)


def _blocks(payload: Payload, layout: PatternLayout) -> Iterator[_PruningBlock]:
    length = max(1, BLOCK // layout.slab) * layout.slab
    for index, buffer in enumerate(payload.blocks(length * layout.dtype.itemsize)):
        bits = np.frombuffer(buffer, _bit_type(layout.dtype))
        yield _PruningBlock(
            bits, [range(index * length, index * length + bits.size)], layout.stride
        )


def _column_ranges(layout: PatternLayout) -> list[range]:
    width = max(8, BLOCK // layout.pattern.group)
    return [range(at, min(at + width, layout.stride)) for at in range(0, layout.stride, width)]


def _strip(payload: Payload, layout: PatternLayout, start: int, columns: range) -> _PruningBlock:
    """Some columns of the slab that begins at `start`."""
    rows = range(start, start + layout.slab, layout.stride)
    spans = [range(row + columns.start, row + columns.stop) for row in rows]
    bits = np.concatenate([_read(payload, layout, span) for span in spans])
    return _PruningBlock(bits, spans, len(columns))


def _read(payload: Payload, layout: PatternLayout, span: range) -> _Elements:
    width = layout.dtype.itemsize
    return np.frombuffer(
        payload.read(span.start * width, len(span) * width), _bit_type(layout.dtype)
    )


def _choose(block: _PruningBlock, layout: PatternLayout, energy: Energy) -> NDArray[np.bool_]:
    """Mark the values of a block that survive, and add them to the tally."""
    with np.errstate(all="ignore"):
        values = _values(block, layout)
        if layout.scale is not None:
            values = values * layout.scale.over(block.ranges)
        magnitudes = np.abs(values)
        # Without their signs, floats are ordered as their bit patterns are, NaN last.
        order = magnitudes.view(f"i{magnitudes.itemsize}")
        before = float(np.dot(magnitudes, magnitudes))
        if not _LEAST_ENERGY < before < math.inf:
            # There is a NaN or an infinity, or float32 cannot hold the squares. All NaNs tie.
            order = np.minimum(order, np.array(np.inf, magnitudes.dtype).view(order.dtype) + 1)
            magnitudes = np.where(np.isfinite(magnitudes), magnitudes, 0).astype(np.float64)
            before = float(np.dot(magnitudes, magnitudes))
        keep = survivors(order, layout.pattern, block.stride)
        magnitudes *= keep
        energy.before += before
        energy.after += float(np.dot(magnitudes, magnitudes))
    return keep


def _zero_the_rest(
    block: _PruningBlock, keep: NDArray[np.bool_], layout: PatternLayout
) -> _Elements:
    if layout.zero_point is None:
        return np.multiply(block.bits, keep)
    zero = layout.zero_point.over(block.ranges).view(block.bits.dtype)
    return np.bitwise_xor((block.bits ^ zero) * keep, zero)


def _values(block: _PruningBlock, layout: PatternLayout) -> _Elements:
    """A block's distances from zero, as float32 or float64."""
    values = _as_float(block.bits.view(layout.dtype))
    if layout.zero_point is None:
        return values
    return np.subtract(values, _as_float(layout.zero_point.over(block.ranges)))


def _as_float(values: _Elements) -> _Elements:
    if values.dtype in _NATIVE_FLOATS:
        return values
    if values.dtype.kind in "iu":
        return values.astype(np.float32)
    return _float32_table(values.dtype).take(values.view(_bit_type(values.dtype)), mode="wrap")


@functools.cache
def _float32_table(dtype: np.dtype[Any]) -> NDArray[np.float32]:
    """Every value of a narrow float type; looking them up is quicker than converting."""
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 8 * dtype.itemsize, dtype=_bit_type(dtype)).view(dtype).astype("f4")


def _bit_type(dtype: np.dtype[Any]) -> str:
    return f"u{dtype.itemsize}"

"""Proposers for the operators that read or write at indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.fuzz.draft import DraftValue
from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.tensors.dtypes import dtype_of


def _signed(p: Proposal, indices: NDArray[Any], sizes: Any) -> DraftValue:
    """Return indices as an operand, with some of them counted from the end."""
    if p.opset >= 11 and p.chance(0.5):
        indices = indices - sizes * p.draft.numbers.integers(0, 2, indices.shape)
    return p.given(np.asarray(indices, p.dtype(1).numpy), 0.35)


def _indices(p: Proposal, shape: Sequence[int], sizes: Any) -> DraftValue:
    return _signed(p, np.asarray(p.draft.numbers.integers(0, sizes, shape)), sizes)


@proposes("Gather")
def _gather(p: Proposal) -> list[Any]:
    x = p.first(1, 4)
    size = x.shape[p.vary("axis", p.axis(x.rank))]
    computed = p.draft.existing(
        lambda value: (
            value.dtype.name in ("int32", "int64")
            and value.origin == "node"
            and value.rank < 3
            and ((value.data >= 0) & (value.data < size)).all()
        )
    )
    return [x, p.maybe(computed) or _indices(p, p.shape(0, p.between(0, 2), empty=True), size)]


@proposes("GatherElements")
def _gather_elements(p: Proposal) -> list[Any]:
    x = p.first(1)
    axis = p.vary("axis", p.axis(x.rank))
    shape = [p.pick(size, p.between(1, size)) for size in x.shape]
    shape[axis] = p.between(1, 4)
    return [x, _indices(p, shape, x.shape[axis])]


@proposes("GatherND")
def _gather_tuples(p: Proposal) -> list[Any]:
    x = p.first(1, 4)
    batch = p.vary("batch_dims", p.between(0, x.rank - 1)) or 0
    sizes = x.shape[batch : batch + p.between(1, x.rank - batch)]
    leading = [*x.shape[:batch], *p.several(p.between(0, 2), 1, 3)]
    return [x, _indices(p, [*leading, len(sizes)], np.array(sizes))]


def _may_repeat(p: Proposal, x: DraftValue) -> bool:
    """Choose a reduction. Without one, the spec does not say which of two updates wins."""
    if x.dtype.kind in ("string", "bool") or x.dtype.bits < 8:
        return False
    names = ("none", "add", "mul", *(("max", "min") if p.opset >= 18 else ()))
    return p.vary("reduction", *names) not in (None, "none")


@proposes("Scatter ScatterElements")
def _scatter_elements(p: Proposal) -> list[Any]:
    x = p.first(1)
    axis = p.vary("axis", p.axis(x.rank))
    shape, size = [p.pick(size, p.between(1, size)) for size in x.shape], x.shape[axis]
    if _may_repeat(p, x):
        return [x, _indices(p, shape, size), p.tensor(2, shape)]
    full = list(shape)
    full[axis] = size
    distinct = p.draft.numbers.random(full).argsort(axis).take(range(shape[axis]), axis)
    return [x, _signed(p, distinct, size), p.tensor(2, shape)]


@proposes("ScatterND")
def _scatter_tuples(p: Proposal) -> list[Any]:
    x = p.first(1, 4)
    sizes = x.shape[: p.between(1, x.rank)]
    places, may_repeat = math.prod(sizes), _may_repeat(p, x)
    count = p.between(1, 4 if may_repeat else min(4, places))
    leading = p.pick([count], [count], [1, count], [count, 1])
    flat = p.draft.numbers.choice(places, leading, replace=may_repeat)
    indices = _signed(p, np.stack(np.unravel_index(flat, sizes), -1), np.array(sizes))
    return [x, indices, p.tensor(2, [*leading, *x.shape[len(sizes) :]])]


@proposes("TensorScatter")
def _cache_update(p: Proposal) -> list[Any]:
    x = p.first(3)
    axis, update = p.vary("axis", p.signed(p.between(1, x.rank - 1), x.rank)), list(x.shape)
    length = x.shape[axis]
    update[axis] = p.between(1, length)
    is_circular = p.vary("mode", "circular", "circular", "linear") == "circular"
    starts = p.several(x.shape[0], 0, 2 * length if is_circular else length - update[axis])
    return [x, p.tensor(1, update), p.maybe(p.integers(starts))]


@proposes("Compress")
def _compress(p: Proposal) -> list[Any]:
    x = p.first(1)
    axis = p.vary("axis", p.axis(x.rank))
    length = x.data.size if axis is None else x.shape[axis]
    return [x, p.tensor(1, [p.pick(length, length, p.between(1, length))])]


@proposes("Unique")
def _unique(p: Proposal) -> list[Any]:
    x = p.first(1)
    p.set("axis", p.pick(None, p.axis(x.rank)))
    p.vary("sorted", 0, 0, 1)
    p.outputs = p.between(1, 4)
    return [x]


@proposes("NonZero")
def _non_zero(p: Proposal) -> list[Any]:
    return [p.first(1, empty=True, fits=lambda value: value.dtype.kind != "string")]


@proposes("OneHot")
def _one_hot(p: Proposal) -> list[Any]:
    if p.chance(0.7):
        p.bind(0, dtype_of("int64"))
        p.bind(1, dtype_of("int64"))
    x = p.first(1, 3, within=(-5 if p.opset >= 11 else 0, 5))
    p.vary("axis", p.axis(x.rank + 1))
    return [x, p.integers(p.pick(p.between(1, 5), [p.between(1, 5)]), 1), p.tensor(2, [2])]


@proposes("ReverseSequence")
def _reverse(p: Proposal) -> list[Any]:
    x, batch = p.first(2), p.between(0, 1)
    if batch == 0 or p.chance(0.5):
        p.attributes.update(batch_axis=batch, time_axis=1 - batch)
    return [x, p.integers(p.several(x.shape[batch], 1, x.shape[1 - batch]))]

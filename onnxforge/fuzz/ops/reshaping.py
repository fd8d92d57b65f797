"""Proposers for the operators that make tensors, or change their shape."""

import math
from typing import Any

import numpy as np

from onnxforge.fuzz.proposal import Proposal, dtypes_of, proposes
from onnxforge.fuzz.settings import Refused

_INT64 = np.iinfo(np.int64)


@proposes("Constant")
def _constant(p: Proposal) -> list[Any]:
    dtype = p.draft.pick_dtype(dtypes_of(p.operator.output(0)))
    array = p.draft.array(dtype, p.shape(empty=True))
    form = {"float32": "value_float", "int64": "value_int"}.get(dtype.name, "")
    if p.has(form) and array.ndim < 2 and array.size and p.chance(0.7):
        p.set(form + "s" * array.ndim, array.tolist())
    else:
        p.set("value", array)
    return []


@proposes("ConstantOfShape")
def _constant_of_shape(p: Proposal) -> list[Any]:
    dtype = p.draft.pick_dtype(dtypes_of(p.operator.output(0)))
    p.set("value", p.maybe(p.draft.array(dtype, [1])))
    like = p.draft.existing(lambda _: True)
    return [p.sizes(like.shape if like else p.shape(empty=True))]


@proposes("EyeLike")
def _eye(p: Proposal) -> list[Any]:
    p.vary("k", -5, -1, 1, 2)
    p.vary("dtype", p.draft.pick_dtype(dtypes_of(p.operator.output(0))).number)
    return [p.first(2, 2, empty=True)]


@proposes("Trilu")
def _triangle(p: Proposal) -> list[Any]:
    p.vary("upper", 0, 0, 1)
    return [p.first(2, empty=True), p.maybe(p.integers(p.between(-3, 3)))]


@proposes("Range")
def _range(p: Proposal) -> list[Any]:
    dtype = p.dtype()
    steps = (1, 2, 3, -1, -2, *((0.5, -0.25) if dtype.kind == "float" else ()))
    start, step = p.between(-4, 4), p.pick(*steps)
    limit = start + p.between(-1, 6) * math.copysign(1, step)
    return [p.given(np.array(number, dtype.numpy), 0.4) for number in (start, limit, step)]


@proposes("Shape")
def _shape(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    p.set("start", p.pick(None, p.between(-x.rank - 1, x.rank)))
    p.set("end", p.pick(None, p.between(-x.rank, x.rank + 1)))
    return [x]


@proposes("Flatten")
def _flatten(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    p.vary("axis", p.axis(x.rank), p.axis(x.rank), x.rank)
    return [x]


@proposes("Transpose")
def _transpose(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    p.set("perm", p.shuffled(range(x.rank)) if p.chance(0.85) else None)
    return [x]


@proposes("Reshape")
def _reshape(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    if not x.data.size:
        keeps_zeros = p.vary("allowzero", 1)
        return [x, p.sizes(p.shuffled(x.shape) if keeps_zeros else x.shape)]
    target, rest = [], x.data.size
    for _ in range(p.between(0, 3)):
        target.append(p.divisor(rest))
        rest //= target[-1]
    target = p.shuffled([*target, rest])
    if not p.vary("allowzero", 0, 0, 1):
        for axis, size in enumerate(x.shape[: len(target)]):
            if target[axis] == size and p.chance(0.6):
                target[axis] = 0
    if p.chance(0.5):
        target[p.between(0, len(target) - 1)] = -1
    return [x, p.sizes(target)]


@proposes("Squeeze")
def _squeeze(p: Proposal) -> list[Any]:
    x = p.first(1, fits=lambda value: 1 in value.shape, shape=p.shuffled([1, *p.shape(0, 3)]))
    ones = p.shuffled([p.signed(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1])
    return [x, *p.listed("axes", ones[: p.between(1, len(ones))] if p.chance(0.75) else None)]


@proposes("Unsqueeze")
def _unsqueeze(p: Proposal) -> list[Any]:
    x, count = p.first(0, 4, empty=True), p.pick(1, 1, 2)
    rank = x.rank + count
    return [x, *p.listed("axes", [p.signed(a, rank) for a in p.shuffled(range(rank))[:count]])]


@proposes("Expand")
def _expand(p: Proposal) -> list[Any]:
    x = p.first(0, 4, empty=True)
    wider = [p.between(1, 3) if size == 1 else p.pick(size, 1) for size in x.shape]
    return [x, p.sizes(p.pick(p.several(p.between(0, 1), 1, 3) + wider, p.narrower(wider)))]


@proposes("Tile")
def _tile(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    return [x, p.integers([p.pick(1, 1, 1, 2, 2, 3) * p.chance(0.97) for _ in x.shape])]


@proposes("Concat")
def _concat(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    axis, parts = p.set("axis", p.axis(x.rank)), [x]
    for _ in range(p.pick(0, 1, 1, 1, 2, 3)):
        shape = list(x.shape)
        shape[axis] = p.pick(shape[axis], shape[axis], p.between(0, 3))
        parts.append(p.tensor(0, shape))
    return p.shuffled(parts)


@proposes("Split")
def _split(p: Proposal) -> list[Any]:
    x = p.first(1)
    length = x.shape[p.vary("axis", p.axis(x.rank))]
    p.outputs = p.between(1, min(length, 3))
    if p.chance(0.5):
        return [x, *p.listed("split", p.parts(length, p.outputs))]
    if math.ceil(length / p.outputs) * (p.outputs - 1) >= length:
        raise Refused("nothing is left for the last part")
    p.set("num_outputs", p.outputs)
    return [x]


@proposes("Slice")
def _slice(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    axes = p.axes(x.rank) if p.chance(0.75) else None
    has_steps = not p.has("starts") and p.chance(0.7)
    far = np.iinfo(_INT64.dtype if p.has("starts") else p.dtype(1).numpy)
    starts, ends, steps = [], [], []
    for size in x.shape if axes is None else [x.shape[axis] for axis in axes]:
        step = p.pick(1, 1, 2, 3, -1, -1, -2) if has_steps else 1
        first, last = sorted(p.several(2, 0, max(size - 1, 0)), reverse=step < 0)
        stop = last + (1 if step > 0 else -1)
        beyond = p.pick(size + 2, far.max) if step > 0 else p.pick(-size - 2, far.min)
        is_inside = 0 <= stop < size and p.chance(0.8)
        starts.append(p.pick(first, first, first - size, p.between(-size, size + 1)))
        ends.append(p.pick(stop, stop - size) if is_inside else beyond)
        steps.append(step)
    if p.has("starts"):
        p.attributes.update(starts=starts, ends=ends, axes=axes)
        return [x]
    operands = starts, ends, axes, steps if has_steps else None
    return [x, *(p.integers(values, 1) for values in operands)]


@proposes("Pad")
def _pad(p: Proposal) -> list[Any]:
    x = p.first(1)
    mode = p.vary("mode", "constant", "reflect", "edge", "wrap" if p.opset >= 19 else "reflect")
    axes = p.axes(x.rank) if p.opset >= 18 and p.chance(0.4) else None
    sizes = list(x.shape) if axes is None else [x.shape[axis] for axis in axes]
    # The spec does not say whether the other modes pad before or after they crop.
    least = -1 if mode == "constant" and p.chance(0.3) else 0
    pads = [
        p.between(least if size > 2 else 0, min(2, size - 1) if mode == "reflect" else 2)
        * p.chance(0.7)
        for size in sizes * 2
    ]
    if p.has("pads"):
        p.set("pads", pads)
        p.vary("value", 1.5, -2.0)
        return [x]
    return [x, p.integers(pads), p.maybe(p.tensor(2, [])), axes and p.integers(axes, 3)]


@proposes("CenterCropPad")
def _center(p: Proposal) -> list[Any]:
    x = p.first(1, 4)
    axes = p.vary("axes", p.axes(x.rank))
    return [x, p.integers(p.several(len(axes or x.shape), 1, 6), 1)]


@proposes("DepthToSpace SpaceToDepth")
def _blocks(p: Proposal) -> list[Any]:
    block = p.set("blocksize", p.pick(1, 2, 2, 2, 3))
    p.vary("mode", "CRD", "CRD", "DCR")
    units = [1, block**2, 1, 1] if p.name == "DepthToSpace" else [1, 1, block, block]
    shape = [unit * p.between(1, 3) for unit in units]
    return [p.first(4, 4, fits=lambda value: not np.mod(value.shape, units).any(), shape=shape)]

"""Chains of Transpose, Reshape, Slice and their kin, and arithmetic on shapes."""

import itertools
from typing import Any

import numpy as np

from onnxforge.patterns.stencil import NUMBERS, Stencil, pattern

_DTYPES = ("float32", "float16", "int32")
_TO_THE_END = 2**63 - 1


def _transposed(p: Stencil, name: str, x: Any, shift: int) -> Any:
    axes = list(range(len(x.shape)))
    orders = {
        "rotated": axes[shift:] + axes[:shift],
        "reversed": None,
        "channels": axes[:1] + axes[1:][shift:] + axes[1:][:shift],
    }
    return p.Transpose(x, perm=orders[p.choose(name, *orders)])


@pattern
def transpose_through(p: Stencil) -> Any:
    """A node between two Transposes, which an optimiser pushes through it."""
    x = p.share(_transposed(p, "perm", p.start((2, 3, 4, 2), _DTYPES, any_rank=True), 1))
    rank, axis = len(x.shape), p.choose("axis", 1, -1, 0)

    def keepdims() -> int:
        return p.choose("keepdims", 1, 0)

    def resized() -> Any:
        axes = [axis] if p.flag("axes") else None
        scales = np.array([2] if axes else [1] * (rank - 1) + [2], np.float32)
        return p.Resize(x, None, p.constant(scales), axes=axes)

    def quantized() -> Any:
        scale = p.weight([x.shape[axis]], 0.05, 0.2)
        return p.DequantizeLinear(p.QuantizeLinear(x, scale, axis=axis), scale, axis=axis)

    middles = {
        "nothing": lambda: x,
        "relu": lambda: p.Relu(x),
        "add": lambda: p.Add(x, p.weight(p.along("operand", x, axis))),
        "where": lambda: p.Where(p.Greater(p.data(p.along("operand", x)), 0), x, 1),
        "reduce": lambda: p.ReduceSum(x, axes=[axis], keepdims=keepdims()),
        "reduce_all": lambda: p.ReduceMax(x, keepdims=keepdims()),
        "reduce_none": lambda: p.ReduceSumSquare(x, noop_with_empty_axes=1, keepdims=keepdims()),
        "argmax": lambda: p.ArgMax(x, axis=axis or None, keepdims=keepdims()),
        "softmax": lambda: p.Softmax(x, axis=axis or None),
        "concat": lambda: p.Concat(x, p.data(x.shape), axis=axis),
        "split": lambda: p.Split(x, split=[1, x.shape[axis] - 1], axis=axis, outputs=2)[1],
        "slice": lambda: p.Slice(x, starts=[1], ends=[3], axes=[axis] if axis else None),
        "pad": lambda: p.Pad(x, pads=[*range(rank), *[1] * rank]),
        "pad_axes": lambda: p.Pad(x, pads=[1, 2], axes=[axis]),
        "tile": lambda: p.Tile(x, repeats=[2] + [1] * (rank - 1)),
        "unsqueeze": lambda: p.Unsqueeze(x, axes=[axis]),
        "squeeze": lambda: p.Squeeze(p.ReduceMax(x, axes=[axis]), axes=[axis] if axis else None),
        "gather": lambda: p.Gather(x, p.integers(p.choose("index", 0, [0, -1])), axis=axis),
        "reshape": lambda: p.Reshape(x, shape=[*x.shape[:-2], 1, -1]),
        "shape": lambda: p.Shape(x, start=axis),
        "resize": resized,
        "quantize": quantized,
    }
    y = middles[p.choose("middle", *middles)]()
    return y if p.flag("one_way") else _transposed(p, "back", y, -1)


@pattern
def reshape_chain(p: Stencil) -> Any:
    """Two changes of shape in a row."""
    x = p.start((2, 3, 4), _DTYPES, any_rank=True)
    firsts = {
        "reshape": lambda: p.Reshape(x, shape=[-1, x.shape[-1]]),
        "unsqueeze": lambda: p.Unsqueeze(x, axes=[0]),
        "flatten": lambda: p.Flatten(x, axis=0),
        "empty": lambda: p.Reshape(p.Slice(x, starts=[0], ends=[0]), shape=[3, 0], allowzero=1),
    }
    y = p.share(firsts[p.choose("first", *firsts)]())
    seconds = {
        "flat": lambda: p.Reshape(y, shape=[-1]),
        "copied_size": lambda: p.Reshape(y, shape=[0, -1, 1]),
        "allowzero": lambda: p.Reshape(y, shape=list(y.shape[::-1]), allowzero=1),
        "squeeze": lambda: p.Squeeze(y),
    }
    return seconds[p.choose("second", *seconds)]()


@pattern
def computed_reshape(p: Stencil) -> Any:
    """Reshape to sizes that Shape, Gather and Concat compute."""
    x = p.start((2, 3, 4), _DTYPES)
    source = p.data(x.shape[::-1]) if p.flag("other_source") else x
    start = p.choose("start", None, 1)
    sizes = [
        p.Unsqueeze(p.Gather(p.Shape(source, start=start), p.integers(index)), axes=[0])
        for index in {"kept": (0, 1), "swapped": (1, 0), "last": (-1,)}[
            p.choose("sizes", "kept", "swapped", "last")
        ]
    ]
    shape = p.share(p.Concat(*sizes, p.integers([-1]), axis=0))
    return p.Reshape(x, shape, allowzero=p.choose("allowzero", None, 1))


@pattern
def shape_of(p: Stencil) -> Any:
    """Shape of a node whose values are not needed."""
    x = p.start((2, 3, 4), _DTYPES, any_rank=True)
    y = p.Transpose(x) if p.flag("transposed") else p.cast(x, "float64")
    shape = p.Shape(p.share(y), start=p.choose("start", None, -2, 9), end=p.choose("end", None, -1))
    return p.ConstantOfShape(shape) if p.flag("filled") else shape


@pattern
def whole_slice(p: Stencil) -> Any:
    """A Slice that keeps everything."""
    x = p.Abs(p.start((3, 4), _DTYPES, any_rank=True))
    start, end = p.choose("start", 0, 1, -1), p.choose("end", _TO_THE_END, -1, -_TO_THE_END)
    step = p.choose("step", None, 2, -1)
    axes = None if p.flag("no_axes") else [-1]
    return p.Neg(p.share(p.Slice(x, starts=[start], ends=[end], axes=axes, steps=step and [step])))


@pattern
def idle_expand(p: Stencil) -> Any:
    """An Expand to the shape that its input has."""
    x = p.Abs(p.start((3, 1, 4), _DTYPES, any_rank=True))
    shapes = {
        "same": x.shape,
        "ones": (1,),
        "higher_rank": (1, *x.shape),
        "wider": [3 if size == 1 else 1 for size in x.shape],
        "empty": [0 if size == 1 else size for size in x.shape],
    }
    return p.Neg(p.share(p.Expand(x, shape=list(shapes[p.choose("shape", *shapes)]))))


@pattern
def gathers_as_split(p: Stencil) -> Any:
    """A Gather or Slice for each place on an axis, which is one Split."""
    x = p.Abs(p.start((2, 3, 4), _DTYPES, any_rank=True))
    axis = p.choose("axis", 1, -1, 0)
    size = x.shape[axis]
    orders = {
        "all": range(size),
        "negative": range(-size, 0),
        "repeated": [0, *range(size - 1)],
        "some": range(1, size),
    }
    form = p.choose("by", "scalar", "vector", "slice", "mixed", "strided")

    def part(index: int) -> Any:
        if form in ("slice", "strided") or (form == "mixed" and index % 2):
            steps = [2 if form == "strided" else 1]
            return p.Slice(x, starts=[index], ends=[index + 1 or size], axes=[axis], steps=steps)
        return p.Gather(x, p.integers([index] if form == "vector" else index), axis=axis)

    return [p.Neg(part(index)) for index in orders[p.choose("places", *orders)]]


@pattern
def range_gather(p: Stencil) -> Any:
    """Gather of a Range, which is a Slice."""
    x = p.start((4, 4), _DTYPES, any_rank=True)
    axis = p.choose("axis", 0, -1)
    size = x.shape[axis]
    ranges = {"forward": (0, size, 2), "backward": (size - 1, -1, -1), "across_zero": (-1, size, 1)}
    start, limit, step = ranges[p.choose("range", *ranges)]
    end = p.integers(limit) if p.flag("constant") else p.data((), limit, limit, "int64")
    return p.Gather(x, p.share(p.Range(p.integers(start), end, p.integers(step))), axis=axis)


@pattern
def concat_slice(p: Stencil) -> Any:
    """Concat, then the Slices or the Split that undo it."""
    x = p.start((3, 3), NUMBERS, any_rank=True)
    joined = p.share(p.Concat(x, p.weight(x.shape, -4, 4), axis=0))
    axis, cut = p.choose("axis", 0, -1), p.choose("cut", None, 1) or x.shape[0]
    if p.flag("split"):
        parts = p.Split(joined, split=[cut, joined.shape[axis] - cut], axis=axis, outputs=2)
        return p.Concat(*parts[::-1], axis=axis)
    bounds = ((0, cut), (cut, _TO_THE_END))
    return [p.Slice(joined, starts=[start], ends=[end], axes=[axis]) for start, end in bounds]


@pattern
def slices_as_space_to_depth(p: Stencil) -> Any:
    """Four strided Slices and a Concat, as in YOLO's first layer."""
    x = p.start((1, 2, 4, 4), _DTYPES)
    corners = list(itertools.product((0, 1), repeat=2))
    orders = {"rows": corners, "columns": [c[::-1] for c in corners], "repeated": corners[:2] * 2}
    end = p.choose("end", _TO_THE_END, 2)
    parts = [
        p.Slice(x, starts=list(corner), ends=[end, end], axes=[2, 3], steps=[2, 2])
        for corner in orders[p.choose("order", *orders)]
    ]
    p.share(parts[0])
    return p.Concat(*parts, axis=p.choose("axis", 1, -3, 2))


@pattern
def pixel_shuffle(p: Stencil) -> Any:
    """DepthToSpace by Reshape and Transpose."""
    x = p.start((1, 8, 2, 2), _DTYPES)
    batch, _, height, width = x.shape
    perms = {"crd": [0, 1, 4, 2, 5, 3], "dcr": [0, 3, 4, 1, 5, 2], "other": [0, 1, 4, 3, 5, 2]}
    blocks = p.Reshape(x, shape=[batch, -1, 2, 2, height, width])
    moved = p.share(p.Transpose(blocks, perm=perms[p.choose("order", *perms)]))
    return p.Reshape(moved, shape=[batch, -1, 2 * height, 2 * width])

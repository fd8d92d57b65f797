"""Normalizations written out, and the nodes around them that are fused in."""

from typing import Any

from onnxforge.patterns.stencil import Stencil, pattern

# Equal sizes let a reduction without keepdims, or over another axis, still broadcast.
_CUBE = (4, 4, 4)


def _axes(p: Stencil, name: str, x: Any, usual: list[int] | None) -> list[int] | None:
    rank = len(x.shape)
    options = {"last": usual, "positive": [rank - 1], "first": [0], "two": [-2, -1], "all": None}
    return options[p.choose(name, *options)]


def _square(p: Stencil, x: Any) -> Any:
    power = p.choose("power", 2, 4, "mul")
    return p.Mul(x, x) if power == "mul" else p.Pow(x, power)


def _widened(p: Stencil, x: Any) -> Any:
    """Mixed precision computes a norm in float32."""
    if not p.flag("cast"):
        return x
    narrow = p.cast(x, "float16") if x.dtype == "float32" else x
    wide = p.cast(narrow, "float32")
    p.dtype = wide.dtype
    return wide


def _scaled(p: Stencil, y: Any) -> Any:
    if p.flag("cast_back"):
        y = p.cast(y, "float16")
        p.dtype = y.dtype
    return p.Mul(y, p.weight(p.along("scale", y), 0.5, 2))


@pattern
def layer_norm(p: Stencil) -> Any:
    """LayerNormalization by ReduceMean, Sub, Pow, Sqrt and Div."""
    x = _widened(p, p.start(_CUBE, any_rank=True))
    axes, keepdims = _axes(p, "axes", x, [-1]), p.choose("keepdims", 1, 0)
    mean = p.ReduceMean(x, axes=axes, keepdims=keepdims)
    centred = p.share(p.Sub(x, mean))
    squares = _square(p, p.Sub(x, mean) if p.flag("two_subs") else centred)
    variance = p.ReduceMean(squares, axes=_axes(p, "variance_axes", x, axes), keepdims=keepdims)
    y = _scaled(p, p.Div(centred, p.Sqrt(p.Add(variance, p.choose("epsilon", 1e-3, 2)))))
    return y if p.flag("no_bias") else p.Add(y, p.weight(p.along("bias", y)))


@pattern
def rms_norm(p: Stencil) -> Any:
    """RMSNormalization by Pow, ReduceMean, Sqrt and Div."""
    x = _widened(p, p.start(_CUBE, any_rank=True))
    axes, keepdims = _axes(p, "axes", x, [-1]), p.choose("keepdims", 1, 0)
    mean = p.ReduceMean(_square(p, x), axes=axes, keepdims=keepdims)
    root = p.share(p.Sqrt(p.Add(mean, p.choose("epsilon", 1e-3, 2))))
    return _scaled(p, p.Mul(x, p.Div(1, root)) if p.flag("reciprocal") else p.Div(x, root))


@pattern
def l2_norm(p: Stencil) -> Any:
    """LpNormalization by ReduceSum and Sqrt."""
    x = p.start(_CUBE, any_rank=True)
    total = p.ReduceSum(
        _square(p, x), axes=_axes(p, "axes", x, [-1]), keepdims=p.choose("keepdims", 1, 0)
    )
    guarded = p.node(p.choose("guard", "Max", "Add"), total, p.choose("epsilon", 1e-3, 9))
    return p.Div(x, p.share(p.Sqrt(guarded)))


def _layer_norm_node(p: Stencil, x: Any) -> Any:
    axis = p.choose("axis", -1, 1, 0)
    shape = x.shape[-1:] if p.flag("short_scale") else x.shape[axis:]
    scale, bias = p.weight(shape, 0.5, 2), None if p.flag("no_bias") else p.weight(shape)
    return p.LayerNormalization(
        x,
        scale,
        bias,
        axis=axis,
        epsilon=p.choose("epsilon", 1e-3, 2.0, None),
        outputs=3 if p.flag("statistics") else 1,
    )


@pattern
def skip_layer_norm(p: Stencil) -> Any:
    """A residual and a bias are added, then LayerNormalization."""
    x = p.start((2, 3, 8))
    shapes = {"same": x.shape, "one_batch": (1, *x.shape[1:]), "matrix": x.shape[1:]}
    skip = p.data(shapes[p.choose("skip", *shapes)])
    if not p.flag("unbiased"):
        x = p.Add(x, p.weight(p.along("bias", x)))
    return _layer_norm_node(p, p.share(p.Add(x, skip)))


@pattern
def embed_layer_norm(p: Stencil) -> Any:
    """BERT's three embeddings are summed, then LayerNormalization."""
    batch, length, width = 2, 4, 8
    dtype = p.choose("ids", "int64", "int32")
    ids = p.data((batch, length), p.choose("lowest_id", 0, -9), 8, dtype)
    words = p.Gather(p.weight((9, width)), ids)
    order = list(range(length))[:: -1 if p.flag("reversed_positions") else 1]
    positions = p.Gather(p.weight((length, width)), p.integers([order]))
    total = p.Add(words, positions)
    if not p.flag("no_segments"):
        total = p.Add(total, p.Gather(p.weight((2, width)), p.data((batch, length), 0, 1, dtype)))
    return _layer_norm_node(p, p.share(total))


@pattern
def group_norm(p: Stencil) -> Any:
    """GroupNormalization by InstanceNormalization between two Reshapes."""
    x = p.start((2, 4, 3, 3))
    groups = p.choose("groups", 2, 1)
    grouped = p.Reshape(x, shape=[0, groups, -1])
    spread = p.choose("spread", 0, 0.5)
    scale, bias = p.weight([groups], 1 - spread, 1 + spread), p.weight([groups], 0, spread)
    y = p.Reshape(p.share(p.InstanceNormalization(grouped, scale, bias)), p.Shape(x))
    y = p.Mul(y, p.weight(p.along("scale", y, 1)))
    return p.Add(y, p.weight(p.along("bias", y, 1)))


def batch_norm(p: Stencil, x: Any) -> Any:
    """Add a BatchNormalization with constant statistics."""
    channels = x.shape[1:2] or (1,)
    scale, bias, mean = (p.weight(channels) for _ in range(3))
    epsilon = p.choose("epsilon", 1e-3, 2.0, None)
    return p.BatchNormalization(x, scale, bias, mean, p.weight(channels, 0.5, 2), epsilon=epsilon)

"""Normalisations over the last axis. `epsilon` is the setting `layer_norm_eps` unless given."""

import numpy as np
from numpy.typing import DTypeLike

from onnxforge.catalog.arch.blocks.shapes import width
from onnxforge.catalog.arch.net import Net
from onnxforge.graph import Value

_FIRST_OPSET_WITH_LAYER_NORM = 17


def cast(net: Net, x: Value, dtype: DTypeLike) -> Value:
    """`x` in this dtype, with no node if it has it already."""
    return x if x.dtype == np.dtype(dtype) else net.g.Cast(x, to=np.dtype(dtype))


def layer_norm(net: Net, x: Value, epsilon: float | None = None, bias: bool = True) -> Value:
    """Bring the mean to zero and the variance to one, then scale and shift."""
    g = net.g
    epsilon = net.config.number("layer_norm_eps") if epsilon is None else epsilon
    scale = net.scale("weight", [width(x)])
    offset = net.bias("bias", [width(x)]) if bias else None
    with net.scope():
        if g.opset >= _FIRST_OPSET_WITH_LAYER_NORM:
            return g.LayerNormalization(x, scale, offset, axis=-1, epsilon=epsilon)
        wide = cast(net, x, np.float32)
        centred = g.Sub(wide, g.ReduceMean(wide, axes=[-1]))
        scaled = g.Mul(_unit_mean_square(net, centred, epsilon), scale)
        return scaled if offset is None else g.Add(scaled, offset)


def rms_norm(net: Net, x: Value, epsilon: float | None = None, scale_offset: float = 0.0) -> Value:
    """Bring the mean square to one, then scale by the weight plus `scale_offset`."""
    epsilon = net.config.number("layer_norm_eps") if epsilon is None else epsilon
    scale = net.scale("weight", [width(x)])
    with net.scope():
        if scale_offset:
            scale = net.g.Add(scale, scale_offset)
        return net.g.Mul(_unit_mean_square(net, cast(net, x, np.float32), epsilon), scale)


def _unit_mean_square(net: Net, wide: Value, epsilon: float) -> Value:
    """Takes float32, since squares overflow float16, and gives the model's dtype."""
    g = net.g
    mean_square = g.ReduceMean(g.Mul(wide, wide), axes=[-1])
    return cast(net, g.Div(wide, g.Sqrt(g.Add(mean_square, epsilon))), net.dtype)

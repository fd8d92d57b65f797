"""Normalisations, by default over the last axis and with the setting `layer_norm_eps`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# torch's default, which stays in place in the norms that transformers passes no setting to.
TORCH_EPSILON = 1e-5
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
        scaled = g.Mul(standardise(net, x, [-1], epsilon), scale)
        return scaled if offset is None else g.Add(scaled, offset)


def rms_norm(net: Net, x: Value, epsilon: float | None = None, scale_offset: float = 0.0) -> Value:
    """Bring the mean square to one, then scale by the weight plus `scale_offset`."""
    epsilon = net.config.number("layer_norm_eps") if epsilon is None else epsilon
    scale = net.scale("weight", [width(x)])
    with net.scope():
        if scale_offset:
            scale = net.g.Add(scale, scale_offset)
        return net.g.Mul(_unit_mean_square(net, cast(net, x, np.float32), [-1], epsilon), scale)


def standardise(net: Net, x: Value, axes: Sequence[int], epsilon: float = TORCH_EPSILON) -> Value:
    """Bring the mean over `axes` to zero and the variance to one, with no weights."""
    wide = cast(net, x, np.float32)
    centred = net.g.Sub(wide, net.g.ReduceMean(wide, axes=axes))
    return _unit_mean_square(net, centred, axes, epsilon)


def _unit_mean_square(net: Net, wide: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Takes float32, since squares overflow float16, and gives the model's dtype."""
    g = net.g
    mean_square = g.ReduceMean(g.Mul(wide, wide), axes=axes)
    return cast(net, g.Div(wide, g.Sqrt(g.Add(mean_square, epsilon))), net.dtype)

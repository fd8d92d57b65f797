"""Normalisations, by default over the last axis and with the setting `layer_norm_eps`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from onnxforge.architectures.blocks.fusion import given, made_by, without_bias
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.forms.form import MICROSOFT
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
        if _follows_residual(net, x):
            return _skip_norm(net, "SkipLayerNormalization", x, [scale, offset], epsilon)
        if g.opset >= _FIRST_OPSET_WITH_LAYER_NORM:
            return g.LayerNormalization(x, scale, offset, axis=-1, epsilon=epsilon)
        scaled = g.Mul(standardise(net, x, [-1], epsilon), scale)
        return scaled if offset is None else g.Add(scaled, offset)


def rms_norm(net: Net, x: Value, epsilon: float | None = None, scale_offset: float = 0.0) -> Value:
    """Bring the mean square to one, then scale by the weight plus `scale_offset`."""
    g = net.g
    epsilon = net.config.number("layer_norm_eps") if epsilon is None else epsilon
    scale = net.scale("weight", [width(x)])
    with net.scope():
        if scale_offset:
            scale = g.Add(scale, scale_offset)
        if net.style == "fused":
            net.use_style()
            return g.RMSNormalization(x, scale, axis=-1, epsilon=epsilon)
        if _follows_residual(net, x):
            return _skip_norm(net, "SkipSimplifiedLayerNormalization", x, [scale], epsilon)
        wide = cast(net, x, np.float32)
        if net.style == "plain":
            return g.Mul(_unit_mean_square(net, wide, [-1], epsilon), scale)
        # onnxruntime's own operator for this is not valid ONNX. It makes one of these nodes.
        net.use_style()
        mean_square = g.ReduceMean(g.Pow(wide, np.float32(2)), axes=[-1], keepdims=1)
        inverse = g.Div(1.0, g.Sqrt(g.Add(mean_square, epsilon)))
        return g.Mul(scale, cast(net, g.Mul(wide, inverse), net.dtype))


def _follows_residual(net: Net, x: Value) -> bool:
    """Whether the style fuses the Add that made `x` into its norm, which must read it first."""
    terms = made_by(x, "Add") if net.style == "onnxruntime" else None
    if not terms or x.outputs or len(x.shape) != 3:
        return False
    is_local = any(node is x.inputs[0] for node in reversed(net.g.nodes))
    return is_local and all(term.shape == x.shape for term in terms)


def _skip_norm(
    net: Net, op_type: str, x: Value, weights: Sequence[Value | None], epsilon: float
) -> Value:
    """Add and normalise in one node, which from now on is what gives the sum `x`."""
    g, add = net.g, x.inputs[0]
    net.use_style()
    skip, update = made_by(x, "Add") or []
    if without_bias(update)[1] is None:
        skip, update = update, skip
    update, bias = without_bias(update)
    inputs = given([update, skip, *weights, bias])
    normed, *_ = g.node(op_type, *inputs, outputs=4, domain=MICROSOFT, epsilon=epsilon)
    fused = normed.inputs[0]
    unused = fused.outputs[3]
    add.outputs.clear()
    fused.outputs[3] = x
    add.outputs.append(unused)
    g.declare(x, x.dtype, x.shape)
    return g.declare(normed, x.dtype, x.shape)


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

"""Conv and the pools, with the nodes before and after them."""

from typing import Any

import numpy as np

from onnxforge.patterns.activations import activation
from onnxforge.patterns.normalization import batch_norm
from onnxforge.patterns.stencil import Stencil, pattern


def _image(p: Stencil, channels: int = 4) -> Any:
    return p.start((1, channels, *(4,) * p.choose("spatial", 2, 1, 3)), ("float32", "float16"))


def _conv(p: Stencil, x: Any, **attributes: Any) -> Any:
    channels, spatial = x.shape[1], len(x.shape) - 2
    group = channels if p.flag("depthwise") else 1
    kernel = p.choose("kernel", 3, 1)
    weight = p.weight((channels, channels // group, *(kernel,) * spatial), -0.5, 0.5)
    bias = None if p.flag("no_bias") else p.weight([channels])
    attributes = attributes or {"pads": [kernel // 2] * 2 * spatial}
    op = "ConvTranspose" if p.flag("transposed") else "Conv"
    return p.node(op, x, weight, bias, group=group, **attributes)


@pattern
def conv_affine(p: Stencil) -> Any:
    """Conv, then a constant for each channel."""
    y = p.share(_conv(p, _image(p)))
    op = p.choose("op", "Add", "Mul", "Sub", "Div")
    return p.node(op, y, p.weight(p.along("operand", y, 1), 0.5, 2))


@pattern
def conv_batch_norm(p: Stencil) -> Any:
    """Conv, then BatchNormalization."""
    x = _image(p)
    if p.flag("norm_first"):
        return _conv(p, batch_norm(p, x))
    return batch_norm(p, p.share(_conv(p, x)))


@pattern
def conv_activation(p: Stencil) -> Any:
    """Conv, then an activation."""
    y = activation(p, p.share(_conv(p, _image(p))))
    return p.Sigmoid(y) if p.flag("twice") else y


@pattern
def conv_residual(p: Stencil) -> Any:
    """Conv, a residual, and an activation."""
    x = _image(p, p.choose("channels", 16, 3))
    y = p.share(_conv(p, x))
    if p.flag("activated_first"):
        y = p.Relu(y)
    others = {
        "input": lambda: x,
        "conv": lambda: _conv(p, x),
        "itself": lambda: y,
        "pooled": lambda: p.GlobalAveragePool(y),
        "broadcast": lambda: p.data(p.along("operand", y, 1)),
    }
    other = others[p.choose("residual", *others)]()
    return activation(p, p.node(p.choose("op", "Add", "Sum", "Mul"), y, other))


def _pool(p: Stencil, op: str, x: Any, **attributes: Any) -> Any:
    spatial = len(x.shape) - 2
    return p.node(
        op,
        x,
        kernel_shape=[3] * spatial,
        strides=[p.choose("stride", 1, 2)] * spatial,
        ceil_mode=p.choose("ceil_mode", None, 1),
        count_include_pad=p.choose("count_pad", None, 1) if op == "AveragePool" else None,
        outputs=2 if op == "MaxPool" and p.flag("indices") else 1,
        **attributes,
    )


def _padded(p: Stencil, x: Any) -> Any:
    spatial = len(x.shape) - 2
    before = [0, 1 if p.flag("channels") else 0, *[p.choose("before", 1, 0, 3, -1)] * spatial]
    return p.Pad(
        x,
        pads=[*before, 0, 0, *[1] * spatial],
        mode=p.choose("mode", None, "reflect", "edge"),
        constant_value=p.choose("value", None, 0.0, 2.0),
    )


def _own_padding(p: Stencil, x: Any) -> dict[str, Any]:
    padding = p.choose("padding", "none", "own", "SAME_UPPER", "VALID")
    if padding.isupper():
        return {"auto_pad": padding}
    return {"pads": [int(padding == "own")] * 2 * (len(x.shape) - 2)}


@pattern
def pad_conv(p: Stencil) -> Any:
    """Pad, then Conv."""
    x = p.share(_padded(p, _image(p)))
    return _conv(p, x, **_own_padding(p, x))


@pattern
def pad_pool(p: Stencil) -> Any:
    """Pad, then a pool."""
    x = p.share(_padded(p, _image(p)))
    if p.flag("cast"):
        x = p.cast(x, "float32")
    return _pool(p, p.choose("op", "AveragePool", "MaxPool", "LpPool"), x, **_own_padding(p, x))


@pattern
def blocked_layout(p: Stencil) -> Any:
    """Conv, then a node that a layout with blocks of channels must carry on through."""
    y = p.share(_conv(p, _image(p, p.choose("channels", 16, 20))))
    spatial = len(y.shape) - 2

    def resized(scales: list[float]) -> Any:
        return p.Resize(
            y,
            None,
            p.constant(np.array(scales, np.float32)),
            mode=p.choose("mode", "nearest", "linear"),
            coordinate_transformation_mode=p.choose(
                "coordinates", "asymmetric", "half_pixel", "align_corners"
            ),
            nearest_mode=p.choose("nearest", "floor", "ceil"),
        )

    followers = {
        "max_pool": lambda: _pool(p, "MaxPool", y, **_own_padding(p, y)),
        "average_pool": lambda: _pool(p, "AveragePool", y, **_own_padding(p, y)),
        "global_pool": lambda: p.GlobalMaxPool(y),
        "resize": lambda: resized([1, 1, *[p.choose("scale", 2, 1.5)] * spatial]),
        "concat": lambda: p.Concat(y, _conv(p, y), axis=p.choose("axis", 1, -1, 0)),
        "batch_norm": lambda: batch_norm(p, p.Relu(y)),
        "transpose": lambda: p.Transpose(y, perm=[0, *range(2, len(y.shape)), 1]),
    }
    return followers[p.choose("follower", *followers)]()

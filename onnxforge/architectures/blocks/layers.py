"""Layers that multiply by a weight: linear maps, embeddings, convolutions, feed-forward pairs."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import BIAS_RANGE, Net, fan_in_range
from onnxforge.graph import Value

Block = Callable[[Net, Value], Value]
Linear = Callable[[Net, Value, int], Value]


def linear(net: Net, x: Value, size: int, bias: bool = True) -> Value:
    """Map the last axis to `size` values, with a weight that is stored as [outputs, inputs]."""
    return _affine(net, x, net.transposed("weight", size, width(x)), bias)


def linear_unbiased(net: Net, x: Value, size: int) -> Value:
    """`linear` without a bias."""
    return linear(net, x, size, bias=False)


def linear_by_columns(net: Net, x: Value, size: int) -> Value:
    """`linear` with a weight that is stored as [inputs, outputs], as GPT-2 has it."""
    return _affine(net, x, net.weight("weight", [width(x), size], fan_in=width(x)), bias=True)


def biased_if(setting: str) -> Linear:
    """`linear`, with a bias if this setting asks for one."""
    return lambda net, x, size: linear(net, x, size, net.config.flag(setting))


def stacked_linear(net: Net, x: Value, name: str, size: int, count: int, index: int) -> Value:
    """One of `count` linear maps that are stored as one [count, inputs, outputs], with a bias."""
    matrix = net.slab(name, [count, width(x), size], index, fan_in_range(width(x)))
    offset = net.slab(f"{name}_bias", [count, size], index, BIAS_RANGE)
    with net[index][name].scope():
        return net.g.Add(net.g.MatMul(x, matrix), offset)


def _affine(net: Net, x: Value, matrix: Value, bias: bool) -> Value:
    offset = net.bias("bias", [width(matrix)]) if bias else None
    with net.scope():
        product = net.g.MatMul(x, matrix)
        return product if offset is None else net.g.Add(product, offset)


def embedding(net: Net, ids: Value, rows: int, size: int) -> Value:
    """Look up a vector of `size` values for each id."""
    table = net.weight("weight", [rows, size])
    with net.scope():
        return net.g.Gather(table, ids, axis=0)


def conv(
    net: Net,
    x: Value,
    channels: tuple[int, int],
    kernel: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same"] = 0,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
    adjust_weight: Block | None = None,
) -> Value:
    """A convolution from `channels[0]` to `channels[1]`, over as many axes as `kernel` has.

    `padding` is one size for all sides, ONNX's list of all beginnings and then all ends, or "same"
    for TensorFlow's, which follows the size of the input. `adjust_weight` gives the kernel to use
    from the stored one.
    """
    inputs, outputs = channels
    rank = len(kernel)
    weight = net.weight("weight", [outputs, inputs // groups, *kernel])
    offset = net.bias("bias", [outputs]) if bias else None
    with net.scope():
        return net.g.Conv(
            x,
            weight if adjust_weight is None else adjust_weight(net, weight),
            offset,
            kernel_shape=list(kernel),
            strides=[stride] * rank if isinstance(stride, int) else list(stride),
            **padding_attribute(padding, rank),
            dilations=[dilation] * rank,
            group=groups,
        )


def conv_transpose(net: Net, x: Value, size: int, factor: int) -> Value:
    """Enlarge a map to `size` channels, with a square of `factor` by `factor` for each place."""
    inputs, square = width(x, 1), [factor, factor]
    weight = net.weight("weight", [inputs, size, *square], fan_in=inputs)
    offset = net.bias("bias", [size])
    with net.scope():
        return net.g.ConvTranspose(x, weight, offset, kernel_shape=square, strides=square)


def padding_attribute(padding: int | Sequence[int] | Literal["same"], rank: int) -> dict[str, Any]:
    """The attribute that pads a convolution or a pooling over `rank` axes."""
    if isinstance(padding, str):
        return {"auto_pad": "SAME_UPPER"}
    return {"pads": [padding] * 2 * rank if isinstance(padding, int) else list(padding)}


def gated_conv(
    net: Net, x: Value, size: int, kernel: int, stride: int, padding: int, bias: bool = True
) -> Value:
    """A convolution over time to twice `size` channels, of which the second half gate the first."""
    both = conv(
        net, x, (width(x, 1), 2 * size), [kernel], stride=stride, padding=padding, bias=bias
    )
    value, gate = net.g.Split(both, [size, size], axis=1)
    return net.g.Mul(value, net.g.Sigmoid(gate))


def layer_scaled(net: Net, name: str, update: Value) -> Value:
    """`update` times the learned scale `name`, unless `layer_scale_init_value` is zero."""
    if not net.config.number("layer_scale_init_value"):
        return update
    return net.g.Mul(net.scale(name, [width(update)]), update)


def feed_forward(
    net: Net,
    x: Value,
    names: tuple[str, str],
    project: Linear = linear,
    act: Block = activation,
) -> Value:
    """Widen to `intermediate_size` (without one, four times), activate, and narrow again."""
    up, down = names
    inner = 4 * width(x)
    if net.config.knows("intermediate_size"):
        inner = net.config.size("intermediate_size", if_null=inner)
    return project(net[down], act(net, project(net[up], x, inner)), width(x))


def gated_feed_forward(
    net: Net,
    x: Value,
    names: tuple[str, str, str],
    project: Linear = linear,
    act: Block = activation,
) -> Value:
    """A feed-forward in which an activated gate multiplies a second widening."""
    gate, up, down = names
    inner = net.config.size("intermediate_size")
    gated = net.g.Mul(act(net, project(net[gate], x, inner)), project(net[up], x, inner))
    return project(net[down], gated, width(x))


def fused_gated_feed_forward(
    net: Net,
    x: Value,
    names: tuple[str, str],
    inner: int,
    project: Linear = linear,
    act: Block = activation,
) -> Value:
    """`gated_feed_forward` with one widening, to twice `inner`, whose first half is the gate."""
    up, down = names
    gate, value = net.g.Split(project(net[up], x, 2 * inner), [inner, inner], axis=-1)
    return project(net[down], net.g.Mul(act(net, gate), value), width(x))

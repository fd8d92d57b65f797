"""The layers that timm's nets share, as the settings of a `TimmNet` configure them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from onnxforge.architectures.blocks.activations import ACTIVATIONS, hard_swish
from onnxforge.architectures.blocks.images import batch_norm, channels
from onnxforge.architectures.blocks.layers import Block, conv, linear, padding_attribute
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.errors import UnsupportedError
from onnxforge.graph import Value

KernelSize = int | tuple[int, int]

# The variances around which a norm's statistics are seeded. A rectifier halves the variance, so
# the norm before it doubles that, or the image would fade in a deep net. The last norm of a
# residual branch damps it, or the sum of many branches would overflow float16.
BEFORE_RECTIFIER = 0.5
ENDING_BRANCH = 8.0

_SHARED_NAMES = ("gelu", "leaky_relu", "mish", "relu", "relu6", "silu", "swish")
ACT_LAYERS: Mapping[str, Block] = {
    **{name: ACTIVATIONS[name] for name in _SHARED_NAMES},
    "hard_swish": hard_swish,
}
_NARROWEST = 2


class Pace(NamedTuple):
    """How a block moves on: its stride, and the dilation up to that stride and after it."""

    stride: int = 1
    first_dilation: int = 1
    dilation: int = 1

    def over(self, depth: int) -> Iterator["Pace"]:
        """The pace of each block of a stage, of which only the first strides."""
        yield self
        yield from (Pace(1, self.dilation, self.dilation) for _ in range(depth - 1))


def paces(config: Config, strides: Iterable[int], reduction: int) -> Iterator[Pace]:
    """Once a map has shrunk from `reduction` to `output_stride`, dilate in place of striding."""
    limit = config.choice("output_stride", {8: 8, 16: 16, 32: 32})
    dilation = 1
    for stride in strides:
        if reduction * stride > limit:
            yield Pace(1, dilation, dilation * stride)
            dilation *= stride
        else:
            yield Pace(stride, dilation, dilation)
            reduction *= stride


def narrowed(net: Net, size: int) -> int:
    """A published width over `width_divisor`."""
    return max(size // net.config.size("width_divisor"), min(size, _NARROWEST))


def _padding(
    net: Net, kernel: Sequence[int], stride: int, dilation: int = 1
) -> list[int] | Literal["same"]:
    """Half the window on each side. TensorFlow's padding differs only where a window strides."""
    is_same = net.config.choice("pad_type", {"": False, "same": True})
    if is_same and stride > 1 and max(kernel) > 1:
        return "same"
    return [(stride - 1 + dilation * (side - 1)) // 2 for side in kernel] * 2


def convolved(
    net: Net,
    x: Value,
    size: int,
    kernel: KernelSize = 1,
    stride: int = 1,
    *,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = False,
    padded: bool = True,
    adjust_weight: Block | None = None,
) -> Value:
    """A convolution to `size` channels."""
    inputs = channels(net, x)
    if size < 1 or inputs % groups or size % groups:
        grouping = f" in {groups} groups" if groups > 1 else ""
        raise UnsupportedError(
            f"{net.config.source}: model_args cannot be built: {net.prefix[:-1]} would map "
            f"{inputs} channels to {size}{grouping}"
        )
    window = (kernel, kernel) if isinstance(kernel, int) else kernel
    return conv(
        net,
        x,
        (inputs, size),
        window,
        stride=stride,
        padding=_padding(net, window, stride, dilation) if padded else 0,
        dilation=dilation,
        groups=groups,
        bias=bias,
        adjust_weight=adjust_weight,
    )


def depthwise(net: Net, x: Value, kernel: int, stride: int = 1, dilation: int = 1) -> Value:
    """A convolution of each channel by itself."""
    return convolved(net, x, width(x, 1), kernel, stride, dilation=dilation, groups=width(x, 1))


def normed(net: Net, x: Value, variance: float = 1.0) -> Value:
    """A batch norm. The EfficientNets have a name of their own for its epsilon."""
    setting = "bn_eps" if net.config.knows("bn_eps") else "norm_eps"
    return batch_norm(net, x, net.config.number(setting), variance)


def act(net: Net, x: Value) -> Value:
    """The net's activation."""
    function = net.config.choice("act_layer", ACT_LAYERS)
    with net.scope():
        return function(net, x)


def activated(net: Net, x: Value, variance: float = BEFORE_RECTIFIER) -> Value:
    """A batch norm and the activation."""
    return act(net, normed(net, x, variance))


def conv_norm(
    net: Net, x: Value, size: int, kernel: KernelSize = 1, stride: int = 1, variance: float = 1.0
) -> Value:
    """The convolution `conv` and the norm `bn`."""
    return normed(net["bn"], convolved(net["conv"], x, size, kernel, stride), variance)


def conv_norm_act(
    net: Net,
    x: Value,
    size: int,
    kernel: KernelSize = 1,
    stride: int = 1,
    *,
    dilation: int = 1,
    groups: int = 1,
    padded: bool = True,
) -> Value:
    """The convolution `conv`, the norm `bn` and the activation."""
    x = convolved(
        net["conv"], x, size, kernel, stride, dilation=dilation, groups=groups, padded=padded
    )
    return activated(net["bn"], x)


def max_pool(net: Net, x: Value, kernel: int = 3, stride: int = 2, padded: bool = True) -> Value:
    """The largest value of each window."""
    window = [kernel, kernel]
    padding = padding_attribute(_padding(net, window, stride) if padded else 0, rank=2)
    largest: Value = net.g.MaxPool(x, kernel_shape=window, strides=[stride] * 2, **padding)
    return largest


def average_pool(net: Net, x: Value, stride: int = 1, counts_padding: bool = False) -> Value:
    """The mean of each padded window of 3 by 3."""
    return net.g.AveragePool(
        x,
        kernel_shape=[3, 3],
        strides=[stride] * 2,
        count_include_pad=int(counts_padding),
        **padding_attribute(_padding(net, [3, 3], stride), rank=2),
    )


def halved(net: Net, x: Value, round_up: bool) -> Value:
    """The mean of each square of 2 by 2. The last row or column of an odd count may be kept."""
    return net.g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=int(round_up))


def joined(net: Net, maps: Sequence[Value]) -> Value:
    """The channels of these maps, one after another."""
    return maps[0] if len(maps) == 1 else net.g.Concat(*maps, axis=1)


def parted(net: Net, x: Value, sizes: Sequence[int]) -> list[Value]:
    """The inverse of `joined`."""
    return [x] if len(sizes) == 1 else list(net.g.Split(x, list(sizes), axis=1))


def squeeze_excite(
    net: Net,
    x: Value,
    squeezed: int,
    inner: Block = ACTIVATIONS["relu"],
    gate: Block = ACTIVATIONS["sigmoid"],
    names: tuple[str, str] = ("fc1", "fc2"),
) -> Value:
    """Gate each channel by what two layers make of the means of all."""
    narrow = convolved(net[names[0]], net.g.GlobalAveragePool(x), squeezed, bias=True)
    wide = convolved(net[names[1]], inner(net, narrow), width(x, 1), bias=True)
    return net.g.Mul(x, gate(net, wide))


def pooled(net: Net, x: Value) -> Value:
    """A map of 1 by 1, by the setting `global_pool`."""
    g = net.g
    mean, peak = g.GlobalAveragePool, g.GlobalMaxPool
    poolings = {
        "avg": lambda: mean(x),
        "fast": lambda: mean(x),
        "max": lambda: peak(x),
        "avgmax": lambda: g.Mul(g.Add(mean(x), peak(x)), 0.5),
        "catavgmax": lambda: joined(net, [mean(x), peak(x)]),
    }
    result: Value = net.config.choice("global_pool", poolings)()
    return result


def classified(net: Net, x: Value, by_conv: bool = False) -> Value:
    """The logits of a map of 1 by 1. Without classes, timm gives the features themselves."""
    if net.config.integer("num_classes") == 0:
        return net.g.Flatten(x, axis=1)
    classes = net.config.size("num_classes")
    if by_conv:
        return net.g.Flatten(convolved(net, x, classes, bias=True), axis=1)
    return linear(net, net.g.Flatten(x, axis=1), classes)


def classifier(name: str, by_conv: bool = False) -> Block:
    """The head that pools, and classifies with the module of this name."""
    return lambda net, x: classified(net[name], pooled(net, x), by_conv)

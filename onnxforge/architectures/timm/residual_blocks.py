"""The blocks of the ResNets. A branch gives what a block adds to its shortcut."""

from collections.abc import Callable
from typing import Any

from onnxforge.architectures.blocks.channels import rounded_channels
from onnxforge.architectures.blocks.layers import conv
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import nested_arguments
from onnxforge.architectures.timm.layers import (
    BEFORE_RECTIFIER,
    ENDING_BRANCH,
    Pace,
    act,
    activated,
    average_pool,
    convolved,
    halved,
    joined,
    normed,
    parted,
    squeeze_excite,
)
from onnxforge.graph import Value

# Takes the block's module, its input, the stage's number of planes, and the pace.
Branch = Callable[[Net, Value, int, Pace], Value]

# The settings that the blocks read, as plain ResNets have them.
PLAIN_BLOCKS: dict[str, Any] = {
    "avg_down": False,
    "base_width": 64,
    "block_args": {},
    "block_reduce_first": 1,
    "cardinality": 1,
    "down_kernel_size": 1,
}
EXPANSION = 4
_SQUEEZE = 16
_NARROWEST_SPLIT_GATE = 32


def residual_stage(
    net: Net, x: Value, branch: Branch, planes: int, depth: int, pace: Pace
) -> Value:
    """`depth` blocks, numbered under `net`."""
    for index, own_pace in enumerate(pace.over(depth)):
        block = net[index]
        update = branch(block, x, planes, own_pace)
        if _needs_projection(x, width(update, 1), own_pace):
            x = _projection(block["downsample"], x, width(update, 1), own_pace)
        x = act(block, net.g.Add(update, x))
    return x


def _needs_projection(x: Value, size: int, pace: Pace) -> bool:
    return pace.stride > 1 or width(x, 1) != size


def _projection(net: Net, x: Value, size: int, pace: Pace) -> Value:
    if net.config.flag("avg_down"):
        if pace.dilation > 1:
            x = net.g.AveragePool(x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
        elif pace.stride > 1:
            x = halved(net, x, round_up=True)
        return normed(net[2], convolved(net[1], x, size))
    kernel = 1 if pace == Pace() else net.config.choice("down_kernel_size", {1: 1, 3: 3})
    dilation = pace.first_dilation if kernel > 1 else 1
    return normed(net[1], convolved(net[0], x, size, kernel, pace.stride, dilation=dilation))


def _spatial(net: Net, x: Value, size: int, pace: Pace, groups: int = 1) -> Value:
    return convolved(net, x, size, 3, pace.stride, dilation=pace.first_dilation, groups=groups)


def _inner_width(config: Config, planes: int) -> int:
    return planes * config.size("base_width") // 64 * config.size("cardinality")


def _widened(net: Net, x: Value, planes: int) -> Value:
    return normed(net["bn3"], convolved(net["conv3"], x, EXPANSION * planes), ENDING_BRANCH)


def _neighbour_gate(net: Net, x: Value) -> Value:
    """Gate each channel by a convolution over the means of its neighbours."""
    g, size = net.g, width(x, 1)
    # Half of the logarithm plus one, rounded down and then up to an odd number.
    kernel = max(size.bit_length() // 2 | 1, 3)
    means = g.Reshape(g.GlobalAveragePool(x), [0, 1, size])
    scores = conv(net["conv"], means, (1, 1), [kernel], padding=kernel // 2, bias=False)
    return g.Mul(x, g.Reshape(g.Sigmoid(scores), [0, size, 1, 1]))


def _squeeze_gate(net: Net, x: Value) -> Value:
    return squeeze_excite(net, x, rounded_channels(width(x, 1) / _SQUEEZE, least_share=0))


def _gated(net: Net, x: Value) -> Value:
    arguments = nested_arguments(net.config, "block_args", {"attn_layer": None})
    gate = arguments.choice("attn_layer", {None: None, "se": _squeeze_gate, "eca": _neighbour_gate})
    return x if gate is None else gate(net["se"], x)


def basic(net: Net, x: Value, planes: int, pace: Pace) -> Value:
    """Two convolutions of 3 by 3."""
    first = planes // net.config.size("block_reduce_first")
    x = activated(net["bn1"], _spatial(net["conv1"], x, first, pace))
    x = convolved(net["conv2"], x, planes, 3, dilation=pace.dilation)
    return _gated(net, normed(net["bn2"], x, ENDING_BRANCH))


def bottleneck(net: Net, x: Value, planes: int, pace: Pace) -> Value:
    """A convolution of 3 by 3, perhaps in groups, between a narrowing and a widening."""
    config = net.config
    inner = _inner_width(config, planes)
    x = convolved(net["conv1"], x, inner // config.size("block_reduce_first"))
    x = _spatial(net["conv2"], activated(net["bn1"], x), inner, pace, config.size("cardinality"))
    return _gated(net, _widened(net, activated(net["bn2"], x), planes))


def multi_scale(net: Net, x: Value, planes: int, pace: Pace) -> Value:
    """Res2Net's: each slice of the channels is convolved with the result of the slice before."""
    config = net.config
    count = nested_arguments(config, "block_args", {"scale": 4}).size("scale")
    inner = _inner_width(config, planes)
    # The slices of a stage's first block stay apart, since a stride changes their size.
    is_first = _needs_projection(x, EXPANSION * planes, pace)
    x = activated(net["bn1"], convolved(net["conv1"], x, inner * count))
    slices = parted(net, x, [inner] * count)
    for index in range(max(count - 1, 1)):
        x = slices[index] if is_first or not index else net.g.Add(slices[index - 1], slices[index])
        x = _spatial(net["convs"][index], x, inner, pace, config.size("cardinality"))
        slices[index] = activated(net["bns"][index], x)
    if count > 1 and is_first:
        slices[-1] = average_pool(net, slices[-1], pace.stride, counts_padding=True)
    return _widened(net, joined(net, slices), planes)


def _split_attention(net: Net, x: Value, radix: int, pace: Pace) -> Value:
    """Convolve `radix` ways, and mix those by a softmax that the means of their sum decide."""
    g, size, groups = net.g, width(x, 1), net.config.size("cardinality")
    x = _spatial(net["conv"], x, size * radix, pace, groups * radix)
    splits = parted(net, g.Relu(normed(net["bn0"], x, BEFORE_RECTIFIER)), [size] * radix)
    squeezed = max(rounded_channels(size * radix / 4), _NARROWEST_SPLIT_GATE)
    x = g.GlobalAveragePool(g.Sum(*splits))
    x = g.Relu(normed(net["bn1"], convolved(net["fc1"], x, squeezed, groups=groups, bias=True)))
    scores = convolved(net["fc2"], x, size * radix, groups=groups, bias=True)
    if radix == 1:
        return g.Mul(splits[0], g.Sigmoid(scores))
    # Before opset 13, Softmax works along one axis only if that is the last.
    scores = g.Transpose(g.Reshape(scores, [0, groups, radix, size // groups]), perm=[0, 1, 3, 2])
    shares = g.Transpose(g.Softmax(scores, axis=3), perm=[0, 3, 1, 2])
    gates = parted(net, g.Reshape(shares, [0, size * radix, 1, 1]), [size] * radix)
    return g.Sum(*(g.Mul(split, gate) for split, gate in zip(splits, gates, strict=True)))


def split_bottleneck(net: Net, x: Value, planes: int, pace: Pace) -> Value:
    """ResNeSt's: a bottleneck around split attention, in which a pooling may do the striding."""
    defaults = {"radix": 1, "avd": False, "avd_first": False}
    arguments = nested_arguments(net.config, "block_args", defaults)
    pools = arguments.flag("avd") and pace.stride > 1
    x = activated(net["bn1"], convolved(net["conv1"], x, _inner_width(net.config, planes)))
    if pools and arguments.flag("avd_first"):
        x = average_pool(net, x, pace.stride, counts_padding=True)
    own_pace = pace._replace(stride=1) if pools else pace
    x = _split_attention(net["conv2"], x, arguments.size("radix"), own_pace)
    if pools and not arguments.flag("avd_first"):
        x = average_pool(net, x, pace.stride, counts_padding=True)
    return _widened(net, x, planes)

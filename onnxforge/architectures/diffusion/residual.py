"""What the UNet and the autoencoder share: residual blocks, and the steps between their stages."""

from collections.abc import Sequence
from typing import Any

from onnxforge.architectures.blocks.activations import ACTIVATIONS
from onnxforge.architectures.blocks.images import group_norm
from onnxforge.architectures.blocks.layers import conv, linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_ACTIVATIONS = {name: ACTIVATIONS[name] for name in ("silu", "swish", "mish", "gelu", "relu")}


def activate(net: Net, x: Value, setting: str = "act_fn") -> Value:
    """Apply the function that a setting names, out of those that diffusers has."""
    function = net.config.choice(setting, _ACTIVATIONS)
    with net.scope():
        return function(net, x)


def per_stage(config: Config, name: str) -> Sequence[Config]:
    """The settings of each stage, given a setting that has one value for all or a list of them."""
    count, value = len(config.sizes("block_out_channels")), config.get(name)
    values: list[Any] = value if isinstance(value, list) else [value] * count
    if len(values) != count:
        config.refuse(name, f"it must have {count} entries, as block_out_channels has")
    return [config.with_values(**{name: entry}) for entry in values]


def norm(net: Net, x: Value, epsilon: float) -> Value:
    """A group norm with `norm_num_groups`."""
    groups = net.config.size("norm_num_groups")
    if width(x, 1) % groups:
        net.config.refuse("norm_num_groups", f"it must divide the {width(x, 1)} channels of a map")
    return group_norm(net, x, groups, epsilon)


def convolve(net: Net, x: Value, size: int, kernel: int = 3) -> Value:
    """A convolution to `size` channels that keeps the height and the width."""
    return conv(net, x, (width(x, 1), size), [kernel, kernel], padding=kernel // 2)


def residual_block(
    net: Net, x: Value, size: int, epsilon: float, time: Value | None = None
) -> Value:
    """Two convolutions beside a shortcut. `time` is activated, and shifts the channels between."""
    g = net.g
    inner = convolve(net["conv1"], activate(net, norm(net["norm1"], x, epsilon)), size)
    if time is not None:
        inner = g.Add(inner, g.Unsqueeze(linear(net["time_emb_proj"], time, size), axes=[2, 3]))
    inner = convolve(net["conv2"], activate(net, norm(net["norm2"], inner, epsilon)), size)
    shortcut = x if width(x, 1) == size else convolve(net["conv_shortcut"], x, size, kernel=1)
    return g.Add(shortcut, inner)


def downsample(net: Net, x: Value, both_sides: bool) -> Value:
    """Halve a map. It is padded at the right and the bottom, and maybe at the other sides too."""
    size, before = width(x, 1), int(both_sides)
    padding = [before, before, 1, 1]
    return conv(net["downsamplers.0.conv"], x, (size, size), [3, 3], stride=2, padding=padding)

"""Feature maps of [batch, channels, height, width], and the tokens that their places make."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxforge.architectures.blocks.norms import TORCH_EPSILON, standardise
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Axes, Net
from onnxforge.graph import Value

SIDES = ("height", "width")
_NEAREST: dict[str, Any] = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


class Features(NamedTuple):
    """What a base model makes of an image, with its axes after that of the batch."""

    states: Value
    axes: Axes


class Window(NamedTuple):
    """How a convolution or a pooling slides along one side of a map."""

    kernel: int
    stride: int
    padding: int = 0


def side_after(side: str, windows: Iterable[Window]) -> str:
    """The length of an image's side after these windows, as the name of an output's axis."""
    offset, stride = 0, 1
    for window in windows:
        offset += stride * (2 * window.padding - window.kernel + window.stride)
        stride *= window.stride
    if offset:
        side = f"( {side} {'+' if offset > 0 else '-'} {abs(offset)} )"
    return side if stride == 1 else f"{side} // {stride}"


def map_features(x: Value, windows: list[Window]) -> Features:
    """A map that these square windows have made of the image."""
    return Features(x, [width(x, 1), *(side_after(side, windows) for side in SIDES)])


def sides(config: Config, name: str) -> tuple[int, int]:
    """A setting that is a height and a width, or one number for both."""
    if not isinstance(config.get(name), list | tuple):
        return config.size(name), config.size(name)
    sizes = config.sizes(name)
    if len(sizes) != len(SIDES):
        config.refuse(name, "it must be one number, or a height and a width")
    return sizes[0], sizes[1]


def channels(net: Net, x: Value) -> int:
    """The channels of a map. The image leaves its own open, and has those of the settings."""
    return net.config.size("num_channels") if x.name == "pixel_values" else width(x, 1)


def grid_of(net: Net, x: Value) -> Value:
    """The height and the width of a map at run time."""
    return net.g.Gather(net.g.Shape(x), [2, 3], axis=0)


def to_tokens(net: Net, x: Value) -> Value:
    """From a map to [batch, places, channels], row by row."""
    return swap_axes(net, net.g.Reshape(x, [0, width(x, 1), -1]))


def to_map(net: Net, tokens: Value, grid: Value) -> Value:
    """From tokens back to a map of this height and width."""
    g = net.g
    return g.Reshape(swap_axes(net, tokens), g.Concat([0, width(tokens)], grid, axis=0))


def channels_last(net: Net, x: Value) -> Value:
    """From a map to [batch, height, width, channels], on which linear maps and norms work."""
    return net.g.Transpose(x, perm=[0, 2, 3, 1])


def channels_first(net: Net, x: Value) -> Value:
    """The inverse of `channels_last`."""
    return net.g.Transpose(x, perm=[0, 3, 1, 2])


def resize(net: Net, x: Value, grid: Value, mode: Literal["linear", "cubic", "nearest"]) -> Value:
    """Bring a map to this height and width as torch does.

    An interpolation takes each value for the middle of its pixel, and "nearest" for its corner.
    """
    g = net.g
    sizes = g.Concat(g.Gather(g.Shape(x), [0, 1], axis=0), grid, axis=0)
    if mode == "nearest":
        return g.Resize(x, sizes=sizes, **_NEAREST)
    return g.Resize(x, sizes=sizes, mode=mode)


def doubled(net: Net, x: Value) -> Value:
    """Interpolate a map linearly to twice its height and width, keeping its corners in place."""
    scales = np.array([1, 1, 2, 2], np.float32)
    return net.g.Resize(
        x, scales=scales, mode="linear", coordinate_transformation_mode="align_corners"
    )


def tiles_over(net: Net, grid: Value, tile: int | Sequence[int]) -> Value:
    """How many tiles cover a height and a width. The last may reach over the edge."""
    size = np.array(tile, np.int64)
    return net.g.Div(net.g.Add(grid, size - 1), size)


def enlarge(net: Net, x: Value, factor: int) -> Value:
    """Repeat each row and each column of a map `factor` times."""
    return net.g.Resize(x, scales=np.array([1, 1, factor, factor], np.float32), **_NEAREST)


def average(net: Net, x: Value) -> Value:
    """The mean of each channel, [batch, channels]."""
    return net.g.Flatten(net.g.GlobalAveragePool(x), axis=1)


def per_channel(net: Net, values: Value) -> Value:
    """One value for each channel, shaped to broadcast over a map."""
    return net.g.Unsqueeze(values, axes=[1, 2])


def batch_norm(net: Net, x: Value, epsilon: float = TORCH_EPSILON, variance: float = 1.0) -> Value:
    """Normalise each channel by stored statistics. Seeded ones lie around `variance`."""
    shape = [width(x, 1)]
    weights = (
        net.scale("weight", shape),
        net.bias("bias", shape),
        net.bias("running_mean", shape),
        net.parameter("running_var", shape, (0.75 * variance, 1.25 * variance)),
    )
    with net.scope():
        return net.g.BatchNormalization(x, *weights, epsilon=epsilon)


def group_norm(net: Net, x: Value, groups: int, epsilon: float = TORCH_EPSILON) -> Value:
    """Standardise each group of channels over all its places, then scale and shift each channel."""
    g, size = net.g, width(x, 1)
    scale, offset = net.scale("weight", [size]), net.bias("bias", [size])
    with net.scope():
        grouped = standardise(net, g.Reshape(x, [0, groups, -1]), [-1], epsilon)
        standard = g.Reshape(grouped, g.Concat([0, size], grid_of(net, x), axis=0))
        return g.Add(g.Mul(standard, per_channel(net, scale)), per_channel(net, offset))

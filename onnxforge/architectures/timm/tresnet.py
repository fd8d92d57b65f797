"""TResNet: a ResNet that starts with space to depth, and blurs a map where it strides."""

import numpy as np

from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, sizes_of, width_scale
from onnxforge.architectures.timm.layers import (
    BEFORE_RECTIFIER,
    ENDING_BRANCH,
    classifier,
    conv_norm,
    halved,
    squeeze_excite,
)
from onnxforge.graph import Value

_PATCH = 4
_STEM_SLOPE, _BLOCK_SLOPE = 0.01, 0.001
_NARROWEST_GATE = 64
_BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16


def _leaky(net: Net, x: Value, size: int, kernel: int, slope: float = _BLOCK_SLOPE) -> Value:
    return net.g.LeakyRelu(conv_norm(net, x, size, kernel, variance=BEFORE_RECTIFIER), alpha=slope)


def _spatial(net: Net, x: Value, size: int, strides: bool) -> Value:
    x = _leaky(net, x, size, 3)
    if not strides:
        return x
    mirrored = net.g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    kernel = np.tile(_BLUR, (size, 1, 1, 1)).astype(net.dtype)
    return net.g.Conv(mirrored, kernel, kernel_shape=[3, 3], strides=[2, 2], group=size)


def _basic(net: Net, x: Value, planes: int, strides: bool) -> Value:
    x = _spatial(net["conv1"], x, planes, strides)
    x = conv_norm(net["conv2"], x, planes, 3, variance=ENDING_BRANCH)
    return squeeze_excite(net["se"], x, max(planes // 4, _NARROWEST_GATE))


def _bottleneck(net: Net, x: Value, planes: int, strides: bool, gated: bool = True) -> Value:
    x = _spatial(net["conv2"], _leaky(net["conv1"], x, planes, 1), planes, strides)
    if gated:
        x = squeeze_excite(net["se"], x, max(planes // 2, _NARROWEST_GATE))
    return conv_norm(net["conv3"], x, 4 * planes, variance=ENDING_BRANCH)


def _ungated_bottleneck(net: Net, x: Value, planes: int, strides: bool) -> Value:
    return _bottleneck(net, x, planes, strides, gated=False)


_BRANCHES = (_basic, _basic, _bottleneck, _ungated_bottleneck)


def _patches(net: Net, image: Value) -> Value:
    """Each patch's pixels as channels. The reshape states a count that the image leaves open."""
    size = net.config.size("in_chans") * _PATCH**2
    return net.g.Reshape(net.g.SpaceToDepth(image, blocksize=_PATCH), [0, size, 0, 0])


def _body(root: Net, image: Value) -> Value:
    net, planes = root["body"], int(64 * width_scale(root.config, "width_factor"))
    x = _leaky(net["conv1"], _patches(net, image), planes, 3, _STEM_SLOPE)
    for stage, depth in enumerate(sizes_of(net.config, "layers", len(_BRANCHES))):
        for index in range(depth):
            block, strides = net[f"layer{stage + 1}.{index}"], stage > 0 and index == 0
            update = _BRANCHES[stage](block, x, planes * 2**stage, strides)
            if strides:
                x = conv_norm(
                    block["downsample.1"], halved(net, x, round_up=True), width(update, 1)
                )
            x = net.g.Relu(net.g.Add(update, x))
    return x


NETS = [
    TimmNet(
        "tresnet_l",
        "TResNet: space to depth, leaky ReLUs, and a blur with mirrored edges for each stride.",
        _body,
        classifier("head.fc"),
        tiny={"layers": [1, 2, 1, 1], "width_factor": 0.125},
        arguments={"layers": [4, 5, 18, 3], "width_factor": 1.2},
        fixed={"v2": False},
    )
]

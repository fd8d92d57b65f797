"""Big Transfer: a ResNet that norms before it convolves, by groups, with standardised kernels."""

from onnxforge.architectures.blocks.channels import rounded_channels
from onnxforge.architectures.blocks.images import group_norm
from onnxforge.architectures.blocks.norms import standardise
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, sizes_of
from onnxforge.architectures.timm.layers import (
    Pace,
    act,
    classifier,
    convolved,
    max_pool,
    narrowed,
    paces,
)
from onnxforge.graph import Value

_DEPTHS = (3, 4, 6, 3)
_STRIDES = (1, 2, 2, 2)
_GROUPS = 32
_KERNEL_EPSILON = 1e-8


def _standardised(net: Net, kernel: Value) -> Value:
    return standardise(net, kernel, [1, 2, 3], _KERNEL_EPSILON)


def _conv(
    net: Net, x: Value, size: int, kernel: int = 1, stride: int = 1, dilation: int = 1
) -> Value:
    return convolved(net, x, size, kernel, stride, dilation=dilation, adjust_weight=_standardised)


def _activated(net: Net, x: Value) -> Value:
    groups = narrowed(net, _GROUPS)
    if width(x, 1) % groups:
        net.config.refuse(
            "channels", f"{net.prefix[:-1]} cannot part {width(x, 1)} channels into {groups} groups"
        )
    return act(net, group_norm(net, x, groups))


def _block(net: Net, x: Value, size: int, pace: Pace, projects: bool) -> Value:
    inner = narrowed(net, rounded_channels(size / 4))
    size, update = narrowed(net, size), _activated(net["norm1"], x)
    if projects:
        x = _conv(net["downsample.conv"], update, size, stride=pace.stride)
    update = _activated(net["norm2"], _conv(net["conv1"], update, inner))
    update = _conv(net["conv2"], update, inner, 3, pace.stride, pace.first_dilation)
    return net.g.Add(_conv(net["conv3"], _activated(net["norm3"], update), size), x)


def _body(net: Net, image: Value) -> Value:
    config = net.config
    x = _conv(
        net["stem.conv"], image, narrowed(net, rounded_channels(config.size("stem_chs"))), 7, 2
    )
    # The pooling sees zeros around the map, which may well be its largest values.
    x = max_pool(net, net.g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), padded=False)
    sizes = sizes_of(config, "channels", len(_DEPTHS))
    for stage, pace in enumerate(paces(config, _STRIDES, reduction=4)):
        for index, own_pace in enumerate(pace.over(_DEPTHS[stage])):
            block = net[f"stages.{stage}.blocks.{index}"]
            x = _block(block, x, rounded_channels(sizes[stage]), own_pace, projects=not index)
    return _activated(net["norm"], x)


NETS = [
    TimmNet(
        "resnetv2_50x1_bit",
        "Big Transfer: group norms before each convolution, and standardised kernels.",
        _body,
        classifier("head.fc", by_conv=True),
        tiny={"width_divisor": 16},
        arguments={
            "channels": [256, 512, 1024, 2048],
            "output_stride": 32,
            "stem_chs": 64,
            "width_divisor": 1,
        },
    )
]

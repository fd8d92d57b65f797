"""Aligned Xception: blocks of three separable convolutions."""

from collections.abc import Mapping
from typing import Any

from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, nested_arguments, sizes_of
from onnxforge.architectures.timm.layers import (
    BEFORE_RECTIFIER,
    ENDING_BRANCH,
    Pace,
    act,
    classifier,
    conv_norm,
    conv_norm_act,
    convolved,
    depthwise,
    normed,
    paces,
)
from onnxforge.graph import Value

_CONVOLUTIONS = 3
_BLOCK_ARGUMENTS: Mapping[str, Any] = {
    "in_chs": None,
    "no_skip": False,
    "out_chs": None,
    "start_with_relu": True,
    "stride": 1,
}


def _separable(
    net: Net, x: Value, size: int, pace: Pace, variance: float, activates_first: bool
) -> Value:
    """The activation comes before both convolutions, or else after each."""
    x = act(net, x) if activates_first else x
    x = depthwise(net["conv_dw"], x, 3, pace.stride, pace.first_dilation)
    x = normed(net["bn_dw"], x, BEFORE_RECTIFIER)
    x = x if activates_first else act(net, x)
    x = normed(net["bn_pw"], convolved(net["conv_pw"], x, size), variance)
    return x if activates_first else act(net, x)


def _block(net: Net, x: Value, block: Config, pace: Pace) -> Value:
    if block.size("in_chs") != width(x, 1):
        block.refuse("in_chs", f"the block before gives {width(x, 1)} channels")
    if isinstance(block.get("out_chs"), list):
        sizes = sizes_of(block, "out_chs", _CONVOLUTIONS)
    else:
        sizes = (block.size("out_chs"),) * _CONVOLUTIONS
    skips, update = not block.flag("no_skip"), x
    for number, size in enumerate(sizes, 1):
        is_last = number == _CONVOLUTIONS
        own_pace = pace if is_last else pace._replace(stride=1)
        variance = ENDING_BRANCH if is_last and skips else 1.0
        layer = net[f"stack.conv{number}"]
        update = _separable(layer, update, size, own_pace, variance, block.flag("start_with_relu"))
    if not skips:
        return update
    if width(x, 1) != sizes[-1] or pace.stride > 1:
        x = conv_norm(net["shortcut"], x, sizes[-1], stride=pace.stride)
    return net.g.Add(update, x)


def _body(net: Net, image: Value) -> Value:
    config, listed = net.config, net.config.get("block_cfg")
    if not isinstance(listed, list) or not listed:
        config.refuse("block_cfg", "it must be a list of blocks")
    blocks = [
        nested_arguments(config, "block_cfg", _BLOCK_ARGUMENTS, index)
        for index in range(len(listed))
    ]
    x = conv_norm_act(net["stem.1"], conv_norm_act(net["stem.0"], image, 32, 3, stride=2), 64, 3)
    strides = [block.choice("stride", {1: 1, 2: 2}) for block in blocks]
    for index, pace in enumerate(paces(config, strides, reduction=2)):
        x = _block(net["blocks"][index], x, blocks[index], pace)
    return x


def _block_settings(entry: list[int], middle: int, exits: list[list[int]]) -> list[dict[str, Any]]:
    """Three blocks that stride, some that keep their size, and the two of the exit."""
    steps = [*((size, 2) for size in entry), *[(entry[-1], 1)] * middle, (exits[0], 2)]
    inputs = [64, *entry, *[entry[-1]] * middle]
    last = {"in_chs": exits[0][-1], "out_chs": exits[1], "stride": 1}
    return [
        *(
            {"in_chs": before, "out_chs": size, "stride": stride}
            for before, (size, stride) in zip(inputs, steps, strict=True)
        ),
        {**last, "no_skip": True, "start_with_relu": False},
    ]


NETS = [
    TimmNet(
        "xception41",
        "Xception: separable convolutions with a norm after each half, and shortcuts.",
        _body,
        classifier("head.fc"),
        tiny={"block_cfg": _block_settings([8, 16, 24], 1, [[24, 32, 32], [40, 40, 48]])},
        arguments={
            "block_cfg": _block_settings(
                [128, 256, 728], 8, [[728, 1024, 1024], [1536, 1536, 2048]]
            ),
            "output_stride": 32,
        },
        fixed={"norm_eps": 1e-3},
        side=299,
    )
]

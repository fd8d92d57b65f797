"""HRNet: maps of up to four resolutions side by side, each of which is added to all the others."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from onnxforge.architectures.blocks.images import enlarge
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, nested_arguments, sizes_of
from onnxforge.architectures.timm.layers import (
    ENDING_BRANCH,
    Pace,
    act,
    activated,
    classifier,
    convolved,
    narrowed,
    normed,
)
from onnxforge.architectures.timm.residual_blocks import (
    EXPANSION,
    PLAIN_BLOCKS,
    basic,
    bottleneck,
    residual_stage,
)
from onnxforge.graph import Value

_RESOLUTIONS = 4
# Each kind of block, and its width over its planes.
_BLOCK_TYPES = {"BASIC": (basic, 1), "BOTTLENECK": (bottleneck, EXPANSION)}
_STAGE_ARGUMENTS = dict.fromkeys(
    ("block_type", "fuse_method", "num_blocks", "num_branches", "num_channels", "num_modules")
)
_HEAD_PLANES = (32, 64, 128, 256)


def _layer(
    net: Net, x: Value, size: int, kernel: int, stride: int = 1, bias: bool = False
) -> Value:
    return activated(net[1], convolved(net[0], x, size, kernel, stride, bias=bias))


def _stage_settings(config: Config, number: int) -> Config:
    """A stage has as many resolutions as its number."""
    stage = nested_arguments(config, f"stage{number}", _STAGE_ARGUMENTS)
    stage.choice("num_branches", {number: number})
    stage.choice("fuse_method", {"SUM": "SUM"})
    return stage


def _blocks(net: Net, x: Value, stage: Config, index: int) -> Value:
    branch, _ = stage.choice("block_type", _BLOCK_TYPES)
    count = stage.size("num_branches")
    planes, depth = (sizes_of(stage, name, count)[index] for name in ("num_channels", "num_blocks"))
    return residual_stage(net, x, branch, planes, depth, Pace())


def _transition(net: Net, maps: Sequence[Value], stage: Config) -> list[Value]:
    """Add a resolution, from the lowest so far. Only the single map of stage 1 may change width."""
    _, expansion = stage.choice("block_type", _BLOCK_TYPES)
    *kept, new = (expansion * size for size in sizes_of(stage, "num_channels", len(maps) + 1))
    lowest = _layer(net[len(maps)][0], maps[-1], new, 3, stride=2)
    if kept == [width(x, 1) for x in maps]:
        return [*maps, lowest]
    if len(maps) > 1:
        stage.refuse("num_channels", "it must begin with the widths of the stage before")
    return [_layer(net[0], maps[0], kept[0], 3), lowest]


def _resampled(net: Net, x: Value, size: int, halvings: int) -> Value:
    """A map at another resolution and its width. A negative count of halvings enlarges."""
    if halvings == 0:
        return x
    if halvings < 0:
        return enlarge(net, normed(net[1], convolved(net[0], x, size), ENDING_BRANCH), 2**-halvings)
    for index in range(halvings - 1):
        x = _layer(net[index], x, width(x, 1), 3, stride=2)
    last = net[halvings - 1]
    return normed(last[1], convolved(last[0], x, size, 3, stride=2), ENDING_BRANCH)


def _fused(net: Net, maps: Sequence[Value], target: int) -> Value:
    size = width(maps[target], 1)
    parts = [_resampled(net[source], x, size, target - source) for source, x in enumerate(maps)]
    return act(net, reduce(net.g.Add, parts))


def _merged(net: Net, maps: Sequence[Value]) -> Value:
    """Widen each map, and carry their sum down to the lowest resolution."""
    bias = net.config.flag("head_conv_bias")
    x, *lower = (
        residual_stage(net["incre_modules"][index], x, bottleneck, narrowed(net, planes), 1, Pace())
        for index, (x, planes) in enumerate(zip(maps, _HEAD_PLANES, strict=True))
    )
    for index, wide in enumerate(lower):
        x = net.g.Add(wide, _layer(net["downsamp_modules"][index], x, width(wide, 1), 3, 2, bias))
    return _layer(net["final_layer"], x, narrowed(net, 2048), 1, bias=bias)


def _body(net: Net, image: Value) -> Value:
    config = net.config
    x = activated(net["bn1"], convolved(net["conv1"], image, config.size("stem_width"), 3, 2))
    x = activated(net["bn2"], convolved(net["conv2"], x, narrowed(net, 64), 3, 2))
    maps = [_blocks(net["layer1"], x, _stage_settings(config, 1), 0)]
    for number in range(2, _RESOLUTIONS + 1):
        stage = _stage_settings(config, number)
        maps = _transition(net[f"transition{number - 1}"], maps, stage)
        for repeat in range(stage.size("num_modules")):
            module = net[f"stage{number}.{repeat}"]
            maps = [_blocks(module["branches"][at], x, stage, at) for at, x in enumerate(maps)]
            maps = [_fused(module["fuse_layers"][at], maps, at) for at in range(number)]
    return _merged(net, maps)


def _stages(first: int, size: int, depth: int, modules: Sequence[int]) -> Mapping[str, Any]:
    """`first` is the planes of stage 1, and `size` the width of the highest resolution later."""
    return {
        f"stage{number}": {
            "block_type": "BASIC" if number > 1 else "BOTTLENECK",
            "fuse_method": "SUM",
            "num_blocks": [depth] * number,
            "num_branches": number,
            "num_channels": [size * 2**index for index in range(number)] if number > 1 else [first],
            "num_modules": count,
        }
        for number, count in enumerate(modules, 1)
    }


NETS = [
    TimmNet(
        "hrnet_w18",
        "HRNet: four resolutions side by side, joined by strides and nearest resizes.",
        _body,
        classifier("classifier"),
        tiny={**_stages(8, 4, 1, [1, 1, 2, 1]), "stem_width": 8, "width_divisor": 16},
        arguments={
            **_stages(64, 18, 4, [1, 1, 4, 3]),
            "head_conv_bias": True,
            "stem_width": 64,
            "width_divisor": 1,
        },
        fixed={**PLAIN_BLOCKS, "head": "classification"},
    )
]

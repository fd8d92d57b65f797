"""The ResNets: a stem and four stages, which differ in their kind of block and its settings."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, sizes_of
from onnxforge.architectures.timm.layers import activated, classifier, convolved, max_pool, paces
from onnxforge.architectures.timm.residual_blocks import (
    PLAIN_BLOCKS,
    Branch,
    basic,
    bottleneck,
    multi_scale,
    residual_stage,
    split_bottleneck,
)
from onnxforge.graph import Value

_STRIDES = (1, 2, 2, 2)
_PLAIN_STEM_WIDTH = 64
_ARGUMENTS: Mapping[str, Any] = {
    **PLAIN_BLOCKS,
    "act_layer": "relu",
    "channels": [64, 128, 256, 512],
    "output_stride": 32,
    "stem_type": "",
    "stem_width": 64,
}
# The arguments that timm lets no block of this kind change.
_FIXED: Mapping[Branch, tuple[str, ...]] = {
    basic: ("base_width", "cardinality"),
    split_bottleneck: ("block_reduce_first",),
}

# The kind of block and the depths of the nets that serve other models as a backbone.
BACKBONES: Mapping[str, tuple[Branch, list[int]]] = {
    "resnet18": (basic, [2, 2, 2, 2]),
    "resnet34": (basic, [3, 4, 6, 3]),
    "resnet50": (bottleneck, [3, 4, 6, 3]),
    "resnet101": (bottleneck, [3, 4, 23, 3]),
    "resnet152": (bottleneck, [3, 8, 36, 3]),
}


def backbone(net: Net, image: Value, name: str, **model_args: Any) -> list[Value]:
    """The maps of one of `BACKBONES`: the stem's before its pooling, then that of each stage.

    `model_args` are timm's, such as `in_chans` and `output_stride`.
    """
    branch, depths = BACKBONES[name]
    settings = _resnet(name, "", branch, depths).settings(model_args, net.config.source)
    return _maps(branch, net.with_config(settings), image)


def _stem(net: Net, image: Value) -> Value:
    size = net.config.size("stem_width")
    first = net.config.choice("stem_type", {"": None, "deep": size, "deep_tiered": size // 4 * 3})
    stem = net["conv1"]
    if first is None:
        x = convolved(stem, image, _PLAIN_STEM_WIDTH, 7, stride=2)
    else:
        x = activated(stem[1], convolved(stem[0], image, first, 3, stride=2))
        x = activated(stem[4], convolved(stem[3], x, size, 3))
        x = convolved(stem[6], x, 2 * size, 3)
    return activated(net["bn1"], x)


def _maps(branch: Branch, net: Net, image: Value) -> list[Value]:
    config = net.config
    maps = [_stem(net, image)]
    x = max_pool(net, maps[0])
    stages = zip(
        sizes_of(config, "channels", len(_STRIDES)),
        sizes_of(config, "layers", len(_STRIDES)),
        paces(config, _STRIDES, reduction=4),
        strict=True,
    )
    for number, (planes, depth, pace) in enumerate(stages, 1):
        x = residual_stage(net[f"layer{number}"], x, branch, planes, depth, pace)
        maps.append(x)
    return maps


def _body(branch: Branch, net: Net, image: Value) -> Value:
    return _maps(branch, net, image)[-1]


def _resnet(name: str, summary: str, branch: Branch, layers: list[int], **changes: Any) -> TimmNet:
    arguments = {**_ARGUMENTS, "layers": layers, **changes}
    fixed = {name: arguments.pop(name) for name in _FIXED.get(branch, ())}
    tiny: dict[str, Any] = {"layers": [1, 2, 1, 1], "channels": [8, 16, 24, 32]}
    if arguments["stem_type"]:
        tiny["stem_width"] = 8
    if arguments.get("cardinality", 1) > 1:
        tiny.update(cardinality=2, base_width=16)
    return TimmNet(name, summary, partial(_body, branch), classifier("fc"), tiny, arguments, fixed)


_POOLED_SHORTCUTS: Mapping[str, Any] = {"stem_type": "deep", "stem_width": 32, "avg_down": True}

NETS = [
    _resnet(
        "resnet18", "ResNet: a shortcut around every two convolutions.", *BACKBONES["resnet18"]
    ),
    _resnet(
        "wide_resnet101_2",
        "Wide ResNet: bottlenecks of twice the usual inner width.",
        *BACKBONES["resnet101"],
        base_width=128,
    ),
    _resnet(
        "ecaresnet101d",
        "ECA-ResNet: channels gated by a 1-D convolution, and pooled shortcuts.",
        *BACKBONES["resnet101"],
        **_POOLED_SHORTCUTS,
        block_args={"attn_layer": "eca"},
    ),
    _resnet(
        "seresnext26d_32x4d",
        "SE-ResNeXt: grouped convolutions, squeeze and excitation, and pooled shortcuts.",
        bottleneck,
        [2, 2, 2, 2],
        **_POOLED_SHORTCUTS,
        cardinality=32,
        base_width=4,
        block_args={"attn_layer": "se"},
    ),
    _resnet(
        "senet154",
        "SENet: grouped convolutions that widen, squeeze and excitation, shortcuts of 3 by 3.",
        *BACKBONES["resnet152"],
        stem_type="deep",
        cardinality=64,
        base_width=4,
        down_kernel_size=3,
        block_reduce_first=2,
        block_args={"attn_layer": "se"},
    ),
    _resnet(
        "res2net101_26w_4s",
        "Res2Net: a chain of convolutions over slices of the channels.",
        multi_scale,
        [3, 4, 23, 3],
        base_width=26,
    ),
    _resnet(
        "res2next50",
        "Res2NeXt: a chain of grouped convolutions over slices of the channels.",
        multi_scale,
        [3, 4, 6, 3],
        cardinality=8,
        base_width=4,
    ),
    replace(
        _resnet(
            "resnest101e",
            "ResNeSt: two convolutions mixed by a softmax, and poolings that stride.",
            split_bottleneck,
            [3, 4, 23, 3],
            stem_type="deep",
            avg_down=True,
            block_args={"radix": 2, "avd": True},
        ),
        side=256,
    ),
]

"""RegNet: grouped bottlenecks, whose widths and depths follow from a few numbers."""

from collections import Counter

from onnxforge.architectures.blocks.exact_math import log
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, width_scale
from onnxforge.architectures.timm.layers import (
    ENDING_BRANCH,
    Pace,
    act,
    classifier,
    conv_norm,
    conv_norm_act,
    paces,
    squeeze_excite,
)
from onnxforge.graph import Value

_STAGES = 4
_WIDTH_STEP = 8


def _depths_by_width(config: Config) -> Counter[int]:
    """Widths grow by `wa` a block from `w0`, each rounded to `w0` times a power of `wm`."""
    first, slope, factor = config.size("w0"), width_scale(config, "wa"), width_scale(config, "wm")
    if first % _WIDTH_STEP:
        config.refuse("w0", f"it must be a multiple of {_WIDTH_STEP}")
    if factor <= 1:
        config.refuse("wm", "it must be above 1")
    blocks = range(config.size("depth"))
    powers = [round(log(1 + index * slope / first) / log(factor)) for index in blocks]
    depths = Counter(round(first * factor**power / _WIDTH_STEP) * _WIDTH_STEP for power in powers)
    if len(depths) != _STAGES:
        config.refuse("depth", f"with w0, wa and wm it gives {len(depths)} stages, not {_STAGES}")
    return depths


def _block(net: Net, x: Value, planned: int, pace: Pace) -> Value:
    config, inputs = net.config, width(x, 1)
    group_size = min(config.size("group_size"), planned)
    groups = round(planned / group_size)
    size = groups * group_size
    update = conv_norm_act(net["conv1"], x, size)
    update = conv_norm_act(
        net["conv2"], update, size, 3, pace.stride, dilation=pace.first_dilation, groups=groups
    )
    if ratio := width_scale(config, "se_ratio"):
        update = squeeze_excite(net["se"], update, round(inputs * ratio), act)
    update = conv_norm(net["conv3"], update, size, variance=ENDING_BRANCH)
    if inputs != size or pace.stride > 1 or pace.first_dilation != pace.dilation:
        x = conv_norm(net["downsample"], x, size, stride=pace.stride)
    return act(net, net.g.Add(update, x))


def _body(net: Net, image: Value) -> Value:
    config = net.config
    x = conv_norm_act(net["stem"], image, config.size("stem_width"), 3, stride=2)
    stages = zip(_depths_by_width(config).items(), paces(config, [2] * _STAGES, 2), strict=True)
    for stage, ((size, depth), pace) in enumerate(stages, 1):
        for number, own_pace in enumerate(pace.over(depth), 1):
            x = _block(net[f"s{stage}.b{number}"], x, size, own_pace)
    return x


def _regnet(name: str, summary: str, se_ratio: float) -> TimmNet:
    return TimmNet(
        name,
        summary,
        _body,
        classifier("head.fc"),
        tiny={"w0": 8, "wa": 8.0, "wm": 2.0, "depth": 6, "group_size": 4, "stem_width": 8},
        arguments={
            "act_layer": "relu",
            "depth": 13,
            "group_size": 8,
            "output_stride": 32,
            "se_ratio": se_ratio,
            "stem_width": 32,
            "w0": 24,
            "wa": 36.44,
            "wm": 2.49,
        },
    )


NETS = [
    _regnet("regnetx_002", "RegNetX: grouped convolutions with a fixed size of group.", 0.0),
    _regnet("regnety_002", "RegNetY: RegNetX with squeeze and excitation.", 0.25),
]

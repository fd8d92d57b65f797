"""Cross-stage partial nets: half of a stage's channels pass by its blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet
from onnxforge.architectures.timm.layers import (
    ENDING_BRANCH,
    Pace,
    act,
    activated,
    classifier,
    conv_norm,
    conv_norm_act,
    convolved,
    joined,
    max_pool,
    narrowed,
    paces,
    parted,
)
from onnxforge.graph import Value


class _CrossStage(NamedTuple):
    """The published widths of a stage: of its result, of each half, and inside its blocks."""

    size: int
    half: int
    inner: int
    depth: int
    stride: int = 2


@dataclass(frozen=True)
class _CrossLayout:
    """A net. A Darknet has a stem that keeps the image's size, and widens where it strides."""

    stages: Sequence[_CrossStage]
    groups: int = 1
    is_darknet: bool = False


def _bottleneck(net: Net, x: Value, inner: int, dilation: int, groups: int) -> Value:
    update = conv_norm_act(net["conv1"], x, inner)
    update = conv_norm_act(net["conv2"], update, inner, 3, dilation=dilation, groups=groups)
    update = conv_norm(net["conv3"], update, width(x, 1), variance=ENDING_BRANCH)
    return act(net, net.g.Add(update, x))


def _dark(net: Net, x: Value, inner: int, dilation: int, groups: int) -> Value:
    update, last = conv_norm_act(net["conv1"], x, inner), net["conv2"]
    update = convolved(last["conv"], update, width(x, 1), 3, dilation=dilation, groups=groups)
    # What it adds is mostly positive, so the sum grows faster than a ResNet's.
    return net.g.Add(activated(last["bn"], update, 4 * ENDING_BRANCH), x)


def _stage(net: Net, x: Value, layout: _CrossLayout, stage: _CrossStage, pace: Pace) -> Value:
    size, half, inner, groups = (
        narrowed(net, count) for count in (stage.size, stage.half, stage.inner, layout.groups)
    )
    if stage.stride > 1:
        strided = size if layout.is_darknet else width(x, 1)
        x = conv_norm_act(
            net["conv_down"],
            x,
            strided,
            3,
            pace.stride,
            dilation=pace.first_dilation,
            groups=groups,
        )
    widen: Callable[[Net, Value, int], Value] = conv_norm_act if layout.is_darknet else conv_norm
    passing, x = parted(net, widen(net["conv_exp"], x, 2 * half), [half, half])
    block = _dark if layout.is_darknet else _bottleneck
    for index in range(stage.depth):
        x = block(net["blocks"][index], x, inner, pace.dilation, groups)
    x = conv_norm_act(net["conv_transition_b"], x, half)
    return conv_norm_act(net["conv_transition"], joined(net, [passing, x]), size)


def _body(layout: _CrossLayout, net: Net, image: Value) -> Value:
    stem = net["stem.conv1"]
    if layout.is_darknet:
        x, reduction = conv_norm_act(stem, image, narrowed(net, 32), 3), 1
    else:
        x, reduction = max_pool(net, conv_norm_act(stem, image, narrowed(net, 64), 7, 2)), 4
    strides = [stage.stride for stage in layout.stages]
    for index, pace in enumerate(paces(net.config, strides, reduction)):
        x = _stage(net["stages"][index], x, layout, layout.stages[index], pace)
    return x


def _cross(name: str, summary: str, layout: _CrossLayout) -> TimmNet:
    return TimmNet(
        name,
        summary,
        partial(_body, layout),
        classifier("head.fc"),
        tiny={"width_divisor": 16},
        arguments={"act_layer": "leaky_relu", "output_stride": 32, "width_divisor": 1},
        side=256,
    )


NETS = [
    _cross(
        "cspdarknet53",
        "CSP-Darknet: half of the channels pass by blocks of two convolutions.",
        _CrossLayout(
            [
                _CrossStage(64, 64, 32, depth=1),
                _CrossStage(128, 64, 64, depth=2),
                _CrossStage(256, 128, 128, depth=8),
                _CrossStage(512, 256, 256, depth=8),
                _CrossStage(1024, 512, 512, depth=4),
            ],
            is_darknet=True,
        ),
    ),
    _cross(
        "cspresnet50",
        "CSP-ResNet: half of the channels pass by the bottlenecks, with a leaky ReLU.",
        _CrossLayout(
            [
                _CrossStage(128, 128, 64, depth=3, stride=1),
                _CrossStage(256, 256, 128, depth=3),
                _CrossStage(512, 512, 256, depth=5),
                _CrossStage(1024, 1024, 512, depth=2),
            ]
        ),
    ),
    _cross(
        "cspresnext50",
        "CSP-ResNeXt: half of the channels pass by grouped convolutions.",
        _CrossLayout(
            [
                _CrossStage(256, 128, 128, depth=3, stride=1),
                _CrossStage(512, 256, 256, depth=3),
                _CrossStage(1024, 512, 512, depth=5),
                _CrossStage(2048, 1024, 1024, depth=2),
            ],
            groups=32,
        ),
    ),
]

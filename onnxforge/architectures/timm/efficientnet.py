"""The EfficientNet family: the stages of each net, at their published widths."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.blocks.activations import ACTIVATIONS
from onnxforge.architectures.timm.definition import TimmNet
from onnxforge.architectures.timm.inverted_residuals import (
    BlockRun,
    MobileLayout,
    mobile_body,
    pooling_early,
)
from onnxforge.architectures.timm.layers import classifier

_MNASNET = MobileLayout(
    32,
    [
        [BlockRun(16, expansion=None)],
        [BlockRun(24, 3, 2, expansion=3, count=3)],
        [BlockRun(40, 5, 2, expansion=3, count=3)],
        [BlockRun(80, 5, 2, count=3)],
        [BlockRun(96, count=2)],
        [BlockRun(192, 5, 2, count=4)],
        [BlockRun(320)],
    ],
)
_SPNASNET = MobileLayout(
    32,
    [
        *_MNASNET.stages[:2],
        [BlockRun(40, 5, 2), BlockRun(40, expansion=3, count=3)],
        [BlockRun(80, 5, 2), BlockRun(80, expansion=3, count=3)],
        [BlockRun(96, 5), BlockRun(96, 5, expansion=3, count=3)],
        *_MNASNET.stages[5:],
    ],
)
_MOBILENET_V2 = MobileLayout(
    32,
    [
        [BlockRun(16, expansion=None)],
        [BlockRun(24, 3, 2, count=2)],
        [BlockRun(32, 3, 2, count=3)],
        [BlockRun(64, 3, 2, count=4)],
        [BlockRun(96, count=3)],
        [BlockRun(160, 3, 2, count=3)],
        [BlockRun(320)],
    ],
)
_FBNET_C = MobileLayout(
    16,
    [
        [BlockRun(16, expansion=1)],
        [BlockRun(24, 3, 2), BlockRun(24, expansion=1, count=2)],
        [BlockRun(32, 5, 2), BlockRun(32, 5, expansion=3), BlockRun(32, 5), BlockRun(32)],
        [BlockRun(64, 5, 2), BlockRun(64, 5, expansion=3), BlockRun(64, 5, count=2)],
        [BlockRun(112, 5, count=3), BlockRun(112, 5, expansion=3)],
        [BlockRun(184, 5, 2, count=4)],
        [BlockRun(352)],
    ],
    last=1984,
)
_gated = partial(BlockRun, squeeze=0.25)
_B0 = MobileLayout(
    32,
    [
        [_gated(16, expansion=None)],
        [_gated(24, 3, 2, count=2)],
        [_gated(40, 5, 2, count=2)],
        [_gated(80, 3, 2, count=3)],
        [_gated(112, 5, count=3)],
        [_gated(192, 5, 2, count=4)],
        [_gated(320)],
    ],
)


def _listed(run: BlockRun, *widths: tuple[int, int]) -> list[BlockRun]:
    """A block like `run` for each pair of an inner width and a gate's."""
    return [replace(run, widths=pair) for pair in widths]


_B1_PRUNED = MobileLayout(
    32,
    [
        [_gated(16, expansion=None, count=2)],
        _listed(BlockRun(12, 3, 2), (48, 4), (62, 6), (48, 6)),
        _listed(BlockRun(35, 5, 2), (70, 6), (61, 10), (51, 10)),
        _listed(BlockRun(74, 3, 2), (175, 10), (188, 20), (137, 20), (164, 20)),
        _listed(BlockRun(67, 5), (399, 20), (201, 28), (160, 28), (213, 28)),
        _listed(BlockRun(192, 5, 2), (637, 27), (806, 48), (798, 48), (891, 48), (990, 48)),
        _listed(BlockRun(320), (1152, 48), (1912, 80)),
    ],
)
_mixed = partial(BlockRun, squeeze=0.5, act=ACTIVATIONS["silu"], slices=(1, 2))
_MIXNET_S = MobileLayout(
    16,
    [
        [BlockRun(16, expansion=None)],
        [BlockRun(24, 3, 2, slices=(2, 2)), BlockRun(24, expansion=3, slices=(2, 2))],
        [_mixed(40, (3, 5, 7), 2, slices=(1, 1)), _mixed(40, (3, 5), count=3, slices=(2, 2))],
        [_mixed(80, (3, 5, 7), 2, squeeze=0.25), _mixed(80, (3, 5), count=2, squeeze=0.25)],
        [
            _mixed(120, (3, 5, 7), slices=(2, 2)),
            _mixed(120, (3, 5, 7, 9), expansion=3, count=2, slices=(2, 2)),
        ],
        [_mixed(200, (3, 5, 7, 9, 11), 2, slices=(1, 1)), _mixed(200, (3, 5, 7, 9), count=2)],
    ],
    last=1536,
)
_rectified = partial(BlockRun, act=ACTIVATIONS["relu"])
_MOBILENET_V3_SMALL = MobileLayout(
    16,
    [
        [_rectified(8, 3, 2, expansion=None, widths=(16, 8))],
        [_rectified(16, 3, 2, expansion=4.5), _rectified(16, expansion=3.67)],
        _listed(BlockRun(24, 5, 2), (64, 16), (144, 40), (144, 40)),
        _listed(BlockRun(24, 5), (72, 24), (72, 24)),
        _listed(BlockRun(48, 5, 2), (144, 40), (288, 72), (288, 72)),
    ],
    last=None,
    hard_gates=True,
)

_ARGUMENTS: Mapping[str, Any] = {
    "act_layer": "relu",
    "bn_eps": 1e-5,
    "output_stride": 32,
    "pad_type": "",
    "width_divisor": 1,
}
_FROM_TENSORFLOW: Mapping[str, Any] = {"act_layer": "swish", "bn_eps": 1e-3, "pad_type": "same"}


def _mobile(name: str, summary: str, layout: MobileLayout, **changes: Any) -> TimmNet:
    body, arguments = partial(mobile_body, layout), {**_ARGUMENTS, **changes}
    return TimmNet(name, summary, body, classifier("classifier"), {"width_divisor": 6}, arguments)


NETS = [
    _mobile(
        "tf_efficientnet_b0",
        "EfficientNet: inverted residuals with gates and swish, padded as TensorFlow pads.",
        _B0,
        **_FROM_TENSORFLOW,
    ),
    replace(
        _mobile(
            "efficientnet_b1_pruned",
            "A pruned EfficientNet, whose widths are irregular.",
            _B1_PRUNED,
            **_FROM_TENSORFLOW,
        ),
        side=240,
    ),
    # timm takes this epsilon whenever it loads weights into this net, and otherwise 1e-5.
    _mobile("fbnetc_100", "FBNet-C: inverted residuals that each differ.", _FBNET_C, bn_eps=1e-3),
    _mobile("mixnet_s", "MixNet: depthwise kernels of 3 to 11 side by side.", _MIXNET_S),
    _mobile("mnasnet_100", "MnasNet: inverted residuals with kernels of 3 and 5.", _MNASNET),
    _mobile("spnasnet_100", "Single-Path NAS: a deeper relative of MnasNet.", _SPNASNET),
    _mobile(
        "mobilenetv2_100",
        "MobileNet V2: inverted residuals with a ReLU that stops at 6.",
        _MOBILENET_V2,
        act_layer="relu6",
    ),
    replace(
        _mobile(
            "mobilenetv3_small_050",
            "MobileNet V3: hard swish, hard gates, and a convolution after the pooling.",
            _MOBILENET_V3_SMALL,
        ),
        head=pooling_early,
        tiny={"width_divisor": 2},
        arguments={"act_layer": "hard_swish", "bn_eps": 1e-5, "pad_type": "", "width_divisor": 1},
    ),
]

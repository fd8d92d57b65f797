"""MobileNet: depthwise and pointwise convolutions in turn, padded as TensorFlow pads them."""

import math
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.channels import rounded_channels
from onnxforge.architectures.blocks.images import Features, average, batch_norm
from onnxforge.architectures.blocks.layers import conv, linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    TINY_IMAGE_SIZE,
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    cropped,
    fixed_image_input,
)
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value

_SCHEMA = Schema(
    "mobilenet_v1",
    defaults={
        **stages.IMAGE,
        "depth_multiplier": 1.0,
        "min_depth": 8,
        "hidden_act": "relu6",
        "tf_padding": True,
        "layer_norm_eps": 0.001,
    },
)
# `hidden_size` is the width of the last layer, from which `depth_multiplier` follows.
_SIZES = TinySizes(hidden_size=128)
_WITHOUT = ("layers", "heads", "vocab_size")

# Each run of layers: its channels at full width, its length, and the stride of its first layer.
_V1_RUNS = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
_V2_RUNS = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_STEM_WIDTH = 32
_V1_LAST_WIDTH = 1024
_V2_FIRST_WIDTH = 16
_V2_LAST_WIDTH = 1280

# A ReLU halves the variance, and the padding around a small map thins it further. Seeded statistics
# make up for both, as trained ones do, or nothing of the image would get through so many layers.
_RECTIFIED_VARIANCE = 0.5


def _layers(runs: tuple[tuple[int, int, int], ...]) -> list[tuple[int, int]]:
    """The channels at full width and the stride of each layer."""
    return [
        (size, 1 if index else stride) for size, length, stride in runs for index in range(length)
    ]


def _padding(net: Net, x: Value, stride: int, dilation: int) -> list[int]:
    """For a kernel of 3. TensorFlow pads no more than it must, and the end before the start."""
    is_lean = net.config.flag("tf_padding") and stride == 2
    starts = [0 if is_lean and width(x, axis) % 2 == 0 else dilation for axis in (2, 3)]
    return [*starts, dilation, dilation]


def _norm(net: Net, x: Value, variance: float) -> Value:
    return batch_norm(net["normalization"], x, net.config.number("layer_norm_eps"), variance)


def _spatial(
    net: Net, x: Value, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> Value:
    """A convolution of 3 by 3, a norm and the activation."""
    unpadded = math.prod(min(width(x, axis), 3) for axis in (2, 3)) / 9
    x = conv(
        net["convolution"],
        x,
        (width(x, 1), size),
        [3, 3],
        stride=stride,
        padding=_padding(net, x, stride, dilation),
        dilation=dilation,
        groups=groups,
        bias=False,
    )
    return activation(net, _norm(net, x, _RECTIFIED_VARIANCE * unpadded))


def _depthwise(net: Net, x: Value, stride: int = 1, dilation: int = 1) -> Value:
    return _spatial(net, x, width(x, 1), stride, dilation, groups=width(x, 1))


def _projection(net: Net, x: Value, size: int, variance: float = 1.0) -> Value:
    """A convolution of 1 by 1 and a norm."""
    x = stages.slide(net["convolution"], x, size, stages.POINT, bias=False)
    return _norm(net, x, variance)


def _pointwise(net: Net, x: Value, size: int) -> Value:
    return activation(net, _projection(net, x, size, _RECTIFIED_VARIANCE))


def _features(x: Value) -> Features:
    return Features(x, [width(x, axis) for axis in (1, 2, 3)])


def _head(net: Net, x: Value) -> Value:
    return linear(net["classifier"], average(net, x), net.config.labels)


def _multiplier(config: Config) -> float:
    if not config.number("depth_multiplier"):
        config.refuse("depth_multiplier", "it must be above zero")
    return config.number("depth_multiplier")


def _tiny(sizes: TinySizes, last_width: int) -> dict[str, Any]:
    return {
        "image_size": TINY_IMAGE_SIZE,
        "depth_multiplier": sizes.hidden_size / last_width,
        "min_depth": min(sizes.hidden_size, 8),
    }


def _v1_body(net: Net, image: Value) -> Features:
    def thinned(size: int) -> int:
        return max(int(size * _multiplier(net.config)), net.config.size("min_depth"))

    x = _spatial(net["conv_stem"], image, thinned(_STEM_WIDTH), stride=2)
    for index, (size, stride) in enumerate(_layers(_V1_RUNS)):
        x = _depthwise(net["layer"][2 * index], x, stride)
        x = _pointwise(net["layer"][2 * index + 1], x, thinned(size))
    return _features(x)


MOBILENET_V1 = Architecture(
    name="mobilenet_v1",
    summary="MobileNet: depthwise and pointwise convolutions in turn, with TensorFlow's padding.",
    schema=_SCHEMA,
    tiny=lambda sizes: _tiny(sizes, _V1_LAST_WIDTH),
    tasks=classifier_tasks(ImageModel("mobilenet_v1", _v1_body, fixed_image_input), _head),
    preprocessors=[ImageProcessor("MobileNetV1ImageProcessor", cropped)],
    sizes=_SIZES,
    without=_WITHOUT,
)


def _rounded(config: Config, channels: float) -> int:
    step = config.size("depth_divisible_by")
    return rounded_channels(round(channels), step, config.size("min_depth", if_null=step))


def _v2_width(config: Config, size: int) -> int:
    return _rounded(config, size * _multiplier(config))


def _v2_stem(net: Net, image: Value) -> Value:
    config = net.config
    x = _spatial(net["first_conv"], image, _v2_width(config, _STEM_WIDTH), stride=2)
    if not config.flag("first_layer_is_expansion"):
        x = _pointwise(net["expand_1x1"], x, width(x, 1))
    x = _depthwise(net["conv_3x3"], x)
    return _projection(net["reduce_1x1"], x, _v2_width(config, _V2_FIRST_WIDTH))


def _inverted_residual(net: Net, x: Value, size: int, stride: int, dilation: int) -> Value:
    inner = _rounded(net.config, width(x, 1) * net.config.number("expand_ratio"))
    wide = _depthwise(net["conv_3x3"], _pointwise(net["expand_1x1"], x, inner), stride, dilation)
    update = _projection(net["reduce_1x1"], wide, size)
    return net.g.Add(x, update) if stride == 1 and size == width(x, 1) else update


def _v2_body(net: Net, image: Value) -> Features:
    """Once the map has shrunk by `output_stride`, later layers dilate in place of striding."""
    config = net.config
    x, shrunk, dilation = _v2_stem(net["conv_stem"], image), 2, 1
    for index, (size, planned) in enumerate(_layers(_V2_RUNS)):
        stride = 1 if shrunk == config.size("output_stride") else planned
        x = _inverted_residual(net["layer"][index], x, _v2_width(config, size), stride, dilation)
        shrunk, dilation = shrunk * stride, dilation * planned // stride
    keeps_width = config.flag("finegrained_output") and _multiplier(config) < 1
    size = _V2_LAST_WIDTH if keeps_width else _v2_width(config, _V2_LAST_WIDTH)
    return _features(_pointwise(net["conv_1x1"], x, size))


def _v2_tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        **_tiny(sizes, _V2_LAST_WIDTH),
        "depth_divisible_by": math.gcd(sizes.hidden_size, 8),
        "finegrained_output": False,
    }


MOBILENET_V2 = Architecture(
    name="mobilenet_v2",
    summary="MobileNet V2: each depthwise convolution between a widening and a narrowing.",
    schema=_SCHEMA.derive(
        "mobilenet_v2",
        depth_divisible_by=8,
        expand_ratio=6.0,
        output_stride=32,
        first_layer_is_expansion=True,
        finegrained_output=True,
    ),
    tiny=_v2_tiny,
    tasks=classifier_tasks(ImageModel("mobilenet_v2", _v2_body, fixed_image_input), _head),
    preprocessors=[ImageProcessor("MobileNetV2ImageProcessor", cropped)],
    sizes=_SIZES,
    without=_WITHOUT,
)

ARCHITECTURES = [MOBILENET_V1, MOBILENET_V2]

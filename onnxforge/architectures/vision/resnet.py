"""ResNet: convolutions with batch norms, and a shortcut around every two or three."""

from onnxforge.architectures.architecture import Architecture, tiny_with
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.images import (
    Features,
    Window,
    average,
    batch_norm,
    map_features,
)
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import ImageModel, classifier_tasks
from onnxforge.architectures.vision import convnext, stages
from onnxforge.graph import Value

_NARROWING = 4
# The channels that each convolution of a layer gives, and its window.
_Plan = list[tuple[int, Window]]


def _centred(kernel: int, stride: int = 1) -> Window:
    return Window(kernel, stride, padding=kernel // 2)


def _normed_conv(net: Net, x: Value, size: int, window: Window) -> Value:
    x = stages.slide(net["convolution"], x, size, window, bias=False)
    return batch_norm(net["normalization"], x)


def _basic(config: Config, stride: int) -> _Plan:
    size = config.size("hidden_size")
    return [(size, _centred(3, stride)), (size, _centred(3))]


def _bottleneck(config: Config, stride: int) -> _Plan:
    size = config.size("hidden_size")
    if size < _NARROWING:
        config.refuse("hidden_size", f"a stage of bottlenecks needs {_NARROWING} channels or more")
    first, second = (stride, 1) if config.flag("downsample_in_bottleneck") else (1, stride)
    narrow = size // _NARROWING
    return [(narrow, _centred(1, first)), (narrow, _centred(3, second)), (size, _centred(1))]


def _layer(net: Net, x: Value, stride: int) -> Value:
    """Between its convolutions stands a ReLU, whatever `hidden_act` says."""
    plan = net.config.choice("layer_type", {"basic": _basic, "bottleneck": _bottleneck})
    update = x
    for index, (size, window) in enumerate(plan(net.config, stride)):
        update = net.g.Relu(update) if index else update
        update = _normed_conv(net["layer"][index], update, size, window)
    if stride > 1 or width(x, 1) != width(update, 1):
        x = _normed_conv(net["shortcut"], x, width(update, 1), _centred(1, stride))
    return activation(net, net.g.Add(update, x))


def maps(net: Net, image: Value, stage_count: int | None = None) -> list[Features]:
    """What the stem gives, and then each stage, or each of the first `stage_count`."""
    config, stem = net.config, net["embedder.embedder"]
    windows = [_centred(7, 2), _centred(3, 2)]
    x = activation(stem, _normed_conv(stem, image, config.size("embedding_size"), windows[0]))
    x = net.g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    found = [map_features(x, windows)]
    configs = stages.stage_configs(config, len(config.sizes("depths")))
    for index, stage in enumerate(configs[:stage_count]):
        stride = 2 if index or config.flag("downsample_in_first_stage") else 1
        windows.append(_centred(3, stride))
        first, *others = net[f"encoder.stages.{index}.layers"].with_config(stage).layers()
        x = _layer(first, x, stride)
        for layer in others:
            x = _layer(layer, x, stride=1)
        found.append(map_features(x, windows))
    return found


def _body(net: Net, image: Value) -> Features:
    return maps(net, image)[-1]


def _head(net: Net, x: Value) -> Value:
    return linear(net["classifier.1"], average(net, x), net.config.labels)


RESNET = Architecture(
    name="resnet",
    summary="ResNet: stages of convolutions with batch norms, and shortcuts around them.",
    schema=Schema(
        "resnet",
        defaults={
            **stages.IMAGE,
            "embedding_size": 64,
            "hidden_sizes": [256, 512, 1024, 2048],
            "depths": [3, 4, 6, 3],
            "layer_type": "bottleneck",
            "hidden_act": "relu",
            "downsample_in_first_stage": False,
            "downsample_in_bottleneck": False,
        },
    ),
    tiny=tiny_with(stages.tiny, embedding_size=8),
    tasks=classifier_tasks(ImageModel("resnet", _body), _head),
    preprocessors=[convnext.PROCESSOR],
    without=("heads", "vocab_size"),
)

ARCHITECTURES = [RESNET]

"""The three stages of Big Transfer's ResNet that make the patches of a hybrid DPT."""

import json

from onnxforge.architectures.blocks.channels import rounded_channels
from onnxforge.architectures.blocks.images import channels, group_norm
from onnxforge.architectures.blocks.layers import conv
from onnxforge.architectures.blocks.norms import standardise
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value

# By how much the last stage has shrunk the image.
STRIDE = 16
_STAGES = ["stage1", "stage2", "stage3"]
_KERNEL_EPSILON = 1e-8

_SCHEMA = Schema(
    "bit",
    defaults={
        "num_channels": 3,
        "embedding_size": 64,
        "hidden_sizes": [256, 512, 1024, 2048],
        "depths": [3, 4, 6, 3],
        "num_groups": 32,
        "width_factor": 1,
        "layer_type": "preactivation",
        "global_padding": None,
        "embedding_dynamic_padding": False,
        "out_features": None,
    },
    only={"hidden_act": ("relu",), "output_stride": (32, 16)},
)
# What DPT takes without a `backbone_config`. No other value of these is implemented.
_USUAL = {
    "layer_type": "bottleneck",
    "global_padding": "SAME",
    "embedding_dynamic_padding": True,
    "out_features": _STAGES,
}


def _settings(config: Config) -> Config:
    if config.get("backbone_config") is None:
        config = config.with_values(backbone_config={**_USUAL, "depths": [3, 4, 9]})
    backbone = config.section("backbone_config", _SCHEMA)
    for name, usual in _USUAL.items():
        if str(backbone.get(name)).lower() != str(usual).lower():
            backbone.refuse(name, f"in a hybrid DPT only {json.dumps(usual)} is implemented")
    if backbone.size("num_channels") != config.size("num_channels"):
        backbone.refuse("num_channels", "it must be that of the model")
    return backbone


def _normed(
    net: Net, names: tuple[str, str], x: Value, size: int, kernel: int, stride: int = 1
) -> Value:
    """A convolution with a standardised kernel, and a group norm."""
    groups = net.config.size("num_groups")
    if size % groups:
        net.config.refuse("num_groups", f"it must divide a layer's {size} channels")
    x = conv(
        net[names[0]],
        x,
        (channels(net, x), size),
        [kernel, kernel],
        stride=stride,
        padding="same",
        bias=False,
        adjust_weight=lambda net, weight: standardise(net, weight, [1, 2, 3], _KERNEL_EPSILON),
    )
    return group_norm(net[names[1]], x, groups)


def _bottleneck(net: Net, x: Value, shortcut: Value, stride: int) -> Value:
    g, size = net.g, width(shortcut, 1)
    narrow = rounded_channels(size / 4)
    x = g.Relu(_normed(net, ("conv1", "norm1"), x, narrow, 1))
    x = g.Relu(_normed(net, ("conv2", "norm2"), x, narrow, 3, stride))
    return g.Relu(g.Add(_normed(net, ("conv3", "norm3"), x, size, 1), shortcut))


def stage_maps(net: Net, image: Value) -> list[Value]:
    """What each of the three stages gives."""
    net = net.with_config(_settings(net.config))
    g, config, maps = net.g, net.config, []
    x = _normed(
        net["embedder"], ("convolution", "norm"), image, config.size("embedding_size"), 7, 2
    )
    # transformers pads with zeros, which after a ReLU are never larger than a real value.
    x = g.MaxPool(g.Relu(x), kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")
    for index, stage in enumerate(stages.stage_configs(config, len(_STAGES))):
        first, *others = net[f"encoder.stages.{index}.layers"].with_config(stage).layers()
        scaled = stage.size("hidden_size") * config.number("width_factor")
        size, stride = rounded_channels(scaled), 2 if index else 1
        x = _bottleneck(
            first, x, _normed(first["downsample"], ("conv", "norm"), x, size, 1, stride), stride
        )
        for layer in others:
            x = _bottleneck(layer, x, x, stride=1)
        maps.append(x)
    return maps

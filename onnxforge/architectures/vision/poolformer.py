"""PoolFormer: a transformer's layer with an average of neighbours in place of attention."""

from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.images import (
    Features,
    Window,
    average,
    map_features,
    per_channel,
)
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.norms import standardise
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    cropped,
)
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value


def _map_norm(net: Net, x: Value) -> Value:
    """Normalise over all channels and places of an image, then scale and shift each channel."""
    g, shape = net.g, [width(x, 1)]
    scale, offset = net.scale("weight", shape), net.bias("bias", shape)
    with net.scope():
        normed = standardise(net, x, axes=[1, 2, 3])
        return g.Add(g.Mul(normed, per_channel(net, scale)), per_channel(net, offset))


def _mix_places(net: Net, x: Value) -> Value:
    """How the mean of a place's neighbours differs from the place itself."""
    size = net.config.size("pool_size")
    if size % 2 == 0:
        net.config.refuse("pool_size", "it must be odd, to keep the size of the map")
    with net.scope():
        return net.g.Sub(net.g.AveragePool(x, kernel_shape=[size] * 2, pads=[size // 2] * 4), x)


def _mix_channels(net: Net, x: Value) -> Value:
    inner = stages.widened(net.config, "mlp_ratio")
    wide = activation(net, stages.slide(net["conv1"], x, inner, stages.POINT))
    return stages.slide(net["conv2"], wide, width(x, 1), stages.POINT)


def _scaled(net: Net, name: str, update: Value) -> Value:
    if not net.config.flag("use_layer_scale"):
        return update
    return net.g.Mul(per_channel(net, net.scale(name, [width(update, 1)])), update)


def _layer(net: Net, x: Value) -> Value:
    update = _mix_places(net["pooling"], _map_norm(net["before_norm"], x))
    x = net.g.Add(x, _scaled(net, "layer_scale_1", update))
    update = _mix_channels(net["output"], _map_norm(net["after_norm"], x))
    return net.g.Add(x, _scaled(net, "layer_scale_2", update))


def _window(stage: Config) -> Window:
    if stage.integer("padding") < 0:
        stage.refuse("padding", "it must not be negative")
    return Window(stage.size("patch_sizes"), stage.size("strides"), stage.integer("padding"))


def _body(net: Net, x: Value) -> Features:
    count = net.config.size("num_encoder_blocks")
    configs = stages.stage_configs(net.config, count, "patch_sizes", "strides", "padding")
    for index, config in enumerate(configs):
        encoder = net["encoder"].with_config(config)
        patches = encoder["patch_embeddings"][index]["projection"]
        x = stages.slide(patches, x, config.size("hidden_size"), _window(config))
        for layer in encoder["block"][index].layers():
            x = _layer(layer, x)
    return map_features(x, [_window(config) for config in configs])


def _head(net: Net, x: Value) -> Value:
    return linear(net["classifier"], average(net, _map_norm(net["norm"], x)), net.config.labels)


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        **stages.tiny(sizes),
        "num_encoder_blocks": stages.TINY_STAGES,
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "padding": [2, 1],
    }


POOLFORMER = Architecture(
    name="poolformer",
    summary="PoolFormer: stages of transformer layers with average pooling in place of attention.",
    schema=Schema(
        "poolformer",
        defaults={
            **stages.IMAGE,
            "num_encoder_blocks": 4,
            "hidden_sizes": [64, 128, 320, 512],
            "depths": [2, 2, 6, 2],
            "patch_sizes": [7, 3, 3, 3],
            "strides": [4, 2, 2, 2],
            "padding": [2, 1, 1, 1],
            "pool_size": 3,
            "mlp_ratio": 4.0,
            "hidden_act": "gelu",
            "use_layer_scale": True,
        },
    ),
    tiny=_tiny,
    tasks=classifier_tasks(ImageModel("poolformer", _body), _head),
    preprocessors=[ImageProcessor("PoolFormerImageProcessor", cropped)],
    without=("heads", "vocab_size"),
)

ARCHITECTURES = [POOLFORMER]

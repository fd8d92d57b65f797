"""ConvNeXt: a transformer's layer with a wide depthwise convolution in place of attention."""

from dataclasses import replace
from functools import partial

import numpy as np

from onnxforge.architectures.architecture import Architecture, Task, tiny_with
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.images import (
    Features,
    Window,
    average,
    channels_first,
    channels_last,
    map_features,
)
from onnxforge.architectures.blocks.layers import Block, feed_forward, layer_scaled, linear
from onnxforge.architectures.blocks.norms import cast, layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import ImageModel, ImageProcessor, classifier_tasks
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value

PROCESSOR = ImageProcessor(
    "ConvNextImageProcessor", lambda height, width: {"size": {"shortest_edge": max(height, width)}}
)

# `layer_norm_eps` is that of the classifier's norm alone.
_EPSILON = 1e-6
_HALVING = Window(kernel=2, stride=2)
_WIDE_AND_BACK = ("pwconv1", "pwconv2")

_SCHEMA = Schema(
    "convnext",
    defaults={
        **stages.IMAGE,
        "patch_size": 4,
        "num_stages": 4,
        "hidden_sizes": [96, 192, 384, 768],
        "depths": [3, 3, 9, 3],
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
    },
)


def _channel_norm(net: Net, x: Value) -> Value:
    return channels_first(net, layer_norm(net, channels_last(net, x), _EPSILON))


def _layer(mix_channels: Block, net: Net, x: Value) -> Value:
    spread = channels_last(net, stages.depthwise(net["dwconv"], x, kernel=7))
    update = mix_channels(net, layer_norm(net["layernorm"], spread, _EPSILON))
    return net.g.Add(x, channels_first(net, update))


def _body(mix_channels: Block, net: Net, image: Value) -> Features:
    configs = stages.stage_configs(net.config, net.config.size("num_stages"))
    patch = Window(net.config.size("patch_size"), net.config.size("patch_size"))
    x = stages.slide(
        net["embeddings.patch_embeddings"], image, configs[0].size("hidden_size"), patch
    )
    x = _channel_norm(net["embeddings.layernorm"], x)
    for index, config in enumerate(configs):
        stage = net["encoder.stages"][index].with_config(config)
        if index:
            x = _channel_norm(stage["downsampling_layer.0"], x)
            x = stages.slide(stage["downsampling_layer.1"], x, config.size("hidden_size"), _HALVING)
        for layer in stage["layers"].layers():
            x = _layer(mix_channels, layer, x)
    return map_features(x, [patch, *[_HALVING] * (len(configs) - 1)])


def _tasks(base: str, mix_channels: Block) -> dict[str, Task]:
    def head(net: Net, x: Value) -> Value:
        pooled = layer_norm(net.base(base)["layernorm"], average(net, x))
        return linear(net["classifier"], pooled, net.config.labels)

    return classifier_tasks(ImageModel(base, partial(_body, mix_channels)), head)


def _scaled_feed_forward(net: Net, x: Value) -> Value:
    return layer_scaled(net, "layer_scale_parameter", feed_forward(net, x, _WIDE_AND_BACK))


CONVNEXT = Architecture(
    name="convnext",
    summary="ConvNeXt: stages of depthwise convolutions, layer norms and scaled feed-forwards.",
    schema=_SCHEMA.derive("convnext", layer_scale_init_value=1e-6),
    tiny=tiny_with(stages.tiny, num_stages=stages.TINY_STAGES),
    tasks=_tasks("convnext", _scaled_feed_forward),
    preprocessors=[PROCESSOR],
    without=("heads", "vocab_size"),
)


def _activate_and_compete(net: Net, x: Value) -> Value:
    """Global response normalisation: a channel gains by its norm over the mean of all norms."""
    g, grn, shape = net.g, net["grn"], [1, 1, 1, width(x)]
    x = activation(net, x)
    gain, offset = grn.weight("weight", shape, fan_in=3), grn.bias("bias", shape)
    with grn.scope():
        # The squares of a whole map overflow float16.
        norms = g.ReduceL2(cast(net, x, np.float32), axes=[1, 2])
        shares = cast(net, g.Div(norms, g.Add(g.ReduceMean(norms, axes=[3]), _EPSILON)), net.dtype)
        return g.Add(g.Add(g.Mul(gain, g.Mul(x, shares)), offset), x)


CONVNEXT_V2 = replace(
    CONVNEXT,
    name="convnextv2",
    summary="ConvNeXt V2: ConvNeXt with global response normalisation in place of the scale.",
    schema=_SCHEMA.derive("convnextv2"),
    tasks=_tasks(
        "convnextv2", partial(feed_forward, names=_WIDE_AND_BACK, act=_activate_and_compete)
    ),
)

ARCHITECTURES = [CONVNEXT, CONVNEXT_V2]

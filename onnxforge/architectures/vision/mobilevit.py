"""MobileViT: MobileNet V2's layers, and transformers that work across the patches of a map."""

from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.channels import rounded_channels
from onnxforge.architectures.blocks.images import (
    Features,
    Window,
    average,
    batch_norm,
    channels,
    grid_of,
    map_features,
    resize,
    tiles_over,
)
from onnxforge.architectures.blocks.layers import conv, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    cropped,
    image_input,
    segmentation_tasks,
)
from onnxforge.architectures.vision import stages, vit
from onnxforge.graph import Value

_BASE = "mobilevit"
# The length and the first stride of each run of MobileNet's layers, and each transformer's depth.
_RUNS = ((1, 1), (3, 2))
_DEPTHS = (2, 4, 3)
# The dilation of each transformer's stage by `output_stride`. A dilated stage does not stride.
_DILATIONS = {8: (1, 2, 4), 16: (1, 1, 2)}
_UNDILATED = (1, 1, 1)

# An activation shrinks the variance. Seeded statistics make up for it, as trained ones do.
_ACTIVATED_VARIANCE = 0.5


def _normed(
    net: Net,
    x: Value,
    size: int,
    kernel: int = 1,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    variance: float = _ACTIVATED_VARIANCE,
) -> Value:
    x = conv(
        net["convolution"],
        x,
        (channels(net, x), size),
        [kernel, kernel],
        stride=stride,
        padding=kernel // 2 * dilation,
        dilation=dilation,
        groups=groups,
        bias=False,
    )
    return batch_norm(net["normalization"], x, variance=variance)


def _activated(net: Net, x: Value, size: int, kernel: int = 1, **options: int) -> Value:
    return activation(net, _normed(net, x, size, kernel, **options))


def _inverted_residual(net: Net, x: Value, size: int, stride: int, dilation: int = 1) -> Value:
    inner = rounded_channels(round(width(x, 1) * net.config.number("expand_ratio")), 8, least=8)
    wide = _activated(net["expand_1x1"], x, inner)
    wide = _activated(
        net["conv_3x3"], wide, inner, 3, stride=stride, dilation=dilation, groups=inner
    )
    update = _normed(net["reduce_1x1"], wide, size, variance=1.0)
    return net.g.Add(x, update) if stride == 1 and size == width(x, 1) else update


def _across_patches(net: Net, x: Value) -> Value:
    """The transformer, in which a place sees the same place of every other patch.

    A map that is no multiple of the patch is resized to the next, and back afterwards.
    """
    g, size, side, grid = net.g, width(x, 1), net.config.size("patch_size"), grid_of(net, x)
    counts = tiles_over(net, grid, side)
    down, across = (g.Gather(counts, [axis]) for axis in (0, 1))
    whole = g.Mul(counts, side)
    shape = g.Concat([0, size], down, [side], across, [side], axis=0)
    tiled = g.Transpose(g.Reshape(resize(net, x, whole, "linear"), shape), perm=[0, 3, 5, 2, 4, 1])
    tokens = g.Reshape(tiled, g.Concat([-1], g.Mul(down, across), [size], axis=0))
    for layer in net["transformer.layer"].layers():
        tokens = vit.layer(layer, tokens)
    tokens = layer_norm(net["layernorm"], tokens)
    tiled = g.Reshape(tokens, g.Concat([-1, side, side], counts, [size], axis=0))
    rows = g.Transpose(tiled, perm=[0, 5, 3, 1, 4, 2])
    return resize(net, g.Reshape(rows, g.Concat([0, size], whole, axis=0)), grid, "linear")


def _stage(net: Net, x: Value, size: int, dilation: int) -> Value:
    config, kernel = net.config, net.config.size("conv_kernel_size")
    if kernel % 2 == 0:
        config.refuse("conv_kernel_size", "it must be odd")
    stride = 2 if dilation == 1 else 1
    x = _inverted_residual(net["downsampling_layer"], x, size, stride, max(dilation // 2, 1))
    local = _activated(net["conv_kxk"], x, size, kernel)
    inner = config.size("hidden_size")
    local = stages.slide(net["conv_1x1.convolution"], local, inner, stages.POINT, bias=False)
    update = _activated(net["conv_projection"], _across_patches(net, local), size)
    return _activated(net["fusion"], net.g.Concat(x, update, axis=1), size, kernel)


def _exactly(config: Config, name: str, count: int) -> tuple[int, ...]:
    if len(config.sizes(name)) != count:
        config.refuse(name, f"it must be a list of {count} sizes")
    return config.sizes(name)


def _widths(config: Config) -> tuple[int, ...]:
    """Those of the stem, of each stage, and of the last convolution."""
    return _exactly(config, "neck_hidden_sizes", len(_RUNS) + len(_DEPTHS) + 2)


def _encode(net: Net, image: Value) -> Features:
    config, widths, modules = net.config, iter(_widths(net.config)), net["encoder.layer"]
    x = _activated(net["conv_stem"], image, next(widths), 3, stride=2)
    for index, (length, stride) in enumerate(_RUNS):
        size = next(widths)
        for number in range(length):
            x = _inverted_residual(
                modules[index]["layer"][number], x, size, 1 if number else stride
            )
    dilations = _DILATIONS.get(config.size("output_stride"), _UNDILATED)
    for index, stage in enumerate(stages.per_stage(config, len(_DEPTHS), ["hidden_sizes"])):
        stage = stage.aliased(hidden_size="hidden_sizes")
        stage = stage.with_values(
            num_hidden_layers=_DEPTHS[index], intermediate_size=stages.widened(stage, "mlp_ratio")
        )
        x = _stage(
            modules[len(_RUNS) + index].with_config(stage), x, next(widths), dilations[index]
        )
    return map_features(x, [Window(1, 4 << dilations.count(1))])


def _body(net: Net, image: Value) -> Features:
    x, (_, *lengths) = _encode(net, image)
    size = _widths(net.config)[-1]
    return Features(_activated(net["conv_1x1_exp"], x, size), [size, *lengths])


def _head(net: Net, x: Value) -> Value:
    return linear(net["classifier"], average(net, x), net.config.labels)


def _segment(net: Net) -> Features:
    """DeepLab V3: the last stage's map at several dilations, and its mean."""
    g, config, pyramid = net.g, net.config, net["segmentation_head.aspp"]
    x, (_, *lengths) = _encode(net.base(_BASE), image_input(net))
    size, rates = config.size("aspp_out_channels"), _exactly(config, "atrous_rates", 3)
    views = [g.Relu(_normed(pyramid["convs.0"], x, size))]
    for index, rate in enumerate(rates, start=1):
        views.append(g.Relu(_normed(pyramid["convs"][index], x, size, 3, dilation=rate)))
    mean = g.Relu(_normed(pyramid["convs.4.conv_1x1"], g.GlobalAveragePool(x), size))
    views.append(resize(net, mean, grid_of(net, x), "linear"))
    x = g.Relu(_normed(pyramid["project"], g.Concat(*views, axis=1), size))
    classifier = net["segmentation_head.classifier.convolution"]
    logits = stages.slide(classifier, x, config.labels, stages.POINT)
    return Features(logits, [config.labels, *lengths])


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """`hidden_size` is the width of the last convolution. The transformers have fixed heads."""
    return {
        "image_size": 64,
        "neck_hidden_sizes": [8, 8, 16, 16, 24, 24, sizes.hidden_size],
        "hidden_sizes": [sizes.heads * head_size for head_size in (4, 6, 8)],
        "num_attention_heads": sizes.heads,
        "expand_ratio": 2.0,
        "aspp_out_channels": 16,
        "atrous_rates": [1, 2, 3],
    }


MOBILEVIT = Architecture(
    name="mobilevit",
    summary="MobileViT: MobileNet's layers, and attention across the patches of a resized map.",
    schema=Schema(
        "mobilevit",
        defaults={
            "num_channels": 3,
            "image_size": 256,
            "patch_size": 2,
            "hidden_sizes": [144, 192, 240],
            "neck_hidden_sizes": [16, 32, 64, 96, 128, 160, 640],
            "num_attention_heads": 4,
            "mlp_ratio": 2.0,
            "expand_ratio": 4.0,
            "hidden_act": "silu",
            "conv_kernel_size": 3,
            "output_stride": 32,
            "layer_norm_eps": 1e-5,
            "qkv_bias": True,
            "aspp_out_channels": 256,
            "atrous_rates": [6, 12, 18],
        },
    ),
    tiny=_tiny,
    tasks={**classifier_tasks(ImageModel(_BASE, _body), _head), **segmentation_tasks(_segment)},
    preprocessors=[ImageProcessor("MobileViTImageProcessor", cropped)],
    without=("layers", "vocab_size"),
)

ARCHITECTURES = [MOBILEVIT]

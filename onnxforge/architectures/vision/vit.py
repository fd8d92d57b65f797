"""ViT: patches of an image as tokens, with a norm before each sublayer. DeiT adds one token."""

import math
from functools import partial
from typing import Any, Literal

from onnxforge.architectures.architecture import Architecture, Task, TinySizes, tiny_with
from onnxforge.architectures.blocks.attention import BERT_NAMES, self_attention
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.images import (
    SIDES,
    Features,
    Window,
    resize,
    side_after,
    sides,
    to_tokens,
)
from onnxforge.architectures.blocks.layers import Block, Linear, conv, feed_forward, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import TO_THE_END, swap_axes, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    TINY_IMAGE_SIZE,
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    is_class,
    masked_image_modeling,
    uncropped,
)
from onnxforge.graph import Value

BASE_SIZES = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "image_size": 224,
    "patch_size": 16,
    "num_channels": 3,
}
SCHEMA = Schema("vit", {**BASE_SIZES, "qkv_bias": True})


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """The settings of a tiny ViT, which sees 4 by 4 patches."""
    return {
        **sizes.layer_settings(),
        "image_size": TINY_IMAGE_SIZE,
        "patch_size": TINY_IMAGE_SIZE // 4,
    }


def trained_grid(config: Config) -> tuple[int, int]:
    """The rows and columns of patches in an image of the size in the settings."""
    image, patch = sides(config, "image_size"), sides(config, "patch_size")
    if image[0] < patch[0] or image[1] < patch[1]:
        config.refuse("patch_size", "a patch must fit into image_size")
    return image[0] // patch[0], image[1] // patch[1]


def any_size_features(config: Config, x: Value, others: int) -> Features:
    """Tokens for the patches of an image of any size, and so many others."""
    patch = zip(SIDES, sides(config, "patch_size"), strict=True)
    counts = (f"( {side_after(side, [Window(size, size)])} )" for side, size in patch)
    return Features(x, [f"{' * '.join(counts)} + {others}", width(x)])


def patch_map(net: Net, image: Value, bias: bool = True) -> Value:
    """A vector for each patch, as a map. What is left of a side is dropped."""
    config, patch = net.config, sides(net.config, "patch_size")
    widths = (config.size("num_channels"), config.size("hidden_size"))
    return conv(net, image, widths, patch, stride=patch, bias=bias)


def for_each_image(net: Net, tokens: Value, batch: Value) -> Value:
    """The same tokens for every row of `batch`."""
    g = net.g
    return g.Expand(tokens, g.Concat(g.Gather(g.Shape(batch), [0], axis=0), [1, 1], axis=0))


def after_tokens(net: Net, names: tuple[str, ...], x: Value) -> Value:
    """The learned tokens with these names, and then the tokens `x`."""
    learned = (net.weight(name, [1, 1, width(x)]) for name in names)
    return net.g.Concat(*(for_each_image(net, token, x) for token in learned), x, axis=1)


def position_table(net: Net, tokens: int) -> Value:
    """A learned vector for each position, [1, tokens, hidden size]."""
    size = net.config.size("hidden_size")
    return net.weight("position_embeddings", [1, tokens, size], fan_in=size)


def fit_positions(
    net: Net, table: Value, grid: Value, mode: Literal["linear", "cubic"] = "cubic"
) -> Value:
    """A table of [rows, positions, hidden size], for the patches of `grid`.

    The class token's position comes first. It stays as it is, as do any after the patches.
    """
    g, size, trained = net.g, width(table), trained_grid(net.config)
    end = 1 + math.prod(trained)
    patches = swap_axes(net, g.Slice(table, [1], [end], [1]))
    fitted = resize(net, g.Reshape(patches, [0, size, *trained]), grid, mode)
    parts = [g.Slice(table, [0], [1], [1]), to_tokens(net, fitted)]
    if end < width(table, 1):
        parts.append(g.Slice(table, [end], [width(table, 1)], [1]))
    return g.Concat(*parts, axis=1)


def mean_patch(net: Net, hidden: Value) -> Value:
    """The mean of all tokens but the class token."""
    patches = net.g.Slice(hidden, [1], [TO_THE_END], [1])
    return net.g.ReduceMean(patches, axes=[1], keepdims=0)


def project_qkv(net: Net, x: Value, size: int) -> Value:
    """The linear map of queries, keys or values, with a bias if `qkv_bias` asks for one."""
    return linear(net, x, size, bias=net.config.flag("qkv_bias"))


def attention_update(
    net: Net, x: Value, bias: Value | None = None, project: Linear = project_qkv
) -> Value:
    """What the first half of the layer `net` adds to `x`."""
    normed = layer_norm(net["layernorm_before"], x)
    mixed = self_attention(net["attention.attention"], normed, BERT_NAMES, bias, project=project)
    return linear(net["attention.output.dense"], mixed, width(x))


def feed_forward_update(net: Net, x: Value) -> Value:
    """What the second half of the layer `net` adds to `x`."""
    normed = layer_norm(net["layernorm_after"], x)
    return feed_forward(net, normed, ("intermediate.dense", "output.dense"))


def layer(net: Net, x: Value) -> Value:
    """One layer."""
    x = net.g.Add(x, attention_update(net, x))
    return net.g.Add(x, feed_forward_update(net, x))


def encode(net: Net, x: Value) -> Value:
    """The layers and the last norm of the base model `net`, on tokens with their positions."""
    for module in net["encoder.layer"].layers():
        x = layer(module, x)
    return layer_norm(net["layernorm"], x)


def _body(tokens: tuple[str, ...], net: Net, image: Value) -> Features:
    embeddings = net["embeddings"]
    count = len(tokens) + math.prod(trained_grid(net.config))
    patches = to_tokens(net, patch_map(embeddings["patch_embeddings.projection"], image))
    x = net.g.Add(after_tokens(embeddings, tokens, patches), position_table(embeddings, count))
    return Features(encode(net, x), [count, width(x)])


def _class_token_head(net: Net, hidden: Value) -> Value:
    return linear(net["classifier"], first_token(net, hidden), net.config.labels)


def _deit_head(net: Net, hidden: Value) -> Value:
    """A distilled model has a classifier for each of its two tokens, and takes their mean."""
    g = net.g
    if not is_class(net.config, "DeiTForImageClassificationWithTeacher"):
        return _class_token_head(net, hidden)
    logits = (
        linear(net[name], g.Gather(hidden, index, axis=1), net.config.labels)
        for index, name in enumerate(("cls_classifier", "distillation_classifier"))
    )
    return g.Mul(g.Add(*logits), 0.5)


def _tasks(model: ImageModel, head: Block) -> dict[str, Task]:
    def patches(net: Net, image: Value) -> Features:
        states = model.body(net, image).states
        shape = [width(states), *trained_grid(net.config)]
        # transformers takes the tokens after the first, also where DeiT's second is no patch.
        tokens = net.g.Slice(states, [1], [1 + math.prod(shape[1:])], [1])
        return Features(net.g.Reshape(swap_axes(net, tokens), [0, *shape]), shape)

    reconstruction = masked_image_modeling(ImageModel(model.base, patches), default_stride=16)
    return {**classifier_tasks(model, head), "masked-im": reconstruction}


VIT_MODEL = ImageModel("vit", partial(_body, ("cls_token",)))
DEIT_MODEL = ImageModel("deit", partial(_body, ("cls_token", "distillation_token")))

VIT = Architecture(
    name="vit",
    summary="ViT: a transformer over the patches of an image, with norms before each sublayer.",
    schema=SCHEMA,
    tiny=tiny,
    tasks=_tasks(VIT_MODEL, _class_token_head),
    preprocessors=[ImageProcessor("ViTImageProcessor")],
    without=("vocab_size",),
)

DEIT = Architecture(
    name="deit",
    summary="DeiT: ViT with a second learned token, for distillation.",
    schema=SCHEMA.derive("deit"),
    # transformers has two classifiers for DeiT, and fails unless the settings name one.
    tiny=tiny_with(tiny, architectures=["DeiTForImageClassification"]),
    tasks=_tasks(DEIT_MODEL, _deit_head),
    preprocessors=[ImageProcessor("DeiTImageProcessor", uncropped)],
    without=("vocab_size",),
)

ARCHITECTURES = [DEIT, VIT]

"""DINOv2: ViT for images of any size, with a learned scale on each sublayer's update."""

import math
from typing import Any

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.blocks.activations import silu
from onnxforge.architectures.blocks.attention import BERT_NAMES, self_attention
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.images import Features, grid_of, to_tokens
from onnxforge.architectures.blocks.layers import feed_forward, fused_gated_feed_forward, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    cropped,
    feature_extraction,
    image_classification,
)
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value


def _feed_forward(net: Net, x: Value) -> Value:
    inner = int(width(x) * net.config.number("mlp_ratio"))
    if inner < 2:
        net.config.refuse("mlp_ratio", "it leaves the feed-forward no width")
    if not net.config.flag("use_swiglu_ffn"):
        sized = net.with_config(net.config.with_values(intermediate_size=inner))
        return feed_forward(sized, x, ("fc1", "fc2"))
    # Three matrices get about as many weights as two would have.
    inner = 8 * math.ceil(2 * inner // 3 / 8)
    return fused_gated_feed_forward(net, x, ("weights_in", "weights_out"), inner, linear, silu)


def _layer(net: Net, x: Value) -> Value:
    g, size, normed = net.g, width(x), layer_norm(net["norm1"], x)
    mixed = self_attention(net["attention.attention"], normed, BERT_NAMES, project=vit.project_qkv)
    update = linear(net["attention.output.dense"], mixed, size)
    x = g.Add(x, g.Mul(update, net.scale("layer_scale1.lambda1", [size])))
    update = _feed_forward(net["mlp"], layer_norm(net["norm2"], x))
    return g.Add(x, g.Mul(update, net.scale("layer_scale2.lambda1", [size])))


def _body(net: Net, image: Value) -> Features:
    embeddings, (rows, columns) = net["embeddings"], vit.trained_grid(net.config)
    if rows != columns:
        net.config.refuse("image_size", "its grid of patches must be square")
    patches = vit.patch_map(embeddings["patch_embeddings.projection"], image)
    table = vit.position_table(embeddings, 1 + rows * columns)
    x = vit.after_tokens(embeddings, ("cls_token",), to_tokens(net, patches))
    x = net.g.Add(x, vit.fit_positions(net, table, grid_of(net, patches)))
    for layer in net["encoder.layer"].layers():
        x = _layer(layer, x)
    return vit.any_size_features(net.config, layer_norm(net["layernorm"], x), 1)


def _head(net: Net, hidden: Value) -> Value:
    both = net.g.Concat(first_token(net, hidden), vit.mean_patch(net, hidden), axis=1)
    return linear(net["classifier"], both, net.config.labels)


def _by_ratio(settings: dict[str, Any], ratio: int) -> dict[str, Any]:
    """ViT's settings, with the feed-forward's width as a multiple of the hidden size."""
    others = {name: value for name, value in settings.items() if name != "intermediate_size"}
    return {**others, "mlp_ratio": ratio}


_MODEL = ImageModel("dinov2", _body)

DINOV2 = Architecture(
    name="dinov2",
    summary="DINOv2: ViT with resized positions, scaled updates and SwiGLU.",
    schema=Schema("dinov2", _by_ratio(vit.BASE_SIZES, 4)).derive(
        "dinov2", layer_norm_eps=1e-6, patch_size=14, qkv_bias=True, use_swiglu_ffn=False
    ),
    tiny=lambda sizes: {**_by_ratio(vit.tiny(sizes), 2), "use_swiglu_ffn": True},
    # The published models have no classifier.
    tasks={
        "feature-extraction": feature_extraction(_MODEL),
        "image-classification": image_classification(_MODEL, _head),
    },
    preprocessors=[ImageProcessor("BitImageProcessor", cropped)],
    without=("vocab_size",),
)

ARCHITECTURES = [DINOV2]

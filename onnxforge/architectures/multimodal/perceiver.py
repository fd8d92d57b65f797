"""Perceiver IO: learned latents read the input once, and learned queries read the latents."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes, tiny_with
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import attend
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.images import batch_norm, grid_of, to_tokens
from onnxforge.architectures.blocks.layers import Block, conv, embedding, linear
from onnxforge.architectures.blocks.masks import padding_bias
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, cast, layer_norm
from onnxforge.architectures.blocks.shapes import length, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import ModelBuild, Net, check_layers
from onnxforge.architectures.tasks.image import (
    TINY_IMAGE_SIZE,
    ImageProcessor,
    image_input,
    uncropped,
)
from onnxforge.architectures.tasks.text import text_inputs
from onnxforge.architectures.vision.vit import for_each_image
from onnxforge.graph import Value

_SCHEMA = Schema(
    "perceiver",
    defaults={
        "num_latents": 256,
        "d_latents": 1280,
        "d_model": 768,
        "num_blocks": 1,
        "num_self_attends_per_block": 26,
        "num_self_attention_heads": 8,
        "num_cross_attention_heads": 8,
        "qk_channels": None,
        "v_channels": None,
        "cross_attention_shape_for_attention": "kv",
        "self_attention_widening_factor": 1,
        "cross_attention_widening_factor": 1,
        "hidden_act": "gelu",
        "use_query_residual": True,
        "vocab_size": 262,
        "max_position_embeddings": 2048,
        "image_size": 56,
    },
)

# Sizes that transformers fixes in its code.
_WORD_HEADS, _WORD_QUERY_SIZE = 8, 256
_COLOURS, _CONV_CHANNELS, _LEARNED_CHANNELS, _BANDS = 3, 64, 256, 64


@dataclass(frozen=True)
class _PerceiverLayer:
    """Attention with a norm before it, and then a feed-forward.

    Attributes:
        heads: The number of heads.
        query_size: The width of the queries and the keys, over all heads.
        value_size: The same for the values.
        widening: How many times wider the feed-forward is inside.
        residual: Whether attention's answer is added to its queries, or replaces them.
    """

    heads: int
    query_size: int
    value_size: int
    widening: int = 1
    residual: bool = True

    def __call__(
        self, net: Net, x: Value, source: Value | None = None, bias: Value | None = None
    ) -> Value:
        """`x` after it has attended to `source`, or without one to itself."""
        g, module, size = net.g, net["attention.self"], width(x)
        normed = layer_norm(module["layernorm1"], x, TORCH_EPSILON)
        source = (
            normed if source is None else layer_norm(module["layernorm2"], source, TORCH_EPSILON)
        )
        query = split_heads(net, linear(module["query"], normed, self.query_size), self.heads)
        key = split_heads(net, linear(module["key"], source, self.query_size), self.heads)
        value = split_heads(net, linear(module["value"], source, self.value_size), self.heads)
        update = linear(
            net["attention.output.dense"], attend(module, query, key, value, bias), size
        )
        x = g.Add(x, update) if self.residual else update
        normed = layer_norm(net["layernorm"], x, TORCH_EPSILON)
        inner = activation(net["mlp"], linear(net["mlp.dense1"], normed, self.widening * size))
        return g.Add(x, linear(net["mlp.dense2"], inner, size))


def _cross_size(config: Config, queries: Value, source: Value) -> int:
    """The width of a cross-attention for which no setting states one."""
    sizes = {"q": width(queries), "kv": width(source)}
    return config.choice("cross_attention_shape_for_attention", sizes)


def _configured_layer(
    config: Config, kind: str, default_size: int, residual: bool
) -> _PerceiverLayer:
    """The encoder's layer of "self" or "cross" attention."""
    heads = config.size(f"num_{kind}_attention_heads")
    query_size = config.size("qk_channels", if_null=default_size)
    value_size = config.size("v_channels", if_null=query_size)
    if query_size % heads or value_size % heads:
        config.refuse(
            f"num_{kind}_attention_heads",
            f"it must divide the widths of queries and values, {query_size} and {value_size}",
        )
    widening = config.size(f"{kind}_attention_widening_factor")
    return _PerceiverLayer(heads, query_size, value_size, widening, residual)


def _learned(net: Net, name: str, shape: tuple[int, int], batch: Value) -> Value:
    """The same learned tokens for each row of `batch`."""
    return for_each_image(net, net.g.Unsqueeze(net.weight(name, shape), axes=[0]), batch)


def _latents(net: Net, inputs: Value, mask: Value | None = None) -> Value:
    """What the base model `net` makes of its inputs. Every block has the same weights."""
    config, size = net.config, net.config.size("d_latents")
    x = _learned(net, "embeddings.latents", (config.size("num_latents"), size), inputs)
    residual = config.flag("use_query_residual")
    read = _configured_layer(config, "cross", _cross_size(config, x, inputs), residual)
    x = read(net["encoder.cross_attention"], x, inputs, padding_bias(net, mask))
    layer = _configured_layer(config, "self", size, residual=True)
    if layer.value_size != size:
        config.refuse("v_channels", f"the values must be as wide as d_latents, which is {size}")
    count = config.size("num_blocks") * config.size("num_self_attends_per_block")
    check_layers(count, net.job.limits)
    for _ in range(config.size("num_blocks")):
        for index in range(config.size("num_self_attends_per_block")):
            x = layer(net["encoder.self_attends"][index], x)
    return x


def _queries(net: Net, shape: tuple[int, int], latents: Value) -> Value:
    return _learned(net, "output_position_encodings.position_embeddings", shape, latents)


def _classify(net: Net, latents: Value) -> FolderFiles:
    """Finish the file with `logits` of the labels, which one query reads from the latents."""
    decoder, size, labels = net["decoder.decoder"], width(latents), net.config.labels
    query = _queries(decoder, (1, size), latents)
    answer = _PerceiverLayer(1, size, size)(decoder["decoding_cross_attention"], query, latents)
    logits = linear(decoder["final_layer"], first_token(net, answer), labels)
    net.output("logits", logits, ["batch_size", labels])
    return {"model.onnx": net.g}


def _read_text(net: Net) -> Value:
    """Add the inputs of a text, and give the latents of the base model `net`."""
    config, module = net.config, net["input_preprocessor"]
    text = text_inputs(net, ("attention_mask", "input_ids"))
    size, positions = config.size("d_model"), config.size("max_position_embeddings")
    x = net.g.Add(
        embedding(module["embeddings"], text.ids, config.size("vocab_size"), size),
        embedding(module["position_embeddings"], text.position_ids(net), positions, size),
    )
    return _latents(net, x, text.mask)


def _fill_mask(job: ModelBuild) -> FolderFiles:
    """A query for every position that the model has, however long the text is."""
    root, config = job.net(), job.config
    g, net = root.g, root.base("perceiver")
    size, positions = config.size("d_model"), config.size("max_position_embeddings")
    if size % _WORD_HEADS:
        config.refuse("d_model", f"for fill-mask it must be a multiple of {_WORD_HEADS}")
    latents, vocabulary = _read_text(net), config.size("vocab_size")
    queries = _queries(net["decoder"], (positions, size), latents)
    read = _PerceiverLayer(_WORD_HEADS, _WORD_QUERY_SIZE, size, residual=False)
    states = read(net["decoder.decoding_cross_attention"], queries, latents)
    root.tie("perceiver.input_preprocessor.embeddings.weight", "embedding_decoder.weight")
    logits = linear(root["embedding_decoder"], states, vocabulary)
    root.output("logits", logits, ["batch_size", positions, vocabulary])
    return {"model.onnx": g}


def _text_classification(job: ModelBuild) -> FolderFiles:
    net = job.net().base("perceiver")
    return _classify(net, _read_text(net))


def _with_fourier_features(net: Net, x: Value, resolution: int) -> Value:
    """The tokens of a map, each followed by its place from -1 to 1 and by waves of that place."""
    g, sides = net.g, []
    for axis in (2, 3):
        count = length(net, x, axis)
        steps = g.Max(g.Cast(g.Sub(count, 1), to=np.float32), 1.0)
        line = g.Sub(g.Div(g.Cast(g.Range(0, g.Mul(count, 2), 2), to=np.float32), steps), 1.0)
        line = g.Unsqueeze(line, axes=[1]) if axis == 2 else line
        sides.append(g.Reshape(g.Expand(line, grid_of(net, x)), [1, -1, 1]))
    bands = np.array([1 + (resolution / 2 - 1) * band / (_BANDS - 1) for band in range(_BANDS)])
    angles = g.Mul(
        g.Concat(*(g.Mul(side, bands.astype(np.float32)) for side in sides), axis=2), math.pi
    )
    features = cast(net, g.Concat(*sides, g.Sin(angles), g.Cos(angles), axis=2), net.dtype)
    return g.Concat(to_tokens(net, x), for_each_image(net, features, x), axis=2)


def _convolved(net: Net, image: Value) -> Value:
    g, widths = net.g, (_COLOURS, _CONV_CHANNELS)
    x = conv(net["convnet.conv"], image, widths, [7, 7], stride=2, padding=3, bias=False)
    x = g.Relu(batch_norm(net["convnet.batchnorm"], x))
    return _with_fourier_features(net, g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), 56)


def _pixels(net: Net, image: Value) -> Value:
    return _with_fourier_features(net, net.g.Reshape(image, [0, _COLOURS, 0, 0]), 224)


def _with_learned_positions(net: Net, image: Value) -> Value:
    size, places = _LEARNED_CHANNELS, net.config.size("image_size") ** 2
    x = to_tokens(net, conv(net["convnet_1x1"], image, (_COLOURS, size), [1, 1]))
    table = net.weight("position_embeddings.position_embeddings", [places, size])
    positions = net.g.Unsqueeze(linear(net["positions_projection"], table, size), axes=[0])
    return net.g.Concat(x, for_each_image(net, positions, x), axis=2)


# The three classes share their model type, so only `architectures` tells them apart.
_CONVOLVING = "PerceiverForImageClassificationConvProcessing"
_IMAGE_READERS: Mapping[str, Block] = {
    _CONVOLVING: _convolved,
    "PerceiverForImageClassificationFourier": _pixels,
    "PerceiverForImageClassificationLearned": _with_learned_positions,
}


def _in_colour(config: Config) -> Config:
    """The settings with `num_channels`, which a file of this type cannot change."""
    return config.with_values(num_channels=_COLOURS)


def _image_classification(job: ModelBuild) -> FolderFiles:
    net = job.net().base("perceiver").with_config(_in_colour(job.config))
    classes = job.config.stated("architectures") or [_CONVOLVING]
    if classes not in [[name] for name in _IMAGE_READERS]:
        job.config.refuse("architectures", f"it must name one of {', '.join(_IMAGE_READERS)}")
    inputs = _IMAGE_READERS[classes[0]](net["input_preprocessor"], image_input(net))
    return _classify(net, _latents(net, inputs))


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        "num_latents": 8,
        "d_latents": sizes.hidden_size,
        "d_model": sizes.hidden_size,
        "qk_channels": sizes.hidden_size,
        "num_blocks": 2,
        "num_self_attends_per_block": sizes.layers,
        "num_self_attention_heads": sizes.heads,
        "num_cross_attention_heads": math.gcd(sizes.heads, 2),
        "max_position_embeddings": 64,
    }


def _tokenizer(config: Config) -> FolderFiles:
    """A token is a byte, so there is no vocabulary to write."""
    settings = {
        "tokenizer_class": "PerceiverTokenizer",
        "model_max_length": config.size("max_position_embeddings"),
    }
    return {"tokenizer_config.json": settings}


PERCEIVER_TEXT = Architecture(
    name="perceiver_text",
    summary="Perceiver IO for text: a few latents read the bytes, and queries read the latents.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={"fill-mask": _fill_mask, "text-classification": _text_classification},
    preprocessors=[_tokenizer],
    without=("vocab_size",),
)

PERCEIVER_VISION = Architecture(
    name="perceiver_vision",
    summary="Perceiver IO for images: a few latents read a convolution with Fourier features.",
    schema=_SCHEMA,
    tiny=tiny_with(
        _tiny,
        architectures=[_CONVOLVING],
        d_model=_CONV_CHANNELS + 2 * (1 + 2 * _BANDS),
        image_size=TINY_IMAGE_SIZE,
    ),
    tasks={"image-classification": _image_classification},
    preprocessors=[
        lambda config: ImageProcessor("PerceiverImageProcessor", uncropped)(_in_colour(config))
    ],
    without=("vocab_size",),
)

ARCHITECTURES = [PERCEIVER_TEXT, PERCEIVER_VISION]

"""Pix2Struct: an encoder of patches that state their own places, and a decoder like T5's."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.attention import BERT_NAMES, cross_attention, self_attention
from onnxforge.architectures.blocks.layers import (
    embedding,
    gated_feed_forward,
    linear,
    linear_unbiased,
)
from onnxforge.architectures.blocks.masks import causal_bias, padding_bias
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.blocks.relative_bias import configured_buckets, relative_bias
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Axes, Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.tasks import seq2seq
from onnxforge.architectures.tasks.text import token_input, vocabulary_head
from onnxforge.graph import Value
from onnxforge.tensors.seeded import uniform_array

_SIZES = {"hidden_size": 768, "d_kv": 64, "d_ff": 2048, "dense_act_fn": "gelu_new"}
_ALIASES = {"head_dim": "d_kv", "intermediate_size": "d_ff", "hidden_act": "dense_act_fn"}
VISION_SCHEMA = Schema(
    "pix2struct_vision_model",
    defaults={
        **_SIZES,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "layer_norm_eps": 1e-6,
        "patch_embed_hidden_size": 768,
        "seq_len": 4096,
    },
    aliases=_ALIASES,
)
TEXT_SCHEMA = Schema(
    "pix2struct_text_model",
    defaults={
        **_SIZES,
        "vocab_size": 50244,
        "num_layers": 12,
        "num_heads": 12,
        "layer_norm_epsilon": 1e-6,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "decoder_start_token_id": 0,
        "pad_token_id": 0,
        "eos_token_id": 1,
    },
    aliases={
        **_ALIASES,
        "num_hidden_layers": "num_layers",
        "num_attention_heads": "num_heads",
        "layer_norm_eps": "layer_norm_epsilon",
    },
    only={"is_decoder": (True,)},
)

# The first columns of a patch, which hold its row and its column, counted from 1.
_PLACES = ("row_embedder", "column_embedder")
_COLOURS = 3
_MOST_PATCHES = 2048
_feed_forward = partial(gated_feed_forward, names=("wi_0", "wi_1", "wo"), project=linear_unbiased)


def _vision_config(config: Config) -> Config:
    return config.section("vision_config", VISION_SCHEMA)


def _text_config(config: Config) -> Config:
    text = config.section("text_config", TEXT_SCHEMA)
    size = _vision_config(config).size("hidden_size")
    if text.size("hidden_size") != size:
        text.refuse("hidden_size", f"it must be that of vision_config, which is {size}")
    if text.head_size * text.size("num_attention_heads") != size:
        text.refuse("d_kv", "it must be hidden_size over num_heads")
    return text


def _example_patches(net: Net, shape: tuple[int, ...]) -> NDArray[Any]:
    """Noise in a grid of three columns."""
    patches = uniform_array(0, "flattened_patches", np.float32, shape, -1, 1).astype(net.dtype)
    places = np.stack(np.divmod(np.arange(shape[1]), 3), axis=1) + 1
    patches[..., : len(_PLACES)] = np.minimum(places, net.config.size("seq_len") - 1)
    return patches


def _encode(root: Net) -> seq2seq.Encoded:
    g, net = root.g, root["encoder"].with_config(_vision_config(root.job.config))
    size, values = net.config.size("hidden_size"), net.config.size("patch_embed_hidden_size")
    axes: Axes = [*seq2seq.SOURCE, len(_PLACES) + values]
    patches = net.input("flattened_patches", net.dtype, axes, partial(_example_patches, net))
    mask = token_input(net, "attention_mask", seq2seq.SOURCE)

    places, pixels = g.Split(patches, [len(_PLACES), values], axis=2)
    x = linear(net["embeddings.patch_projection"], pixels, size)
    for column, name in enumerate(_PLACES):
        indices = g.Cast(g.Gather(places, column, axis=2), to=np.int64)
        x = g.Add(x, embedding(net["embeddings"][name], indices, net.config.size("seq_len"), size))
    bias = padding_bias(net, mask)
    for layer in net["encoder.layer"].layers():
        normed, module = rms_norm(layer["pre_attention_layer_norm"], x), layer["attention"]
        mixed = self_attention(module, normed, BERT_NAMES, bias, project=linear_unbiased, scale=1)
        x = g.Add(x, linear_unbiased(module["output"], mixed, size))
        x = g.Add(x, _feed_forward(layer["mlp"], rms_norm(layer["pre_mlp_layer_norm"], x)))
    return seq2seq.Encoded(rms_norm(net["layernorm"], x), mask, seq2seq.SOURCE[1])


def _decode(root: Net, text: Text) -> Value:
    g, net = root.g, root["decoder"]
    table = net["layer.0.self_attention.attention.relative_attention_bias"]
    by_distance = relative_bias(table, text, configured_buckets(net.config, causal=True))
    memory_bias = padding_bias(net, text.memory.mask if text.memory else None)
    attentions = {
        "self_attention": partial(
            self_attention, bias=causal_bias(net, text, bias=by_distance), cache=text.cache
        ),
        "encoder_decoder_attention": partial(cross_attention, bias=memory_bias, text=text),
    }
    x = family.tokens(net, text)
    for layer in net["layer"].layers():
        for name, attend in attentions.items():
            normed, module = rms_norm(layer[name]["layer_norm"], x), layer[name]["attention"]
            mixed = attend(module, normed, BERT_NAMES, project=linear_unbiased, scale=1)
            x = g.Add(x, linear_unbiased(module["output"], mixed, width(x)))
        normed = rms_norm(layer["mlp.layer_norm"], x)
        x = g.Add(x, _feed_forward(layer["mlp.DenseReluDense"], normed))
    return rms_norm(net["final_layer_norm"], x)


def _tie(net: Net) -> None:
    if net.config.flag("tie_word_embeddings"):
        net.tie("decoder.embed_tokens.weight", "decoder.lm_head.weight")


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    layers = {
        **sizes.layer_settings(),
        "head_dim": max(1, sizes.hidden_size // sizes.heads),
        "intermediate_size": family.tiny_inner_size(sizes),
    }
    text = {**layers, "vocab_size": sizes.vocab_size, "use_cache": True}
    return {
        "text_config": TEXT_SCHEMA.document(text),
        "vision_config": VISION_SCHEMA.document({**layers, "seq_len": 64}),
    }


def _side_files(config: Config) -> FolderFiles:
    vision = _vision_config(config)
    side = math.isqrt(vision.size("patch_embed_hidden_size") // _COLOURS)
    processor = {
        "image_processor_type": "Pix2StructImageProcessor",
        "processor_class": "Pix2StructProcessor",
        "patch_size": {"height": side, "width": side},
        # A picture of one row has as many columns as patches.
        "max_patches": min(_MOST_PATCHES, vision.size("seq_len") // 2),
    }
    tokenizer = Tokenizer("$A eos", "$A eos $B eos")
    return {**tokenizer(_text_config(config)), "preprocessor_config.json": processor}


_MODEL = seq2seq.Seq2Seq(
    encode=_encode,
    decoder_config=_text_config,
    decode=_decode,
    lm_head=vocabulary_head("decoder.lm_head"),
    tie=_tie,
    decoder_mask=True,
)

PIX2STRUCT = Architecture(
    name="pix2struct",
    summary="Pix2Struct: an encoder of any number of image patches, and a decoder like T5's.",
    schema=Schema(
        "pix2struct",
        {"tie_word_embeddings": False, "is_encoder_decoder": True},
        only=family.UNTIED_HALVES,
    ),
    tiny=_tiny,
    tasks=seq2seq.generation("image-to-text", lambda config: _MODEL),
    preprocessors=[_side_files],
)

ARCHITECTURES = [PIX2STRUCT]

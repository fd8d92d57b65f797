"""GPT-2 and the decoders that share its learned positions and its names."""

import math
from dataclasses import replace
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.attention import (
    BART_NAMES,
    attend,
    memory_of,
    project_fused,
    project_query,
    project_separate,
)
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.layers import (
    embedding,
    feed_forward,
    linear,
    linear_by_columns,
    linear_unbiased,
)
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import KeyValue, Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.decoders import family
from onnxforge.architectures.decoders.family import (
    DecoderStack,
    LayerContext,
    decoder_tasks,
    language_model,
)
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_ALIASES = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "intermediate_size": "n_inner",
    "max_position_embeddings": "n_positions",
    "hidden_act": "activation_function",
    "layer_norm_eps": "layer_norm_epsilon",
}
_DEFAULTS = {
    "vocab_size": 50257,
    "n_positions": 1024,
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "n_inner": None,
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "bos_token_id": 50256,
    "eos_token_id": 50256,
}
SCHEMA = Schema("gpt2", _DEFAULTS, _ALIASES)
_MLP = ("c_fc", "c_proj")


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """The settings of a tiny GPT-2."""
    return {**family.tiny(sizes), "max_position_embeddings": 512}


def _add_positions(net: Net, x: Value, text: Text) -> Value:
    rows = net.config.size("max_position_embeddings")
    return net.g.Add(x, embedding(net["wpe"], text.position_ids(net), rows, width(x)))


def _scale(config: Config) -> float:
    return 1 / math.sqrt(config.head_size) if config.flag("scale_attn_weights") else 1.0


def _gpt2_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, config = net.g, net.config
    scale = _scale(config)
    if config.flag("scale_attn_by_inverse_layer_idx"):
        scale /= step.index + 1
    heads = project_fused(net["attn.c_attn"], layer_norm(net["ln_1"], x), linear_by_columns)
    mixed = step.attend(net["attn"], heads, scale)
    x = g.Add(x, linear_by_columns(net["attn.c_proj"], mixed, width(x)))
    if step.text.memory:
        normed = layer_norm(net["ln_cross_attn"], x)
        x = g.Add(x, _gpt2_cross_attention(net["crossattention"], normed, step, scale))
    return g.Add(x, feed_forward(net["mlp"], layer_norm(net["ln_2"], x), _MLP, linear_by_columns))


def _gpt2_cross_attention(net: Net, x: Value, step: LayerContext, scale: float) -> Value:
    size, heads = width(x), net.config.size("num_attention_heads")

    def project_memory() -> KeyValue:
        fused = linear_by_columns(net["c_attn"], memory_of(step.text), 2 * size)
        halves = net.g.Split(fused, [size, size], axis=-1)
        return KeyValue(*(split_heads(net, half, heads) for half in halves))

    query = project_query(net["q_attn"], x, linear_by_columns)
    mixed = attend(net, query, *step.text.cache.cross(project_memory), step.memory_bias, scale)
    return linear_by_columns(net["c_proj"], mixed, size)


_STACK = DecoderStack(("wte", "h", "ln_f"), _gpt2_layer, after_embedding=_add_positions)
MODEL = language_model("transformer", _STACK, family.CACHE_FIRST)

GPT2 = Architecture(
    name="gpt2",
    summary="GPT-2: a decoder with learned positions and one projection for all of attention.",
    schema=SCHEMA.derive("gpt2", scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False),
    tiny=tiny,
    tasks=decoder_tasks(MODEL, "text-classification", "token-classification"),
    preprocessors=[family.TOKENIZER],
)


def _bigcode_cache_heads(config: Config) -> int:
    return 1 if config.flag("multi_query") else config.size("num_attention_heads")


def _bigcode_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, shared = net.g, _bigcode_cache_heads(net.config)
    normed = layer_norm(net["ln_1"], x)
    heads = project_fused(net["attn.c_attn"], normed, groups=shared, shared_heads=shared)
    mixed = step.attend(net["attn"], heads, _scale(net.config))
    x = g.Add(x, linear(net["attn.c_proj"], mixed, width(x)))
    return g.Add(x, feed_forward(net["mlp"], layer_norm(net["ln_2"], x), _MLP))


GPT_BIGCODE = Architecture(
    name="gpt_bigcode",
    summary="GPT-BigCode: GPT-2 with one key and value head for all queries.",
    schema=SCHEMA.derive(
        "gpt_bigcode",
        activation_function="gelu_pytorch_tanh",
        scale_attn_weights=True,
        multi_query=True,
    ),
    tiny=tiny,
    tasks=decoder_tasks(
        replace(
            MODEL, body=replace(_STACK, layer=_bigcode_layer), cache_heads=_bigcode_cache_heads
        ),
        "text-classification",
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)


def _neo_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, attention = net.g, net["attn.attention"]
    heads = project_separate(attention, layer_norm(net["ln_1"], x), BART_NAMES, linear_unbiased)
    x = g.Add(x, linear(attention["out_proj"], step.attend(attention, heads, scale=1), width(x)))
    return g.Add(x, feed_forward(net["mlp"], layer_norm(net["ln_2"], x), _MLP))


def _neo_window(config: Config, index: int) -> int | None:
    """`attention_types` lists patterns of layers, each with how often it repeats."""
    layers = config.size("num_hidden_layers")
    try:
        # A saved file has the patterns written out too, and transformers goes by those.
        written_out = config.values.get("attention_layers")
        patterns: Any = [[written_out, 1]] if written_out else config.get("attention_types")
        kinds = [
            kind for pattern, repeats in patterns for kind in pattern * min(repeats, layers + 1)
        ]
    except (TypeError, ValueError):
        kinds = []
    if len(kinds) != layers or any(kind not in ("global", "local") for kind in kinds):
        config.refuse("attention_types", f"it must make each of {layers} layers global or local")
    return config.size("window_size") if kinds[index] == "local" else None


def _neo_tiny(sizes: TinySizes) -> dict[str, Any]:
    kinds = [("global", "local")[index % 2] for index in range(sizes.layers)]
    return {**tiny(sizes), "attention_types": [[kinds, 1]], "window_size": family.TINY_WINDOW}


GPT_NEO = Architecture(
    name="gpt_neo",
    summary="GPT-Neo: GPT-2 with unscaled attention, and a window in every other layer.",
    schema=Schema(
        "gpt_neo",
        defaults={
            "vocab_size": 50257,
            "max_position_embeddings": 2048,
            "hidden_size": 2048,
            "num_layers": 24,
            "num_heads": 16,
            "attention_types": [[["global", "local"], 12]],
            "window_size": 256,
            "intermediate_size": None,
            "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5,
            "bos_token_id": 50256,
            "eos_token_id": 50256,
        },
        aliases={
            "num_hidden_layers": "num_layers",
            "num_attention_heads": "num_heads",
            "hidden_act": "activation_function",
            "layer_norm_eps": "layer_norm_epsilon",
        },
    ),
    tiny=_neo_tiny,
    tasks=decoder_tasks(
        replace(MODEL, body=replace(_STACK, layer=_neo_layer, window=_neo_window)),
        "text-classification",
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [GPT2, GPT_BIGCODE, GPT_NEO]

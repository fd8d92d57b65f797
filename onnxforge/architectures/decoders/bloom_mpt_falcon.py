"""BLOOM, MPT and Falcon, whose attention may be biased by distance (ALiBi)."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from onnxforge.architectures.architecture import Architecture, Task, tasks_by_settings, tiny_with
from onnxforge.architectures.blocks.activations import gelu, gelu_tanh
from onnxforge.architectures.blocks.attention import project_fused
from onnxforge.architectures.blocks.layers import feed_forward, linear, linear_unbiased
from onnxforge.architectures.blocks.norms import cast, layer_norm
from onnxforge.architectures.blocks.positions import alibi_slopes
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.decoders import family
from onnxforge.architectures.decoders.family import (
    DecoderStack,
    LayerContext,
    Positions,
    decoder_tasks,
    language_model,
)
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text_generation import CACHE
from onnxforge.graph import Value

_WITHOUT_POSITIONS = ("input_ids", CACHE, "attention_mask")


def _slopes(config: Config) -> np.ndarray[Any, np.dtype[np.float32]]:
    """[heads, 1, 1]."""
    return np.array(alibi_slopes(config.size("num_attention_heads")), np.float32).reshape(-1, 1, 1)


def _key_places(net: Net, text: Text, skip_padding: bool) -> Value:
    """The place of each key, as float32 [batch or 1, 1, 1, keys]."""
    g = net.g
    if skip_padding and text.mask is not None:
        places = g.Unsqueeze(g.CumSum(text.mask, 1, exclusive=1), axes=[1, 2])
    else:
        places = g.Unsqueeze(text.key_indices(net), axes=[0, 1, 2])
    return g.Cast(places, to=np.float32)


def _alibi(net: Net, text: Text, skip_padding: bool) -> Positions:
    # Softmax ignores what all keys share. Counting back from the last keeps float16 precise.
    g, places = net.g, _key_places(net, text, skip_padding)
    distances = g.Sub(places, g.ReduceMax(places, axes=[3]))
    return Positions(bias=cast(net, g.Mul(distances, _slopes(net.config)), net.dtype))


def _bloom_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, config, attention = net.g, net.config, net["self_attention"]
    from_norm = config.flag("apply_residual_connection_post_layernorm")
    normed = layer_norm(net["input_layernorm"], x)
    groups = config.size("num_attention_heads")
    mixed = step.attend(
        attention, project_fused(attention["query_key_value"], normed, groups=groups)
    )
    x = g.Add(normed if from_norm else x, linear(attention["dense"], mixed, width(x)))
    normed = layer_norm(net["post_attention_layernorm"], x)
    update = feed_forward(net["mlp"], normed, family.WIDE_AND_BACK, act=gelu_tanh)
    return g.Add(normed if from_norm else x, update)


_BLOOM = DecoderStack(
    ("word_embeddings", "h", "ln_f"),
    _bloom_layer,
    after_embedding=lambda net, x, text: layer_norm(net["word_embeddings_layernorm"], x),
    positions=partial(_alibi, skip_padding=True),
)

BLOOM = Architecture(
    name="bloom",
    summary="BLOOM: a decoder with ALiBi in place of positions, and a norm after its embedding.",
    schema=Schema(
        "bloom",
        defaults={
            "vocab_size": 250880,
            "hidden_size": 64,
            "n_layer": 2,
            "n_head": 8,
            "layer_norm_epsilon": 1e-5,
            "apply_residual_connection_post_layernorm": False,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        aliases={
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "layer_norm_eps": "layer_norm_epsilon",
        },
        only={"slow_but_exact": (False,)},
        former_names={"n_embed": "hidden_size"},
    ),
    tiny=family.tiny,
    tasks=decoder_tasks(
        language_model("transformer", _BLOOM, _WITHOUT_POSITIONS),
        "text-classification",
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)

_MPT_ATTENTION = Schema(
    "mpt",
    defaults={"clip_qkv": None, "softmax_scale": None},
    only={
        "alibi": (True,),
        "alibi_bias_max": (8,),
        "attn_type": ("multihead_attention",),
        "prefix_lm": (False,),
        "qk_ln": (False,),
    },
)
_mpt_norm = partial(layer_norm, bias=False)


def _mpt_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, settings = net.g, net.config.section("attn_config", _MPT_ATTENTION)

    def project(module: Net, normed: Value, size: int) -> Value:
        fused = linear_unbiased(module, normed, size)
        if not settings.get("clip_qkv"):
            return fused
        return g.Clip(fused, -settings.number("clip_qkv"), settings.number("clip_qkv"))

    scale = None if settings.get("softmax_scale") is None else settings.number("softmax_scale")
    heads = project_fused(net["attn.Wqkv"], _mpt_norm(net["norm_1"], x), project)
    mixed = step.attend(net["attn"], heads, scale)
    x = g.Add(x, linear_unbiased(net["attn.out_proj"], mixed, width(x)))
    normed = _mpt_norm(net["norm_2"], x)
    return g.Add(
        x, feed_forward(net["ffn"], normed, ("up_proj", "down_proj"), linear_unbiased, gelu)
    )


_MPT = DecoderStack(
    ("wte", "blocks", "norm_f"),
    _mpt_layer,
    _mpt_norm,
    positions=partial(_alibi, skip_padding=False),
)

MPT = Architecture(
    name="mpt",
    summary="MPT: a decoder with ALiBi in place of positions, and no biases.",
    schema=Schema(
        "mpt",
        defaults={
            "vocab_size": 50368,
            "d_model": 2048,
            "n_heads": 16,
            "n_layers": 24,
            "max_seq_len": 2048,
            "layer_norm_epsilon": 1e-5,
        },
        aliases={
            "hidden_size": "d_model",
            "num_attention_heads": "n_heads",
            "num_hidden_layers": "n_layers",
            "max_position_embeddings": "max_seq_len",
            "layer_norm_eps": "layer_norm_epsilon",
        },
        only={
            "expansion_ratio": (4,),
            "logit_scale": (None,),
            "no_bias": (True,),
            "norm_type": ("low_precision_layernorm", "layernorm"),
        },
    ),
    tiny=tiny_with(family.tiny, max_seq_len=512, use_cache=True),
    tasks=decoder_tasks(
        language_model("transformer", _MPT, _WITHOUT_POSITIONS),
        "text-classification",
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)


def _falcon_cache_heads(config: Config) -> int:
    heads = config.size("num_attention_heads")
    if not config.flag("new_decoder_architecture"):
        return 1 if config.flag("multi_query") else heads
    if config.get("num_kv_heads") is None:
        return heads
    return heads // config.quotient("num_attention_heads", "num_kv_heads")


def _falcon_norms(config: Config) -> tuple[str, str]:
    """The norms before attention and before the feed-forward."""
    newer, count = config.flag("new_decoder_architecture"), config.get("num_ln_in_parallel_attn")
    if not config.flag("parallel_attn"):
        if newer:
            config.refuse("parallel_attn", "new_decoder_architecture needs it")
        return "input_layernorm", "post_attention_layernorm"
    if count not in ((None, 1, 2) if newer else (None, 1)):
        config.refuse("num_ln_in_parallel_attn", "it must be 1, or 2 with new_decoder_architecture")
    return ("ln_attn", "ln_mlp") if newer and count != 1 else ("input_layernorm",) * 2


def _falcon_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, config, attention = net.g, net.config, net["self_attention"]
    project = partial(linear, bias=config.flag("bias"))
    first_norm, second_norm = _falcon_norms(config)
    normed, shared = layer_norm(net[first_norm], x), _falcon_cache_heads(config)
    heads = project_fused(attention["query_key_value"], normed, project, shared, shared)
    attended = g.Add(x, project(attention["dense"], step.attend(attention, heads), width(x)))
    if second_norm != first_norm:
        normed = layer_norm(net[second_norm], x if config.flag("parallel_attn") else attended)
    return g.Add(attended, feed_forward(net["mlp"], normed, family.WIDE_AND_BACK, project))


def _falcon_positions(net: Net, text: Text) -> Positions:
    """Falcon's ALiBi is worked out in bfloat16, and scaled as the scores are."""
    g, config = net.g, net.config
    if not config.flag("alibi"):
        return family.rotary_positions(net, text)

    def rounded(x: Value) -> Value:
        return g.Cast(g.Cast(x, to=ml_dtypes.bfloat16), to=np.float32)

    slopes = _slopes(config).astype(ml_dtypes.bfloat16).astype(np.float32)
    bias = rounded(g.Mul(rounded(_key_places(net, text, skip_padding=True)), slopes))
    return Positions(bias=cast(net, g.Div(bias, math.sqrt(config.head_size)), net.dtype))


def _falcon_tasks() -> dict[str, Task]:
    """With ALiBi there is no `position_ids` input."""
    stack = DecoderStack(
        ("word_embeddings", "h", "ln_f"), _falcon_layer, positions=_falcon_positions
    )
    model = language_model("transformer", stack, family.CACHE_FIRST)
    rotating, biasing = (
        decoder_tasks(
            replace(model, inputs=inputs, cache_heads=_falcon_cache_heads),
            "question-answering",
            "token-classification",
        )
        for inputs in (family.CACHE_FIRST, _WITHOUT_POSITIONS)
    )
    return tasks_by_settings(lambda config: config.flag("alibi"), biasing, rotating)


FALCON = Architecture(
    name="falcon",
    summary="Falcon: a decoder with one key and value head, parallel layers and rotary positions.",
    schema=Schema(
        "falcon",
        defaults={
            "vocab_size": 65024,
            "hidden_size": 4544,
            "num_hidden_layers": 32,
            "num_attention_heads": 71,
            "num_kv_heads": None,
            "num_ln_in_parallel_attn": None,
            "ffn_hidden_size": None,
            "activation": "gelu",
            "layer_norm_epsilon": 1e-5,
            "max_position_embeddings": 2048,
            "rope_theta": 10000.0,
            "alibi": False,
            "bias": False,
            "multi_query": True,
            "new_decoder_architecture": False,
            "parallel_attn": True,
            "bos_token_id": 11,
            "eos_token_id": 11,
        },
        aliases={
            "intermediate_size": "ffn_hidden_size",
            "hidden_act": "activation",
            "layer_norm_eps": "layer_norm_epsilon",
        },
        former_names={"n_embed": "hidden_size"},
    ),
    tiny=tiny_with(family.tiny, max_position_embeddings=512),
    tasks=_falcon_tasks(),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [BLOOM, MPT, FALCON]

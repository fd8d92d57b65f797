"""LFM2: Llama in which most layers have a short gated convolution in place of attention."""

from dataclasses import replace
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import silu
from onnxforge.architectures.blocks.layers import gated_feed_forward, linear, linear_unbiased
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.blocks.recurrence import causal_conv, without_padding
from onnxforge.architectures.blocks.rotary_scaling import FULL
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.decoders import family, llama
from onnxforge.architectures.decoders.family import LayerContext
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_CONV = "conv"
_ATTENTION = llama.LlamaAttention(
    head_norm=rms_norm, names=("q_layernorm", "k_layernorm", "out_proj")
)


def _layer_types(config: Config) -> list[str]:
    """Older files list the layers that attend, in `full_attn_idxs`."""
    setting, kinds = "layer_types", config.layer_types(_CONV, FULL)
    if kinds is None:
        setting, layers = "full_attn_idxs", range(config.size("num_hidden_layers"))
        listed = config.indices(setting)
        kinds = [FULL if listed is None or index in listed else _CONV for index in layers]
    if FULL not in kinds:
        config.refuse(setting, "at least one layer must have attention")
    return kinds


def _states(config: Config, index: int) -> dict[str, list[int]]:
    if _layer_types(config)[index] != _CONV:
        return {}
    return {"conv": [config.size("hidden_size"), config.size("conv_L_cache")]}


def _short_conv(net: Net, x: Value, step: LayerContext) -> Value:
    """One gate comes before the convolution, and one after it."""
    g, size, has_bias = net.g, width(x), net.config.flag("conv_bias")
    all_three = linear(net["in_proj"], without_padding(net, x, step.text), 3 * size, has_bias)
    before, after, x = g.Split(all_three, [size] * 3, axis=2)
    kernel, state = net.config.size("conv_L_cache"), step.text.states.get(step.index, {})
    mixed = causal_conv(net["conv"], g.Mul(before, x), kernel, has_bias, state.get("conv"))
    return linear(net["out_proj"], g.Mul(after, mixed), size, has_bias)


def _inner_size(config: Config) -> int:
    size = config.size("intermediate_size")
    if not config.flag("block_auto_adjust_ff_dim"):
        return size
    size = 2 * size // 3
    if config.get("block_ffn_dim_multiplier") is None:
        return size
    size = int(config.number("block_ffn_dim_multiplier") * size)
    return size + -size % config.size("block_multiple_of")


def _layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, config, normed = net.g, net.config, rms_norm(net["operator_norm"], x)
    if _layer_types(config)[step.index] == _CONV:
        x = g.Add(x, _short_conv(net["conv"], normed, step))
    else:
        x = g.Add(x, _ATTENTION(net["self_attn"], normed, step))
    mlp = net["feed_forward"].with_config(config.with_values(intermediate_size=_inner_size(config)))
    normed = rms_norm(net["ffn_norm"], x)
    return g.Add(x, gated_feed_forward(mlp, normed, ("w1", "w3", "w2"), linear_unbiased, silu))


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    kinds = [FULL if index % 2 or sizes.layers == 1 else _CONV for index in range(sizes.layers)]
    return {**llama.tiny(sizes), "layer_types": kinds, "block_multiple_of": 8}


_STACK = replace(llama.STACK, names=("embed_tokens", "layers", "embedding_norm"), layer=_layer)
_MODEL = replace(family.language_model("model", _STACK, family.CACHE_LAST), states=_states)

LFM2 = Architecture(
    name="lfm2",
    summary="LFM2: short gated convolutions with a state, between layers of attention.",
    schema=Schema(
        "lfm2",
        defaults={
            "vocab_size": 65536,
            "hidden_size": 2560,
            "intermediate_size": 12288,
            "num_hidden_layers": 32,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "head_dim": None,
            "max_position_embeddings": 128000,
            "norm_eps": 1e-5,
            "rope_theta": 1000000.0,
            "conv_bias": False,
            "conv_L_cache": 3,
            "block_multiple_of": 256,
            "block_ffn_dim_multiplier": 1.0,
            "block_auto_adjust_ff_dim": True,
            "pad_token_id": 0,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        aliases={"layer_norm_eps": "norm_eps"},
        former_names={
            "block_ff_dim": "intermediate_size",
            "theta": "rope_theta",
            "tie_embedding": "tie_word_embeddings",
        },
    ),
    tiny=_tiny,
    tasks=family.decoder_tasks(_MODEL),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [LFM2]

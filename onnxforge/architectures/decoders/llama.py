"""Llama and its close relatives: RMS norms, rotary positions and a gated feed-forward."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, Task, TinySizes, tiny_with
from onnxforge.architectures.blocks.attention import BART_NAMES, project_separate
from onnxforge.architectures.blocks.layers import (
    Block,
    Linear,
    gated_feed_forward,
    linear,
    linear_unbiased,
)
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.decoders import family
from onnxforge.architectures.decoders.family import (
    DecoderStack,
    LayerContext,
    decoder_tasks,
    language_model,
)
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text_generation import CACHE
from onnxforge.graph import Value

_LAYER_TYPES = ("full_attention", "sliding_attention")

_SCHEMA = Schema(
    "llama",
    defaults={
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": None,
        "head_dim": None,
        "hidden_act": "silu",
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    },
    aliases={"layer_norm_eps": "rms_norm_eps"},
)


def _biased_if(setting: str) -> Linear:
    return lambda net, x, size: linear(net, x, size, net.config.flag(setting))


@dataclass(frozen=True)
class _LlamaLayer:
    """The relatives differ in their norm, and in which projections have a bias."""

    into_attention: Linear = linear_unbiased
    out_of_attention: Linear = linear_unbiased
    in_feed_forward: Linear = linear_unbiased
    norm: Block = rms_norm

    def __call__(self, net: Net, x: Value, step: LayerContext) -> Value:
        g, attention = net.g, net["self_attn"]
        normed = self.norm(net["input_layernorm"], x)
        heads = project_separate(attention, normed, BART_NAMES, self.into_attention)
        mixed = step.attend(attention, heads)
        x = g.Add(x, self.out_of_attention(attention["o_proj"], mixed, width(x)))
        normed = self.norm(net["post_attention_layernorm"], x)
        names = ("gate_proj", "up_proj", "down_proj")
        return g.Add(x, gated_feed_forward(net["mlp"], normed, names, self.in_feed_forward))


_STACK = DecoderStack(
    ("embed_tokens", "layers", "norm"), _LlamaLayer(), rms_norm, positions=family.rotary_positions
)
_ATTENTION_BIAS = _biased_if("attention_bias")


def _tasks(
    stack: DecoderStack, *others: str, inputs: tuple[str, ...] = family.CACHE_LAST
) -> dict[str, Task]:
    model = language_model("model", stack, inputs)
    return decoder_tasks(model, "text-classification", *others, tagger="score")


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        **family.tiny(sizes),
        "intermediate_size": 2 * sizes.hidden_size,
        "num_key_value_heads": sizes.heads if sizes.heads % 2 else sizes.heads // 2,
        **family.tiny_head(sizes),
        "max_position_embeddings": 512,
    }


LLAMA = Architecture(
    name="llama",
    summary="Llama: a decoder with RMS norms, rotary positions, grouped queries and SwiGLU.",
    schema=_SCHEMA.derive("llama", attention_bias=False, mlp_bias=False),
    tiny=_tiny,
    tasks=_tasks(
        replace(_STACK, layer=_LlamaLayer(_ATTENTION_BIAS, _ATTENTION_BIAS, _biased_if("mlp_bias")))
    ),
    preprocessors=[family.TOKENIZER],
)


def _marked_as_sliding(config: Config, index: int) -> bool | None:
    """Whether `layer_types` gives a layer the window, or None without that setting."""
    kinds = config.values.get("layer_types")
    if kinds is None:
        return None
    layers = config.size("num_hidden_layers")
    if not isinstance(kinds, list) or len(kinds) != layers or kinds[index] not in _LAYER_TYPES:
        config.refuse("layer_types", f"it must give each layer one of {', '.join(_LAYER_TYPES)}")
    return bool(kinds[index] == "sliding_attention")


def _mistral_window(config: Config, index: int) -> int | None:
    """Every layer has the window, unless `layer_types` says otherwise, as Ministral's does."""
    slides = _marked_as_sliding(config, index) is not False
    return config.optional_size("sliding_window") if slides else None


MISTRAL = Architecture(
    name="mistral",
    summary="Mistral: Llama with a sliding window of attention.",
    schema=_SCHEMA.derive(
        "mistral",
        intermediate_size=14336,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        sliding_window=4096,
    ),
    tiny=tiny_with(_tiny, sliding_window=family.TINY_WINDOW),
    tasks=_tasks(replace(_STACK, window=_mistral_window)),
    preprocessors=[family.TOKENIZER],
)


def _qwen2_window(config: Config, index: int) -> int | None:
    """If there is a window, the layers that `layer_types` marks have it, or else the late ones."""
    if not config.flag("use_sliding_window"):
        return None
    slides = _marked_as_sliding(config, index)
    if slides is None:
        slides = index >= config.integer("max_window_layers")
    return config.optional_size("sliding_window") if slides else None


QWEN2 = Architecture(
    name="qwen2",
    summary="Qwen2: Llama with biases on the queries, keys and values.",
    schema=_SCHEMA.derive(
        "qwen2",
        vocab_size=151936,
        intermediate_size=22016,
        num_key_value_heads=32,
        max_position_embeddings=32768,
        use_sliding_window=False,
        sliding_window=4096,
        max_window_layers=28,
        layer_types=None,
        bos_token_id=None,
        eos_token_id=None,
    ),
    tiny=_tiny,
    tasks=_tasks(
        replace(_STACK, layer=_LlamaLayer(into_attention=linear), window=_qwen2_window),
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)

_gemma_norm = partial(rms_norm, scale_offset=1.0)

GEMMA = Architecture(
    name="gemma",
    summary="Gemma: Llama with a scaled embedding, GeGLU, and norm scales offset by one.",
    schema=replace(_SCHEMA, only={"use_bidirectional_attention": (None, False)}).derive(
        "gemma",
        vocab_size=256000,
        hidden_size=3072,
        intermediate_size=24576,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=16,
        head_dim=256,
        hidden_act="gelu_pytorch_tanh",
        max_position_embeddings=8192,
        attention_bias=False,
        tie_word_embeddings=True,
        pad_token_id=0,
        eos_token_id=1,
        bos_token_id=2,
    ),
    tiny=_tiny,
    tasks=_tasks(
        replace(
            _STACK,
            layer=_LlamaLayer(_ATTENTION_BIAS, _ATTENTION_BIAS, norm=_gemma_norm),
            norm=_gemma_norm,
            after_embedding=lambda net, x, text: net.g.Mul(x, math.sqrt(width(x))),
        ),
        inputs=("input_ids", "attention_mask", CACHE),
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [LLAMA, MISTRAL, QWEN2, GEMMA]

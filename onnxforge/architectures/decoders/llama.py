"""Llama and its close relatives: RMS norms, rotary positions and a gated feed-forward."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, Task, TinySizes, tiny_with
from onnxforge.architectures.blocks.attention import BART_NAMES, project_separate
from onnxforge.architectures.blocks.layers import (
    Block,
    Linear,
    biased_if,
    gated_feed_forward,
    linear,
    linear_unbiased,
)
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.blocks.rotary_scaling import FULL, SLIDING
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
from onnxforge.graph import Value

MLP_NAMES = ("gate_proj", "up_proj", "down_proj")
# Around the scores of a few keys, so that a sink takes a share that shows.
_SINK_RANGE = (-1.0, 2.0)

SCHEMA = Schema(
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


@dataclass(frozen=True)
class LlamaAttention:
    """The attention of Llama's relatives, with its output projection.

    Attributes:
        into: The linear map of the queries, the keys and the values.
        out_of: The linear map of the output.
        head_norm: The norm of each head of queries and keys, before it is rotated.
        names: The modules of those two norms, and of the output.
        scale: What the scores are multiplied by, where the head size does not decide it.
        softcap: The bound of the scores.
        has_sinks: Whether each head has a learned score for attending to nothing.
    """

    into: Linear = linear_unbiased
    out_of: Linear = linear_unbiased
    head_norm: Block | None = None
    names: tuple[str, str, str] = ("q_norm", "k_norm", "o_proj")
    scale: Callable[[Config], float | None] = lambda config: None
    softcap: Callable[[Config], float | None] = lambda config: None
    has_sinks: bool = False

    def __call__(self, net: Net, x: Value, step: LayerContext) -> Value:
        """What the module `net` adds for the normed tokens `x`."""
        query_norm, key_norm, output = (net[name] for name in self.names)
        query, key, value = project_separate(net, x, BART_NAMES, self.into)
        if self.head_norm is not None:
            query, key = self.head_norm(query_norm, query), self.head_norm(key_norm, key)
        sinks = net.parameter("sinks", [width(query, 1)], _SINK_RANGE) if self.has_sinks else None
        scale, softcap = self.scale(net.config), self.softcap(net.config)
        mixed = step.attend(net, (query, key, value), scale, softcap=softcap, sinks=sinks)
        return self.out_of(output, mixed, width(x))


def dense(net: Net, x: Value, index: int, project: Linear = linear_unbiased) -> Value:
    """The feed-forward of the layer `net`, where it has no experts."""
    return gated_feed_forward(net["mlp"], x, MLP_NAMES, project)


@dataclass(frozen=True)
class LlamaLayer:
    """Two sublayers, each after a norm. `feed_forward` takes the layer's module and its index."""

    attention: Callable[[Net, Value, LayerContext], Value] = LlamaAttention()
    feed_forward: Callable[[Net, Value, int], Value] = dense
    norm: Block = rms_norm

    def __call__(self, net: Net, x: Value, step: LayerContext) -> Value:
        """The layer's output."""
        normed = self.norm(net["input_layernorm"], x)
        x = net.g.Add(x, self.attention(net["self_attn"], normed, step))
        normed = self.norm(net["post_attention_layernorm"], x)
        return net.g.Add(x, self.feed_forward(net, normed, step.index))


STACK = DecoderStack(
    ("embed_tokens", "layers", "norm"), LlamaLayer(), rms_norm, positions=family.rotary_positions
)
ATTENTION_BIAS = biased_if("attention_bias")
BIASED_IF_ASKED = LlamaAttention(ATTENTION_BIAS, ATTENTION_BIAS)


def tasks(
    stack: DecoderStack, *others: str, inputs: tuple[str, ...] = family.CACHE_LAST
) -> dict[str, Task]:
    """The tasks of a stack under the prefix `model`: text classification, and `others` too."""
    model = language_model("model", stack, inputs)
    return decoder_tasks(model, "text-classification", *others, tagger="score")


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """The settings of a tiny Llama, in which two heads of queries share their keys."""
    return {
        **family.tiny(sizes),
        "intermediate_size": 2 * sizes.hidden_size,
        "num_key_value_heads": sizes.heads if sizes.heads % 2 else sizes.heads // 2,
        **family.tiny_head(sizes),
        "max_position_embeddings": 512,
    }


def tiny_alternating(sizes: TinySizes) -> dict[str, Any]:
    """`tiny`, with a short window in every other layer."""
    kinds = [FULL if index % 2 else SLIDING for index in range(sizes.layers)]
    return {**tiny(sizes), "sliding_window": 4, "layer_types": kinds}


LLAMA = Architecture(
    name="llama",
    summary="Llama: a decoder with RMS norms, rotary positions, grouped queries and SwiGLU.",
    schema=SCHEMA.derive("llama", attention_bias=False, mlp_bias=False),
    tiny=tiny,
    tasks=tasks(
        replace(
            STACK, layer=LlamaLayer(BIASED_IF_ASKED, partial(dense, project=biased_if("mlp_bias")))
        )
    ),
    preprocessors=[family.TOKENIZER],
)


def _marked_as_sliding(config: Config, index: int) -> bool | None:
    """Whether `layer_types` gives a layer the window, or None without that setting."""
    kinds = config.layer_types(FULL, SLIDING)
    return None if kinds is None else kinds[index] == SLIDING


def same_window(config: Config, index: int) -> int | None:
    """The window of every layer, if there is one."""
    return config.optional_size("sliding_window")


def alternating_window(config: Config, index: int, period: str | None = None) -> int | None:
    """Without `layer_types`, every second layer has no window, or one in the setting `period`."""
    slides = _marked_as_sliding(config, index)
    if slides is None:
        slides = (index + 1) % (config.size(period) if period else 2) != 0
    return config.size("sliding_window") if slides else None


def _mistral_window(config: Config, index: int) -> int | None:
    """Every layer has the window, unless `layer_types` says otherwise, as Ministral's does."""
    slides = _marked_as_sliding(config, index) is not False
    return config.optional_size("sliding_window") if slides else None


MISTRAL = Architecture(
    name="mistral",
    summary="Mistral: Llama with a sliding window of attention.",
    schema=SCHEMA.derive(
        "mistral",
        intermediate_size=14336,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        sliding_window=4096,
    ),
    tiny=tiny_with(tiny, sliding_window=family.TINY_WINDOW),
    tasks=tasks(replace(STACK, window=_mistral_window)),
    preprocessors=[family.TOKENIZER],
)


def qwen_window(config: Config, index: int) -> int | None:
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
    schema=SCHEMA.derive(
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
    tiny=tiny,
    tasks=tasks(
        replace(STACK, layer=LlamaLayer(LlamaAttention(into=linear)), window=qwen_window),
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)

gemma_norm = partial(rms_norm, scale_offset=1.0)
GEMMA_STACK = replace(
    STACK,
    layer=LlamaLayer(BIASED_IF_ASKED, norm=gemma_norm),
    norm=gemma_norm,
    after_embedding=lambda net, x, text: net.g.Mul(x, math.sqrt(width(x))),
)

GEMMA = Architecture(
    name="gemma",
    summary="Gemma: Llama with a scaled embedding, GeGLU, and norm scales offset by one.",
    schema=replace(SCHEMA, only={"use_bidirectional_attention": (None, False)}).derive(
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
    tiny=tiny,
    tasks=tasks(GEMMA_STACK, inputs=family.WITHOUT_POSITIONS),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [LLAMA, MISTRAL, QWEN2, GEMMA]

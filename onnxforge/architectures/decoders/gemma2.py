"""Gemma 2 and 3: Gemma with a norm after each sublayer too, and windows in most layers."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, Task, TinySizes, tiny_with
from onnxforge.architectures.blocks.activations import soft_capped
from onnxforge.architectures.blocks.rotary_scaling import (
    FULL,
    SLIDING,
    configured_rotation,
    rope_settings,
)
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.decoders import family, llama
from onnxforge.architectures.decoders.family import DecoderStack, LayerContext, Positions
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text import vocabulary_head
from onnxforge.graph import Value

_SCHEMA = replace(
    llama.GEMMA.schema,
    defaults={
        **{name: x for name, x in llama.GEMMA.schema.defaults.items() if name != "hidden_act"},
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
    },
    aliases={**llama.SCHEMA.aliases, "hidden_act": "hidden_activation"},
    only={"use_bidirectional_attention": (False, None)},
)
_ATTENTION = replace(
    llama.BIASED_IF_ASKED,
    scale=lambda config: 1 / math.sqrt(config.positive("query_pre_attn_scalar")),
)


def _cap(setting: str, config: Config) -> float | None:
    return None if config.get(setting) is None else config.positive(setting)


def _layer(attention: llama.LlamaAttention, net: Net, x: Value, step: LayerContext) -> Value:
    g, norm = net.g, llama.gemma_norm
    update = attention(net["self_attn"], norm(net["input_layernorm"], x), step)
    x = g.Add(x, norm(net["post_attention_layernorm"], update))
    update = llama.dense(net, norm(net["pre_feedforward_layernorm"], x), step.index)
    return g.Add(x, norm(net["post_feedforward_layernorm"], update))


def _capped_head(net: Net, hidden: Value, text: Text) -> Value:
    logits = vocabulary_head()(net, hidden, text)
    return soft_capped(net, logits, _cap("final_logit_softcapping", net.config))


def _tasks(stack: DecoderStack) -> dict[str, Task]:
    model = family.language_model("model", stack, family.WITHOUT_POSITIONS)
    return family.decoder_tasks(replace(model, lm_head=_capped_head), "text-classification")


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    # Not the head size, so that a runtime which assumes the usual scale gives other outputs.
    return {**llama.tiny_alternating(sizes), "query_pre_attn_scalar": 6}


GEMMA2 = Architecture(
    name="gemma2",
    summary="Gemma 2: Gemma with soft caps on scores and logits, and alternating windows.",
    schema=_SCHEMA.derive("gemma2", final_logit_softcapping=30.0, attn_logit_softcapping=50.0),
    # Low enough to bend the tiny model's scores and logits.
    tiny=tiny_with(_tiny, final_logit_softcapping=3.0, attn_logit_softcapping=2.0),
    tasks=_tasks(
        replace(
            llama.GEMMA_STACK,
            layer=partial(
                _layer, replace(_ATTENTION, softcap=partial(_cap, "attn_logit_softcapping"))
            ),
            window=llama.alternating_window,
        )
    ),
    preprocessors=[family.TOKENIZER],
)


def _gemma3_window(config: Config, index: int) -> int | None:
    period = config.with_defaults(sliding_window_pattern=6)
    return llama.alternating_window(period, index, "sliding_window_pattern")


def _two_rotations(net: Net, text: Text) -> Positions:
    """Layers with a window have a base of their own, to which `rope_scaling` does not apply."""
    config, positions = net.config, text.position_ids(net)
    local = config.aliased(rope_theta="rope_local_base_freq").with_values(rope_scaling=None)
    rotations = {
        kind: configured_rotation(net.with_config(own), positions, rope_settings(own, kind))
        for kind, own in ((FULL, config), (SLIDING, local))
        if kind in _layer_types(config)
    }
    return Positions(rotations.get(FULL), window_rotation=rotations.get(SLIDING))


def _layer_types(config: Config) -> set[str]:
    layers = range(config.size("num_hidden_layers"))
    return {FULL if _gemma3_window(config, index) is None else SLIDING for index in layers}


GEMMA3_TEXT = Architecture(
    name="gemma3_text",
    summary="Gemma 3: Gemma 2 with norms on the queries and keys, and two rotary bases.",
    schema=_SCHEMA.derive(
        "gemma3_text",
        vocab_size=262208,
        max_position_embeddings=131072,
        rope_theta=1000000.0,
        rope_local_base_freq=10000.0,
        final_logit_softcapping=None,
    ),
    tiny=_tiny,
    tasks=_tasks(
        replace(
            llama.GEMMA_STACK,
            # transformers does not apply this model's attn_logit_softcapping.
            layer=partial(_layer, replace(_ATTENTION, head_norm=llama.gemma_norm)),
            positions=_two_rotations,
            window=_gemma3_window,
        )
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [GEMMA2, GEMMA3_TEXT]

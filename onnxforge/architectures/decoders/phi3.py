"""Phi-3: Llama with fused projections, and rotary speeds that switch with the text's length."""

from dataclasses import replace
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.attention import key_value_heads, project_fused
from onnxforge.architectures.blocks.layers import fused_gated_feed_forward, linear_unbiased
from onnxforge.architectures.blocks.rotary_scaling import configured_rotation, rope_settings
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.decoders import family, llama
from onnxforge.architectures.decoders.family import LayerContext, Positions
from onnxforge.architectures.net import Net, check_table
from onnxforge.graph import Value

# What the first checkpoints call longrope.
_FORMER_TYPES = ("su", "yarn")


def _attention(net: Net, x: Value, step: LayerContext) -> Value:
    shared = key_value_heads(net.config)
    heads = project_fused(net["qkv_proj"], x, linear_unbiased, shared_heads=shared)
    return linear_unbiased(net["o_proj"], step.attend(net, heads), width(x))


def _feed_forward(net: Net, x: Value, index: int) -> Value:
    inner = net.config.size("intermediate_size")
    names = ("gate_up_proj", "down_proj")
    return fused_gated_feed_forward(net["mlp"], x, names, inner, linear_unbiased)


def _positions(net: Net, text: Text) -> Positions:
    rope = rope_settings(net.config)
    if rope.get("rope_type") in _FORMER_TYPES:
        rope = rope.with_values(rope_type="longrope")
    return Positions(configured_rotation(net, text.position_ids(net), rope))


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    pairs = range(sizes.hidden_size // sizes.heads // 2)
    check_table(len(pairs), "frequencies of position")
    return {
        **llama.tiny(sizes),
        # Short enough that the texts of a test run past it.
        "original_max_position_embeddings": 8,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1 + pair / 4 for pair in pairs],
            "long_factor": [2.0 + pair for pair in pairs],
        },
    }


PHI3 = Architecture(
    name="phi3",
    summary="Phi-3: Llama with fused projections, and rotary speeds that switch by length.",
    schema=llama.SCHEMA.derive(
        "phi3",
        vocab_size=32064,
        hidden_size=3072,
        intermediate_size=8192,
        max_position_embeddings=4096,
        original_max_position_embeddings=4096,
        rms_norm_eps=1e-5,
        partial_rotary_factor=1.0,
        sliding_window=None,
        eos_token_id=32000,
        pad_token_id=32000,
    ),
    tiny=_tiny,
    tasks=llama.tasks(
        replace(
            llama.STACK,
            layer=llama.LlamaLayer(_attention, _feed_forward),
            positions=_positions,
            window=llama.same_window,
        )
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [PHI3]

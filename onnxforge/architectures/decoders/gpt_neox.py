"""Decoders that rotate part of each head, and run attention and feed-forward side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.attention import (
    BART_NAMES,
    Heads,
    project_fused,
    project_separate,
)
from onnxforge.architectures.blocks.layers import feed_forward, linear, linear_unbiased
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.positions import frequencies
from onnxforge.architectures.blocks.rotation import rotary
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Schema
from onnxforge.architectures.decoders import family, gpt2
from onnxforge.architectures.decoders.family import (
    DecoderStack,
    LayerContext,
    Positions,
    decoder_tasks,
    language_model,
)
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text import TextModel
from onnxforge.graph import Value

# CodeGen was trained on four devices, and its fused projection keeps each one's share together.
_CODEGEN_SHARDS = 4


def _rotated_values(sizes: TinySizes) -> int:
    """How much of a tiny head is rotated: about half, in pairs."""
    return max(2, sizes.hidden_size // sizes.heads // 4 * 2)


def _rotated_share(sizes: TinySizes) -> float:
    """The same as a share of the head, which transformers rounds down."""
    head, values = max(2, sizes.hidden_size // sizes.heads), _rotated_values(sizes)
    return values / head if int(head * (values / head)) == values else (values + 0.5) / head


def _tiny(sizes: TinySizes, share: str) -> dict[str, Any]:
    return {
        **family.tiny(sizes),
        "intermediate_size": 2 * sizes.hidden_size,
        "max_position_embeddings": 512,
        share: _rotated_share(sizes),
    }


def _interleaved_positions(net: Net, text: Text) -> Positions:
    config = net.config
    size = config.size("rotary_dim")
    if size % 2 or size > config.head_size:
        config.refuse("rotary_dim", f"it must be even, and a head has {config.head_size} values")
    return Positions(rotary(net, text.position_ids(net), frequencies(size), interleaved=True))


def _gptj_model(project: Callable[[Net, Value], Heads]) -> TextModel:
    def layer(net: Net, x: Value, step: LayerContext) -> Value:
        g, normed = net.g, layer_norm(net["ln_1"], x)
        mixed = step.attend(net["attn"], project(net["attn"], normed))
        x = g.Add(x, linear_unbiased(net["attn.out_proj"], mixed, width(x)))
        return g.Add(x, feed_forward(net["mlp"], normed, ("fc_in", "fc_out")))

    stack = DecoderStack(("wte", "h", "ln_f"), layer, positions=_interleaved_positions)
    return language_model("transformer", stack, family.CACHE_FIRST, head_bias=True)


def _gptj_tiny(sizes: TinySizes) -> dict[str, Any]:
    return {**gpt2.tiny(sizes), "rotary_dim": _rotated_values(sizes)}


GPTJ = Architecture(
    name="gptj",
    summary="GPT-J: a decoder with interleaved rotary positions and parallel layers.",
    schema=gpt2.SCHEMA.derive(
        "gptj",
        vocab_size=50400,
        n_positions=2048,
        n_embd=4096,
        n_layer=28,
        n_head=16,
        rotary_dim=64,
        tie_word_embeddings=False,
    ),
    tiny=_gptj_tiny,
    tasks=decoder_tasks(
        _gptj_model(partial(project_separate, names=BART_NAMES, project=linear_unbiased)),
        "question-answering",
        "text-classification",
    ),
    preprocessors=[family.TOKENIZER],
)


def _codegen_projection(net: Net, x: Value) -> Heads:
    if net.config.size("num_attention_heads") % _CODEGEN_SHARDS:
        net.config.refuse("num_attention_heads", f"it must be a multiple of {_CODEGEN_SHARDS}")
    query, value, key = project_fused(net["qkv_proj"], x, linear_unbiased, _CODEGEN_SHARDS)
    return query, key, value


CODEGEN = Architecture(
    name="codegen",
    summary="CodeGen: GPT-J with one projection for attention, laid out in four shards.",
    schema=GPTJ.schema.derive("codegen"),
    tiny=_gptj_tiny,
    tasks=decoder_tasks(_gptj_model(_codegen_projection)),
    preprocessors=[family.TOKENIZER],
)


def _neox_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, config, attention = net.g, net.config, net["attention"]
    project = partial(linear, bias=config.flag("attention_bias"))
    normed = layer_norm(net["input_layernorm"], x)
    groups = config.size("num_attention_heads")
    heads = project_fused(attention["query_key_value"], normed, project, groups)
    attended = g.Add(x, project(attention["dense"], step.attend(attention, heads), width(x)))
    source = x if config.flag("use_parallel_residual") else attended
    normed = layer_norm(net["post_attention_layernorm"], source)
    return g.Add(attended, feed_forward(net["mlp"], normed, family.WIDE_AND_BACK))


GPT_NEOX = Architecture(
    name="gpt_neox",
    summary="GPT-NeoX: a decoder with partly rotated heads and parallel layers of two norms.",
    schema=Schema(
        "gpt_neox",
        defaults={
            "vocab_size": 50432,
            "hidden_size": 6144,
            "num_hidden_layers": 44,
            "num_attention_heads": 64,
            "intermediate_size": 24576,
            "hidden_act": "gelu",
            "rotary_pct": 0.25,
            "rotary_emb_base": 10000,
            "max_position_embeddings": 2048,
            "layer_norm_eps": 1e-5,
            "use_parallel_residual": True,
            "attention_bias": True,
            "tie_word_embeddings": False,
            "bos_token_id": 0,
            "eos_token_id": 2,
        },
        aliases={"partial_rotary_factor": "rotary_pct", "rope_theta": "rotary_emb_base"},
    ),
    tiny=partial(_tiny, share="rotary_pct"),
    tasks=decoder_tasks(
        language_model(
            "gpt_neox",
            DecoderStack(
                ("embed_in", "layers", "final_layer_norm"),
                _neox_layer,
                positions=family.rotary_positions,
            ),
            family.CACHE_LAST,
            head="embed_out",
        ),
        "text-classification",
    ),
    preprocessors=[family.TOKENIZER],
)


def _phi_layer(net: Net, x: Value, step: LayerContext) -> Value:
    g, attention = net.g, net["self_attn"]
    normed = layer_norm(net["input_layernorm"], x)
    query, key, value = project_separate(attention, normed, BART_NAMES)
    if net.config.flag("qk_layernorm"):
        query = layer_norm(attention["q_layernorm"], query)
        key = layer_norm(attention["k_layernorm"], key)
    x = g.Add(x, linear(attention["dense"], step.attend(attention, (query, key, value)), width(x)))
    return g.Add(x, feed_forward(net["mlp"], normed, ("fc1", "fc2")))


PHI = Architecture(
    name="phi",
    summary="Phi: a decoder with partly rotated heads and parallel layers of one norm.",
    schema=Schema(
        "phi",
        defaults={
            "vocab_size": 51200,
            "hidden_size": 2048,
            "intermediate_size": 8192,
            "num_hidden_layers": 24,
            "num_attention_heads": 32,
            "num_key_value_heads": None,
            "hidden_act": "gelu_new",
            "max_position_embeddings": 2048,
            "layer_norm_eps": 1e-5,
            "rope_theta": 10000.0,
            "partial_rotary_factor": 0.5,
            "qk_layernorm": False,
            "head_dim": None,
            "tie_word_embeddings": False,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
    ),
    tiny=lambda sizes: {**_tiny(sizes, "partial_rotary_factor"), **family.tiny_head(sizes)},
    tasks=decoder_tasks(
        language_model(
            "model",
            DecoderStack(
                ("embed_tokens", "layers", "final_layernorm"),
                _phi_layer,
                positions=family.rotary_positions,
            ),
            family.CACHE_LAST,
            head_bias=True,
        ),
        "text-classification",
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [GPTJ, CODEGEN, GPT_NEOX, PHI]

"""Qwen3: Llama with a norm on each head of the queries and keys, and its mixture of experts."""

from dataclasses import replace

from onnxforge.architectures.architecture import Architecture, tiny_with
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.config import Config
from onnxforge.architectures.decoders import family, llama, mixtral
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_ATTENTION = replace(llama.BIASED_IF_ASKED, head_norm=rms_norm)
_SCHEMA = llama.SCHEMA.derive(
    "qwen3",
    vocab_size=151936,
    max_position_embeddings=32768,
    attention_bias=False,
    use_sliding_window=False,
    sliding_window=4096,
    bos_token_id=None,
    eos_token_id=None,
)

QWEN3 = Architecture(
    name="qwen3",
    summary="Qwen3: Llama with norms on the queries and keys, and a head size of its own.",
    schema=_SCHEMA.derive(
        "qwen3",
        intermediate_size=22016,
        num_key_value_heads=32,
        head_dim=128,
        max_window_layers=28,
        layer_types=None,
    ),
    tiny=tiny_with(llama.tiny, head_dim=16),
    tasks=llama.tasks(
        replace(llama.STACK, layer=llama.LlamaLayer(_ATTENTION), window=llama.qwen_window),
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)


def _feed_forward(net: Net, x: Value, index: int) -> Value:
    """Every `decoder_sparse_step`-th layer has experts, unless `mlp_only_layers` lists it."""
    config = net.config
    has_experts = (
        config.count("num_experts") > 0
        and (index + 1) % config.size("decoder_sparse_step") == 0
        and index not in (config.indices("mlp_only_layers") or ())
    )
    if not has_experts:
        return llama.dense(net, x, index)
    narrow = config.aliased(
        intermediate_size="moe_intermediate_size", num_local_experts="num_experts"
    )
    return mixtral.routed(
        net["mlp"].with_config(narrow), x, llama.MLP_NAMES, config.flag("norm_topk_prob")
    )


def _window_of_all(config: Config, index: int) -> int | None:
    return config.optional_size("sliding_window") if config.flag("use_sliding_window") else None


QWEN3_MOE = Architecture(
    name="qwen3_moe",
    summary="Qwen3-MoE: Qwen3 with a mixture of narrow experts.",
    schema=replace(_SCHEMA, former_names={"num_local_experts": "num_experts"}).derive(
        "qwen3_moe",
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=24,
        num_key_value_heads=4,
        decoder_sparse_step=1,
        moe_intermediate_size=768,
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=False,
        mlp_only_layers=[],
    ),
    tiny=tiny_with(llama.tiny, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16),
    tasks=llama.tasks(
        replace(
            llama.STACK, layer=llama.LlamaLayer(_ATTENTION, _feed_forward), window=_window_of_all
        ),
        "token-classification",
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [QWEN3, QWEN3_MOE]

"""DeepSeek-V3: attention through narrow latent vectors, and experts that are chosen by groups."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.attention import key_value_heads
from onnxforge.architectures.blocks.experts import among_highest, top_shares
from onnxforge.architectures.blocks.head_layout import repeat_heads, split_heads
from onnxforge.architectures.blocks.layers import gated_feed_forward, linear_unbiased
from onnxforge.architectures.blocks.norms import cast, rms_norm
from onnxforge.architectures.blocks.rotary_scaling import rope_settings, yarn_magnitude
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.decoders import family, llama, mixtral
from onnxforge.architectures.decoders.family import LayerContext, Positions
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# transformers does not pass rms_norm_eps to the norms of the latent vectors.
_LATENT_EPSILON = 1e-6
# A negative correction could tie an expert with the zeros of the groups that are left out.
_CORRECTION_RANGE = (0.0, 0.25)
# A group counts for the sum of its best experts.
_BEST_OF_GROUP = 2


def _widths(config: Config) -> tuple[int, int]:
    """The sizes of a head of keys and of a head of values."""
    key = config.size("qk_nope_head_dim") + config.size("qk_rope_head_dim")
    return key, config.size("v_head_dim")


def _positions(net: Net, text: Text) -> Positions:
    if net.config.size("qk_rope_head_dim") % 2:
        net.config.refuse("qk_rope_head_dim", "it must be even, since rotary positions turn pairs")
    return family.rotary_positions(
        net.with_config(net.config.aliased(head_dim="qk_rope_head_dim")), text
    )


def _turned(net: Net, x: Value, step: LayerContext) -> Value:
    """Interleaved pairs are sorted into halves first, which is also their order in the cache."""
    if net.config.flag("rope_interleave"):
        x = net.g.Gather(x, [*range(0, width(x), 2), *range(1, width(x), 2)], axis=3)
    return x if step.rotation is None else step.rotation(net, x)


def _queries(net: Net, x: Value, size: int) -> Value:
    rank = net.config.optional_size("q_lora_rank")
    if rank is None:
        return linear_unbiased(net["q_proj"], x, size)
    latent = llama.ATTENTION_BIAS(net["q_a_proj"], x, rank)
    latent = rms_norm(net["q_a_layernorm"], latent, _LATENT_EPSILON)
    return linear_unbiased(net["q_b_proj"], latent, size)


def _scale(config: Config) -> float:
    rope, scale = rope_settings(config), 1 / math.sqrt(_widths(config)[0])
    if not rope.get("mscale_all_dim"):
        return scale
    magnitude = yarn_magnitude(rope, rope.number("mscale_all_dim"))
    return scale * magnitude * magnitude


def _attention(net: Net, x: Value, step: LayerContext) -> Value:
    """Only the end of a head is rotated. In the keys, all heads share that part."""
    g, config = net.g, net.config
    heads, rank = config.size("num_attention_heads"), config.size("kv_lora_rank")
    if key_value_heads(config) != heads:
        config.refuse("num_key_value_heads", f"it must be num_attention_heads, which is {heads}")
    fixed, turning = config.size("qk_nope_head_dim"), config.size("qk_rope_head_dim")
    value_size = config.size("v_head_dim")

    query = split_heads(net, _queries(net, x, heads * (fixed + turning)), heads)
    query, query_end = g.Split(query, [fixed, turning], axis=3)
    query = g.Concat(query, _turned(net, query_end, step), axis=3)

    narrow = llama.ATTENTION_BIAS(net["kv_a_proj_with_mqa"], x, rank + turning)
    latent, key_end = g.Split(narrow, [rank, turning], axis=2)
    latent = rms_norm(net["kv_a_layernorm"], latent, _LATENT_EPSILON)
    wide = linear_unbiased(net["kv_b_proj"], latent, heads * (fixed + value_size))
    key, value = g.Split(split_heads(net, wide, heads), [fixed, value_size], axis=3)
    key_end = _turned(net, split_heads(net, key_end, 1), step)
    key = g.Concat(key, repeat_heads(net, key_end, heads, broadcasts=False), axis=3)

    mixed = replace(step, rotation=None).attend(net, (query, key, value), _scale(config))
    return llama.ATTENTION_BIAS(net["o_proj"], mixed, width(x))


def _in_best_groups(net: Net, ranking: Value) -> Value:
    """The ranking, with zero for each expert outside a token's `topk_group` best groups."""
    g, config = net.g, net.config
    groups, kept = config.size("n_group"), config.size("topk_group")
    members = config.quotient("n_routed_experts", "n_group")
    if kept > groups:
        config.refuse("topk_group", f"there are only {groups} groups")
    if members < _BEST_OF_GROUP:
        config.refuse("n_group", f"each group needs at least {_BEST_OF_GROUP} experts")
    if config.size("num_experts_per_tok") > kept * members:
        config.refuse("num_experts_per_tok", f"a token's groups have {kept * members} experts")
    with net.scope():
        grouped = g.Reshape(ranking, [0, 0, groups, members])
        best, _ = g.TopK(grouped, [_BEST_OF_GROUP], axis=3)
        chosen = among_highest(net, g.ReduceSum(best, axes=[3], keepdims=0), kept)
        return g.Reshape(g.Mul(grouped, g.Unsqueeze(chosen, axes=[3])), [0, 0, groups * members])


def _shares(net: Net, x: Value) -> Value:
    """A learned correction bears on which experts are chosen, and not on their shares."""
    g, config = net.g, net.config
    count = config.size("n_routed_experts")
    scores = g.Sigmoid(cast(net, linear_unbiased(net, x, count), np.float32))
    correction = net.parameter("e_score_correction_bias", [count], _CORRECTION_RANGE)
    ranking = _in_best_groups(net, g.Add(scores, cast(net, correction, np.float32)))
    shares = top_shares(net, scores, config.flag("norm_topk_prob"), ranking)
    return g.Mul(shares, config.number("routed_scaling_factor"))


def _feed_forward(net: Net, x: Value, index: int) -> Value:
    config = net.config
    if index < config.count("first_k_dense_replace"):
        return llama.dense(net, x, index)
    mlp = net["mlp"].with_config(config.aliased(intermediate_size="moe_intermediate_size"))
    routed = mixtral.gated_experts(mlp, x, _shares(mlp["gate"], x), llama.MLP_NAMES)
    inner = config.size("moe_intermediate_size") * config.count("n_shared_experts")
    if not inner:
        return routed
    shared = mlp["shared_experts"].with_config(config.with_values(intermediate_size=inner))
    return net.g.Add(routed, gated_feed_forward(shared, x, llama.MLP_NAMES, linear_unbiased))


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        **llama.tiny(sizes),
        "num_key_value_heads": sizes.heads,
        "q_lora_rank": 16,
        "kv_lora_rank": 8,
        "head_dim": 4,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 6,
        "n_routed_experts": 8,
        "n_group": 2,
        "topk_group": 1,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "first_k_dense_replace": min(1, sizes.layers - 1),
    }


_STACK = replace(
    llama.STACK, layer=llama.LlamaLayer(_attention, _feed_forward), positions=_positions
)
_MODEL = replace(family.language_model("model", _STACK, family.CACHE_LAST), cache_widths=_widths)

DEEPSEEK_V3 = Architecture(
    name="deepseek_v3",
    summary="DeepSeek-V3: latent attention with keys wider than values, and groups of experts.",
    schema=replace(
        llama.SCHEMA,
        only={"moe_layer_freq": (1,), "scoring_func": ("sigmoid",), "topk_method": ("noaux_tc",)},
        former_names={"num_local_experts": "n_routed_experts"},
    ).derive(
        "deepseek_v3",
        vocab_size=129280,
        hidden_size=7168,
        intermediate_size=18432,
        moe_intermediate_size=2048,
        num_hidden_layers=61,
        num_attention_heads=128,
        num_key_value_heads=128,
        head_dim=64,
        q_lora_rank=1536,
        kv_lora_rank=512,
        qk_rope_head_dim=64,
        qk_nope_head_dim=128,
        v_head_dim=128,
        n_shared_experts=1,
        n_routed_experts=256,
        routed_scaling_factor=2.5,
        n_group=8,
        topk_group=4,
        num_experts_per_tok=8,
        first_k_dense_replace=3,
        norm_topk_prob=True,
        max_position_embeddings=4096,
        rope_interleave=True,
        attention_bias=False,
        bos_token_id=0,
        eos_token_id=1,
    ),
    tiny=_tiny,
    tasks=family.decoder_tasks(_MODEL, "text-classification"),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [DEEPSEEK_V3]

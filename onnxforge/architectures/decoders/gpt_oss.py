"""gpt-oss: Llama with attention sinks, YaRN, and experts whose weights are stacked."""

from dataclasses import replace
from functools import partial

from onnxforge.architectures.architecture import Architecture, tiny_with
from onnxforge.architectures.blocks.activations import quick_gelu
from onnxforge.architectures.blocks.experts import mixture, softmax_shares
from onnxforge.architectures.blocks.layers import linear, stacked_linear
from onnxforge.architectures.blocks.shapes import TO_THE_END, width
from onnxforge.architectures.decoders import family, llama, mixtral
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_LIMIT = 7.0


def _expert(net: Net, x: Value, count: int, index: int) -> Value:
    """Gates and values alternate in one projection, and both are bounded."""
    g, inner = net.g, net.config.size("intermediate_size")
    both = stacked_linear(net, x, "gate_up_proj", 2 * inner, count, index)
    with net[index].scope():
        gate, value = (g.Slice(both, [first], [TO_THE_END], [2], [2]) for first in (0, 1))
        gate = quick_gelu(net, g.Clip(gate, None, _LIMIT))
        gated = g.Mul(gate, g.Add(g.Clip(value, -_LIMIT, _LIMIT), 1.0))
    return stacked_linear(net, gated, "down_proj", width(x), count, index)


def _feed_forward(net: Net, x: Value, index: int) -> Value:
    mlp, count = net["mlp"], net.config.size("num_local_experts")
    shares = softmax_shares(mlp, linear(mlp["router"], x, count))
    return mixture(mlp, shares, partial(_expert, mlp["experts"], x, count))


_STACK = replace(
    llama.STACK,
    layer=llama.LlamaLayer(replace(llama.BIASED_IF_ASKED, has_sinks=True), _feed_forward),
    window=llama.alternating_window,
)

GPT_OSS = Architecture(
    name="gpt_oss",
    summary="gpt-oss: a decoder with attention sinks, YaRN, windows and a mixture of experts.",
    schema=replace(
        llama.SCHEMA,
        only={"swiglu_limit": (_LIMIT,), "swiglu_alpha": (1.702,)},
        former_names={"num_experts": "num_local_experts"},
    ).derive(
        "gpt_oss",
        vocab_size=201088,
        hidden_size=2880,
        intermediate_size=2880,
        num_hidden_layers=36,
        num_attention_heads=64,
        num_key_value_heads=8,
        head_dim=64,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        rope_theta=150000.0,
        rope_scaling={
            "rope_type": "yarn",
            "factor": 32.0,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "truncate": False,
            "original_max_position_embeddings": 4096,
        },
        attention_bias=True,
        sliding_window=128,
        num_local_experts=128,
        num_experts_per_tok=4,
        bos_token_id=None,
        eos_token_id=None,
    ),
    tiny=tiny_with(
        llama.tiny_alternating,
        **mixtral.TINY_EXPERTS,
        rope_scaling={
            "rope_type": "yarn",
            "factor": 4.0,
            "truncate": False,
            "original_max_position_embeddings": 128,
        },
    ),
    tasks=llama.tasks(_STACK, inputs=family.WITHOUT_POSITIONS),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [GPT_OSS]

"""Mamba: no attention, but a recurrence whose steps depend on the tokens."""

import math
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.layers import embedding, linear, linear_unbiased
from onnxforge.architectures.blocks.norms import cast, rms_norm
from onnxforge.architectures.blocks.recurrence import causal_conv, selective_scan, without_padding
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.decoders import family
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text import TextModel, vocabulary_head
from onnxforge.graph import Value

# Rates of decay from about 0.1 to 3, so that a memory lasts for several tokens.
_LOG_RATE_RANGE = (-2.5, 1.0)


def _channels(config: Config) -> int:
    """A stated `intermediate_size` overrules `expand`."""
    expanded = int(config.number("expand") * config.size("hidden_size"))
    return config.with_defaults(intermediate_size=expanded).size("intermediate_size")


def _states(config: Config, index: int) -> dict[str, list[int]]:
    return {
        "conv": [_channels(config), config.size("conv_kernel")],
        "ssm": [_channels(config), config.size("state_size")],
    }


def _step_rank(config: Config) -> int:
    if config.get("time_step_rank") == "auto":
        return math.ceil(config.size("hidden_size") / 16)
    return config.size("time_step_rank")


def _mixer(net: Net, normed: Value, text: Text, index: int) -> Value:
    g, config, states = net.g, net.config, text.states.get(index, {})
    channels, size, rank = _channels(config), config.size("state_size"), _step_rank(config)
    both = linear(net["in_proj"], normed, 2 * channels, config.flag("use_bias"))
    x, gate = g.Split(both, [channels, channels], axis=2)
    kernel, has_bias = config.size("conv_kernel"), config.flag("use_conv_bias")
    x = without_padding(net, x, text)
    x = causal_conv(net["conv1d"], x, kernel, has_bias, states.get("conv"))
    x = without_padding(net, activation(net, x), text)

    selection = linear_unbiased(net["x_proj"], x, rank + 2 * size)
    narrow_steps, writes, reads = g.Split(selection, [rank, size, size], axis=2)
    steps = g.Softplus(cast(net, linear(net["dt_proj"], narrow_steps, channels), np.float32))
    log_rates = net.parameter("A_log", [channels, size], _LOG_RATE_RANGE)
    rates = g.Neg(g.Exp(cast(net, log_rates, np.float32)))
    answers = selective_scan(
        net, x, steps=steps, rates=rates, writes=writes, reads=reads, state=states.get("ssm")
    )
    gated = g.Mul(g.Add(answers, g.Mul(x, net.scale("D", [channels]))), activation(net, gate))
    return linear(net["out_proj"], gated, width(normed), config.flag("use_bias"))


def _body(net: Net, text: Text) -> Value:
    rows, size = net.config.size("vocab_size"), net.config.size("hidden_size")
    x = embedding(net["embeddings"], text.ids, rows, size)
    for index, layer in enumerate(net["layers"].layers()):
        x = net.g.Add(x, _mixer(layer["mixer"], rms_norm(layer["norm"], x), text, index))
    return rms_norm(net["norm_f"], x)


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    shared = {name: x for name, x in family.tiny(sizes).items() if name != "num_attention_heads"}
    return {**shared, "state_size": 4}


_MODEL = TextModel(
    "backbone",
    _body,
    vocabulary_head(),
    ("backbone.embeddings.weight", "lm_head.weight"),
    family.WITHOUT_POSITIONS,
    states=_states,
)

MAMBA = Architecture(
    name="mamba",
    summary="Mamba: a selective scan in place of attention, with states in place of a cache.",
    schema=Schema(
        "mamba",
        defaults={
            "vocab_size": 50280,
            "hidden_size": 768,
            "num_hidden_layers": 32,
            "state_size": 16,
            "expand": 2,
            "conv_kernel": 4,
            "time_step_rank": "auto",
            "use_bias": False,
            "use_conv_bias": True,
            "hidden_act": "silu",
            "layer_norm_epsilon": 1e-5,
            "pad_token_id": 0,
            "bos_token_id": 0,
            "eos_token_id": 0,
        },
        aliases={"layer_norm_eps": "layer_norm_epsilon"},
        only={"rms_norm": (True,)},
    ),
    tiny=_tiny,
    tasks=family.decoder_tasks(_MODEL),
    preprocessors=[family.TOKENIZER],
    without=("heads",),
)

ARCHITECTURES = [MAMBA]

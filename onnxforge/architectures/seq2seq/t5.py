"""T5: no biases, norms of the mean square, and unscaled attention with a bias by distance."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import ACTIVATIONS, activation
from onnxforge.architectures.blocks.attention import cross_attention, self_attention
from onnxforge.architectures.blocks.layers import (
    Block,
    feed_forward,
    gated_feed_forward,
    linear_unbiased,
)
from onnxforge.architectures.blocks.masks import causal_bias, padding_bias
from onnxforge.architectures.blocks.norms import rms_norm
from onnxforge.architectures.blocks.relative_bias import configured_buckets, relative_bias
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.tasks import seq2seq
from onnxforge.graph import Value

_PROJECTIONS = ("q", "k", "v")
_TABLES = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")

_SCHEMA = Schema(
    "t5",
    defaults={
        "vocab_size": 32128,
        "d_model": 512,
        "d_kv": 64,
        "d_ff": 2048,
        "num_layers": 6,
        "num_decoder_layers": None,
        "num_heads": 8,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6,
        "feed_forward_proj": "relu",
        "is_encoder_decoder": True,
        "pad_token_id": 0,
        "eos_token_id": 1,
    },
    aliases={
        "hidden_size": "d_model",
        "head_dim": "d_kv",
        "intermediate_size": "d_ff",
        "num_hidden_layers": "num_layers",
        "num_attention_heads": "num_heads",
        "layer_norm_eps": "layer_norm_epsilon",
    },
    only=family.UNTIED_HALVES,
)

# Whether the feed-forward has a gate, and its activation.
_FEED_FORWARDS = {
    **{name: (False, name) for name in ACTIVATIONS},
    **{f"gated-{name}": (True, name) for name in ACTIVATIONS},
    "gated-gelu": (True, "gelu_new"),
}


def _with_derived(config: Config, **defaults: Any) -> Config:
    """The settings with some that transformers works out, unless the file states them."""
    return replace(config, schema=config.schema.derive(config.schema.model_type, **defaults))


def _feed_forward(net: Net, x: Value) -> Value:
    gated, function = net.config.choice("feed_forward_proj", _FEED_FORWARDS)
    net = net.with_config(_with_derived(net.config, is_gated_act=gated, dense_act_fn=function))
    act = partial(activation, setting="dense_act_fn")
    if net.config.flag("is_gated_act"):
        return gated_feed_forward(net, x, ("wi_0", "wi_1", "wo"), linear_unbiased, act)
    return feed_forward(net, x, ("wi", "wo"), linear_unbiased, act)


def _distance_bias(net: Net, text: Text, causal: bool) -> Value:
    """The first layer holds the table, and all layers add the same bias."""
    table = net["block.0.layer.0.SelfAttention.relative_attention_bias"]
    return relative_bias(table, text, configured_buckets(net.config, causal=causal))


def _stack(net: Net, text: Text, bias: Value | None) -> Value:
    def to_itself(module: Net, x: Value) -> Value:
        return self_attention(module, x, _PROJECTIONS, bias, text.cache, linear_unbiased, scale=1)

    return layers(net, text, "SelfAttention", to_itself)


def layers(net: Net, text: Text, module_name: str, to_itself: Block) -> Value:
    """The encoder or the decoder `net`, with this self-attention in the modules of this name."""
    g = net.g
    memory_bias = padding_bias(net, text.memory.mask) if text.memory else None

    def to_memory(module: Net, x: Value) -> Value:
        return cross_attention(module, x, _PROJECTIONS, memory_bias, text, linear_unbiased, scale=1)

    attentions = {module_name: to_itself}
    if text.memory:
        attentions["EncDecAttention"] = to_memory
    x = family.tokens(net, text)
    for block in net["block"].layers():
        sublayers = block["layer"]
        for place, (name, attend) in enumerate(attentions.items()):
            sublayer = sublayers[place]
            mixed = attend(sublayer[name], rms_norm(sublayer["layer_norm"], x))
            x = g.Add(x, linear_unbiased(sublayer[name]["o"], mixed, width(x)))
        last = sublayers[len(attentions)]
        x = g.Add(x, _feed_forward(last["DenseReluDense"], rms_norm(last["layer_norm"], x)))
    return rms_norm(net["final_layer_norm"], x)


def _encode(net: Net, text: Text) -> Value:
    bias = _distance_bias(net["encoder"], text, causal=False)
    return _stack(net["encoder"], text, padding_bias(net, text.mask, bias))


def _decode(net: Net, text: Text) -> Value:
    bias = _distance_bias(net["decoder"], text, causal=True)
    return _stack(net["decoder"], text, causal_bias(net, text, bias=bias))


def _decoder_config(config: Config) -> Config:
    if config.get("num_decoder_layers") is None:
        return config
    return config.aliased(num_hidden_layers="num_decoder_layers")


def _scales_output(config: Config) -> bool:
    """Whether the states shrink before the head, as they must if that is the embedding.

    transformers 5 calls every head tied. It has a setting for T5, and never scales mT5.
    """
    version = str(config.values.get("transformers_version"))
    unscaled = config.schema.model_type == "mt5" and version.startswith("5.")
    default = config.flag("tie_word_embeddings") and not unscaled
    return _with_derived(config, scale_decoder_outputs=default).flag("scale_decoder_outputs")


def _tie(net: Net) -> None:
    own_head = net.stores("lm_head.weight") and not _scales_output(net.config)
    if net.config.flag("tie_word_embeddings") and not own_head:
        net.tie(*_TABLES, "lm_head.weight")
    else:
        net.tie(*_TABLES)


def _lm_head(net: Net, hidden: Value, text: Text) -> Value:
    if _scales_output(net.config):
        hidden = net.g.Div(hidden, math.sqrt(width(hidden)))
    return linear_unbiased(net["lm_head"], hidden, net.config.size("vocab_size"))


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        "vocab_size": sizes.vocab_size,
        "hidden_size": sizes.hidden_size,
        "head_dim": max(1, sizes.hidden_size // sizes.heads),
        "intermediate_size": family.tiny_inner_size(sizes),
        "num_hidden_layers": sizes.layers,
        "num_decoder_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "decoder_start_token_id": 0,
    }


MODEL = seq2seq.Seq2Seq(
    encode=partial(seq2seq.encode_text, body=_encode),
    decoder_config=_decoder_config,
    decode=_decode,
    lm_head=_lm_head,
    tie=_tie,
)

T5 = Architecture(
    name="t5",
    summary="T5: an encoder-decoder with RMS norms, and an attention bias by bucketed distance.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={
        **seq2seq.generation("text2text-generation", lambda config: MODEL),
        **seq2seq.features(MODEL),
    },
    preprocessors=[Tokenizer("$A eos", "$A eos $B eos")],
)

MT5 = replace(
    T5,
    name="mt5",
    summary="mT5: T5 with a gated GELU, and a head of its own.",
    schema=_SCHEMA.derive(
        "mt5",
        vocab_size=250112,
        d_ff=1024,
        num_layers=8,
        num_heads=6,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=0,
    ),
)

ARCHITECTURES = [MT5, T5]

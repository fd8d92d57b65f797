"""ModernBERT: an encoder with rotary positions, in which most layers see only nearby tokens."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from onnxforge.architectures.architecture import Architecture, TinySizes, tiny_with
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import attend, project_fused
from onnxforge.architectures.blocks.heads import first_token, token_at
from onnxforge.architectures.blocks.layers import (
    biased_if,
    embedding,
    fused_gated_feed_forward,
    linear,
)
from onnxforge.architectures.blocks.masks import hide, padding_bias, real_tokens
from onnxforge.architectures.blocks.norms import cast, layer_norm
from onnxforge.architectures.blocks.rotary_scaling import (
    FULL,
    SLIDING,
    configured_rotation,
    rope_settings,
)
from onnxforge.architectures.blocks.rotation import Rotary
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.encoders import family
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks import text as tasks
from onnxforge.graph import Value


@dataclass(frozen=True)
class _Sight:
    """What the layers of one type share."""

    rotation: Rotary
    bias: Value | None


def _norm(net: Net, x: Value) -> Value:
    return layer_norm(net, x, bias=net.config.flag("norm_bias"))


def _layer_types(config: Config) -> list[str]:
    period, layers = "global_attn_every_n_layers", range(config.size("num_hidden_layers"))
    stated = config.layer_types(FULL, SLIDING)
    return stated or [SLIDING if index % config.size(period) else FULL for index in layers]


def _nearby_bias(net: Net, text: Text) -> Value:
    g, indices = net.g, text.key_indices(net)
    distances = g.Abs(g.Sub(g.Unsqueeze(indices, axes=[0, 1, 3]), indices))
    visible = g.Less(distances, net.config.count("local_attention") // 2 + 1)
    return hide(net, visible if text.mask is None else g.And(visible, real_tokens(net, text.mask)))


def _sight(net: Net, text: Text, kind: str) -> _Sight:
    has_own_base = kind == SLIDING and net.config.get("local_rope_theta") is not None
    own = net.config.aliased(rope_theta="local_rope_theta" if has_own_base else "global_rope_theta")
    rope = rope_settings(own, kind)
    rotation = configured_rotation(net.with_config(own), text.position_ids(net), rope)
    bias = _nearby_bias(net, text) if kind == SLIDING else padding_bias(net, text.mask)
    return _Sight(rotation, bias)


def _attention(net: Net, x: Value, sight: _Sight) -> Value:
    project = biased_if("attention_bias")
    query, key, value = project_fused(net["Wqkv"], x, project)
    mixed = attend(net, sight.rotation(net, query), sight.rotation(net, key), value, sight.bias)
    return project(net["Wo"], mixed, width(x))


def _body(net: Net, text: Text) -> Value:
    g, config, kinds = net.g, net.config, _layer_types(net.config)
    rows, size = config.size("vocab_size"), config.size("hidden_size")
    x = embedding(net["embeddings.tok_embeddings"], text.ids, rows, size)
    x = _norm(net["embeddings.norm"], x)
    sights = {kind: _sight(net, text, kind) for kind in dict.fromkeys(kinds)}
    inner, project = config.size("intermediate_size"), biased_if("mlp_bias")
    for index, layer in enumerate(net["layers"].layers()):
        normed = _norm(layer["attn_norm"], x) if index else x
        x = g.Add(x, _attention(layer["attn"], normed, sights[kinds[index]]))
        normed = _norm(layer["mlp_norm"], x)
        x = g.Add(x, fused_gated_feed_forward(layer["mlp"], normed, ("Wi", "Wo"), inner, project))
    return _norm(net["final_norm"], x)


def _transformed(net: Net, x: Value) -> Value:
    """What every head does before its last linear map."""
    head = net["head"]
    x = biased_if("classifier_bias")(head["dense"], x, width(x))
    return _norm(head["norm"], activation(head, x, "classifier_activation"))


def _word_head(net: Net, hidden: Value, text: Text) -> Value:
    size = net.config.size("vocab_size")
    return biased_if("decoder_bias")(net["decoder"], _transformed(net, hidden), size)


def _classify(net: Net, x: Value, text: Text, size: int | None = None) -> Value:
    return linear(net["classifier"], _transformed(net, x), size or net.config.labels)


def _text_head(net: Net, hidden: Value, text: Text, is_choice: bool = False) -> Value:
    """A choice's class token is its first real one, so that padding may come before it."""
    g, mask = net.g, text.mask
    is_mean = net.config.choice("classifier_pooling", {"cls": False, "mean": True})
    if is_mean and mask is not None:
        real = g.Unsqueeze(g.Cast(mask, to=np.float32), axes=[2])
        total = g.ReduceSum(g.Mul(cast(net, hidden, np.float32), real), axes=[1], keepdims=0)
        pooled = cast(net, g.Div(total, g.ReduceSum(real, axes=[1], keepdims=0)), net.dtype)
    elif is_choice and mask is not None:
        pooled = token_at(net, hidden, g.ArgMax(g.Cast(mask, to=np.int32), axis=1, keepdims=1))
    else:
        pooled = first_token(net, hidden)
    return _classify(net, pooled, text, 1 if is_choice else None)


_MODEL = tasks.TextModel(
    "model", _body, _word_head, ("model.embeddings.tok_embeddings.weight", "decoder.weight")
)
_SCHEMA = Schema(
    "modernbert",
    defaults={
        "vocab_size": 50368,
        "hidden_size": 768,
        "intermediate_size": 1152,
        "num_hidden_layers": 22,
        "num_attention_heads": 12,
        "hidden_activation": "gelu",
        "max_position_embeddings": 8192,
        "norm_eps": 1e-5,
        "norm_bias": False,
        "attention_bias": False,
        "mlp_bias": False,
        "decoder_bias": True,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160000.0,
        "local_attention": 128,
        "local_rope_theta": 10000.0,
        "classifier_pooling": "cls",
        "classifier_bias": False,
        "classifier_activation": "gelu",
        "pad_token_id": 50283,
        "bos_token_id": 50281,
        "eos_token_id": 50282,
    },
    aliases={"hidden_act": "hidden_activation", "layer_norm_eps": "norm_eps"},
    only={**family.NEVER_CAUSAL, "is_causal": (False, None)},
)

MODERNBERT = Architecture(
    name="modernbert",
    summary="ModernBERT: an encoder with rotary positions, GeGLU, and local and global attention.",
    schema=_SCHEMA,
    tiny=tiny_with(
        TinySizes.text_settings,
        max_position_embeddings=512,
        local_attention=4,
        global_attn_every_n_layers=2,
        reference_compile=False,
        pad_token_id=0,
        bos_token_id=1,
        cls_token_id=1,
        eos_token_id=2,
        sep_token_id=2,
    ),
    tasks={
        "feature-extraction": tasks.feature_extraction(_MODEL),
        "fill-mask": tasks.fill_mask(_MODEL),
        "multiple-choice": tasks.multiple_choice(_MODEL, partial(_text_head, is_choice=True)),
        "question-answering": tasks.question_answering(_MODEL, partial(_classify, size=2)),
        "text-classification": tasks.text_classification(_MODEL, _text_head),
        "token-classification": tasks.token_classification(_MODEL, _classify),
    },
    preprocessors=[family.UNTYPED_TOKENIZER],
)

ARCHITECTURES = [MODERNBERT]

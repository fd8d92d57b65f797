"""XLM and FlauBERT, which keep padding at zero and have a list for each part of a layer."""

from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes, tiny_with
from onnxforge.architectures.blocks.activations import ACTIVATIONS
from onnxforge.architectures.blocks.attention import self_attention
from onnxforge.architectures.blocks.layers import Block, embedding, feed_forward, linear
from onnxforge.architectures.blocks.masks import causal_bias, padding_bias
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Schema
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import positions, zero_padding
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text import TextModel, vocabulary_head
from onnxforge.graph import Value

# `sinusoidal_embeddings` only says how training fills the table of positions. The vectors of
# `n_langs` languages are added only for an input `langs`, which these models do not take.
_SCHEMA = Schema(
    "xlm",
    defaults={
        "vocab_size": 30145,
        "emb_dim": 2048,
        "n_layers": 12,
        "n_heads": 16,
        "gelu_activation": True,
        "causal": False,
        "max_position_embeddings": 512,
        "layer_norm_eps": 1e-12,
        "summary_type": "first",
        "summary_use_proj": True,
        "summary_proj_to_labels": True,
        "summary_activation": None,
        "bos_token_id": 0,
        "pad_token_id": 2,
    },
    aliases={
        "hidden_size": "emb_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
    },
    only={
        "asm": (False,),
        "is_encoder": (True,),
        "summary_use_proj": (True,),
        "summary_proj_to_labels": (True,),
    },
    former_names={"n_words": "vocab_size"},
)


def _embeddings(net: Net, text: Text) -> Value:
    """A token's type takes its vector from the table of words."""
    rows, size = net.config.size("vocab_size"), net.config.size("hidden_size")
    x = net.g.Add(embedding(net["embeddings"], text.ids, rows, size), positions(net, text, size))
    if text.token_types is not None:
        x = net.g.Add(x, embedding(net["embeddings"], text.token_types, rows, size))
    return layer_norm(net["layer_norm_emb"], x)


def _attention(net: Net, x: Value, bias: Value | None) -> Value:
    mixed = self_attention(net, x, ("q_lin", "k_lin", "v_lin"), bias)
    return linear(net["out_lin"], mixed, width(x))


def _feed_forward(net: Net, x: Value) -> Value:
    act = ACTIVATIONS["gelu" if net.config.flag("gelu_activation") else "relu"]
    return feed_forward(net, x, ("lin1", "lin2"), act=act)


def _residual(net: Net, norm: Net, x: Value, block: Block) -> Value:
    """Add what `block` gives to `x`, with the norm before the block or after the sum."""
    if net.config.knows("pre_norm") and net.config.flag("pre_norm"):
        return net.g.Add(x, block(net, layer_norm(norm, x)))
    return layer_norm(norm, net.g.Add(x, block(net, x)))


def _body(net: Net, text: Text) -> Value:
    if net.config.flag("causal"):
        # The causal mask takes the place of the one for padding.
        attention = partial(_attention, bias=causal_bias(net, replace(text, mask=None)))
    else:
        attention = partial(_attention, bias=padding_bias(net, text.mask))
    x = zero_padding(net, _embeddings(net, text), text)
    for index in range(net.config.size("num_hidden_layers")):
        x = _residual(net["attentions"][index], net["layer_norm1"][index], x, attention)
        x = _residual(net["ffns"][index], net["layer_norm2"][index], x, _feed_forward)
        x = zero_padding(net, x, text)
    return x


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """No setting sizes the feed-forward."""
    settings = sizes.text_settings()
    del settings["intermediate_size"]
    return settings


_MODEL = TextModel(
    base="transformer",
    body=_body,
    lm_head=vocabulary_head("pred_layer.proj", bias=True),
    embeddings=("transformer.embeddings.weight", "pred_layer.proj.weight"),
    inputs=family.TYPED,
)

XLM = Architecture(
    name="xlm",
    summary="XLM: a text encoder that keeps padding at zero, with one table for words and types.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks=family.encoder_tasks(
        _MODEL,
        lambda net, hidden, labels: heads.summary(net, hidden),
        heads.summarised("logits_proj"),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)

XLM_QA = replace(
    XLM,
    name="xlm_qa",
    summary="XLM, with question answering as its default task.",
    tasks={"question-answering": XLM.tasks["question-answering"], **XLM.tasks},
)

FLAUBERT = replace(
    XLM,
    name="flaubert",
    summary="FlauBERT: XLM with the norms before attention and the feed-forward.",
    schema=_SCHEMA.derive("flaubert", pre_norm=False),
    tiny=tiny_with(_tiny, pre_norm=True),
)

ARCHITECTURES = [XLM, XLM_QA, FLAUBERT]

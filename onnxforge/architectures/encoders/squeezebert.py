"""SqueezeBERT: BERT in which each linear map of a layer is a grouped convolution."""

import math
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import BERT_NAMES, attend
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.layers import Block, conv
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import Embeddings
from onnxforge.architectures.encoders.stack import EncoderStack, mask_bias
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_SQUEEZED = ("q_groups", "k_groups", "v_groups", "intermediate_groups", "output_groups")
_squeezebert_norm = partial(layer_norm, epsilon=1e-12)


def _pointwise(net: Net, x: Value, size: int, setting: str) -> Value:
    """A linear map as a convolution of one token, in as many groups as `setting` says."""
    groups = net.config.size(setting)
    if width(x) % groups or size % groups:
        net.config.refuse(setting, f"it must divide {width(x)} inputs and {size} outputs")
    x = conv(net, swap_axes(net, x), (width(x), size), [1], groups=groups)
    return swap_axes(net, x)


def _squeezed_attention(net: Net, text: Text) -> Block:
    config, size = net.config, net.config.head_size
    count, bias = config.size("num_attention_heads"), mask_bias(net, text)

    def attention(module: Net, x: Value) -> Value:
        query, key, value = (
            split_heads(module, _pointwise(module[name], x, count * size, groups), count)
            for name, groups in zip(BERT_NAMES, ("q_groups", "k_groups", "v_groups"), strict=True)
        )
        return attend(module, query, key, value, bias)

    return attention


def _squeezed_layer(net: Net, x: Value, attention: Block) -> Value:
    def add_and_norm(name: str, x: Value, update: Value) -> Value:
        update = _pointwise(net[name]["conv1d"], update, width(x), f"{name}_groups")
        return _squeezebert_norm(net[name]["layernorm"], net.g.Add(update, x))

    x = add_and_norm("post_attention", x, attention(net["attention"], x))
    inner = net.config.size("intermediate_size")
    wide = _pointwise(net["intermediate.conv1d"], x, inner, "intermediate_groups")
    return add_and_norm("output", x, activation(net, wide))


def _unprojected_embeddings(net: Net, text: Text) -> Value:
    family.require_size(net.config, "embedding_size", net.config.size("hidden_size"), "hidden_size")
    return Embeddings()(net, text)


def _tiny_squeezebert(sizes: TinySizes) -> dict[str, Any]:
    groups = dict.fromkeys(_SQUEEZED, math.gcd(sizes.hidden_size, 4))
    return {**sizes.text_settings(), "embedding_size": sizes.hidden_size, **groups}


_SQUEEZEBERT_STACK = EncoderStack(
    _unprojected_embeddings,
    _squeezed_attention,
    _squeezed_layer,
    lambda net: net["encoder.layers"].layers(),
)

SQUEEZEBERT = Architecture(
    name="squeezebert",
    summary="SqueezeBERT: BERT with grouped convolutions in place of linear maps.",
    schema=family.schema(
        "squeezebert",
        {"embedding_size": 768, "post_attention_groups": 1, **dict.fromkeys(_SQUEEZED, 4)},
    ),
    tiny=_tiny_squeezebert,
    tasks=family.encoder_tasks(
        family.masked_model("transformer", _SQUEEZEBERT_STACK, heads.PREDICTIONS),
        heads.pooled("transformer.pooler.dense"),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)


ARCHITECTURES = [SQUEEZEBERT]

"""MobileBERT: narrow layers between bottlenecks, with a scale and a shift in place of norms."""

from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.attention import BERT_NAMES, attend
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.layers import Block, linear
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, layer_norm
from onnxforge.architectures.blocks.shapes import TO_THE_END, width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import positions, summed, token_types, words
from onnxforge.architectures.encoders.stack import EncoderLayer, mask_bias
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# Nothing normalises the sums, so seeded scales around one would overflow float16 in a deep model.
_SCALE_RANGE = (0.65, 1.0)


def _scale_and_shift(net: Net, x: Value) -> Value:
    scale, offset = net.parameter("weight", [width(x)], _SCALE_RANGE), net.bias("bias", [width(x)])
    with net.scope():
        return net.g.Add(net.g.Mul(x, scale), offset)


def _norm(net: Net, x: Value, epsilon: float | None = None) -> Value:
    kinds: dict[str, Block] = {
        "no_norm": _scale_and_shift,
        "layer_norm": partial(layer_norm, epsilon=epsilon),
    }
    return net.config.choice("normalization_type", kinds)(net, x)


# The norms of the embeddings and of a layer's last feed-forward do not read `layer_norm_eps`.
_norm_with_default_epsilon = partial(_norm, epsilon=TORCH_EPSILON)
_LAYER = EncoderLayer(norm=_norm)
_LAST_FEED_FORWARD = EncoderLayer(norm=_norm_with_default_epsilon)


def _trigrams(net: Net, text: Text, size: int) -> Value:
    """The narrow vectors of the next word, this one and the last, projected to `size`."""
    g = net.g
    x = words(net, text, net.config.size("embedding_size"))
    if net.config.flag("trigram_input"):
        padded = g.Pad(x, [0, 1, 0] * 2)
        x = g.Concat(
            g.Slice(padded, [2], [TO_THE_END], [1]), x, g.Slice(padded, [0], [-2], [1]), axis=2
        )
    elif width(x) == size:
        return x
    return linear(net["embedding_transformation"], x, size)


def _attention(
    net: Net, x: Value, sources: tuple[Value, Value, Value], bias: Value | None
) -> Value:
    """Attention at the width of `x`, with a source each for queries, keys and values."""
    count = net.config.size("num_attention_heads")
    query, key, value = (
        split_heads(net, linear(net[name], source, width(x)), count)
        for name, source in zip(BERT_NAMES, sources, strict=True)
    )
    return attend(net, query, key, value, bias)


def _inner_layer(
    net: Net, x: Value, sources: tuple[Value, Value, Value], bias: Value | None
) -> Value:
    """Attention, and then several feed-forwards."""
    x = _LAYER.attend(net, x, partial(_attention, sources=sources, bias=bias))
    for index in range(net.config.size("num_feedforward_networks") - 1):
        x = _LAYER.feed(net["ffn"][index], x)
    return _LAST_FEED_FORWARD.feed(net, x)


def _bottleneck(net: Net, x: Value) -> Value:
    size = net.config.size("intra_bottleneck_size")
    return _norm(net["LayerNorm"], linear(net["dense"], x, size))


def _layer_between_bottlenecks(net: Net, x: Value, bias: Value | None) -> Value:
    config, narrow = net.config, _bottleneck(net["bottleneck.input"], x)
    if config.flag("use_bottleneck_attention"):
        sources = (narrow, narrow, narrow)
    elif config.flag("key_query_shared_bottleneck"):
        shared = _bottleneck(net["bottleneck.attention"], x)
        sources = (shared, shared, x)
    elif width(narrow) == width(x):
        sources = (x, x, x)
    else:
        config.refuse("key_query_shared_bottleneck", "narrow queries and keys need a bottleneck")
    wide = linear(
        net["output.bottleneck.dense"], _inner_layer(net, narrow, sources, bias), width(x)
    )
    return _norm(net["output.bottleneck.LayerNorm"], net.g.Add(wide, x))


def _body(net: Net, text: Text) -> Value:
    config, narrows = net.config, net.config.flag("use_bottleneck")
    config.quotient("intra_bottleneck_size" if narrows else "hidden_size", "num_attention_heads")
    terms = (_trigrams, positions, token_types)
    x = summed(net["embeddings"], text, terms, config.size("hidden_size"))
    x = _norm_with_default_epsilon(net["embeddings.LayerNorm"], x)
    bias = mask_bias(net, text)
    for layer in net["encoder.layer"].layers():
        if narrows:
            x = _layer_between_bottlenecks(layer, x, bias)
        else:
            x = _inner_layer(layer, x, (x, x, x), bias)
    return x


def _word_head(net: Net, hidden: Value, text: Text) -> Value:
    """The word vectors decode as much of a state as they are wide, and a matrix the rest."""
    config, head = net.config, heads.PREDICTIONS
    narrow = config.size("embedding_size")
    rest = width(hidden) - narrow
    if rest < 0:
        config.refuse("embedding_size", "it must not be above hidden_size")
    x = head.transform(net, hidden, width(hidden))
    if rest == 0:
        return head.decode(net, x)
    matrix = net.weight("cls.predictions.dense.weight", [rest, config.size("vocab_size")], rest)
    first, second = net.g.Split(x, [narrow, rest], axis=2)
    return net.g.Add(head.decode(net, first), net.g.MatMul(second, matrix))


def _classifier(net: Net, hidden: Value, size: int) -> Value:
    if net.config.flag("classifier_activation"):
        return heads.pooled("mobilebert.pooler.dense")(net, hidden, size)
    return linear(net["classifier"], first_token(net, hidden), size)


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    head_size = max(1, sizes.hidden_size // sizes.heads // 2)
    return {
        **family.tiny_factorised(sizes),
        "intra_bottleneck_size": sizes.heads * head_size,
        "num_feedforward_networks": 2,
    }


_MODEL = replace(family.masked_model("mobilebert", _body, heads.PREDICTIONS), lm_head=_word_head)

MOBILEBERT = Architecture(
    name="mobilebert",
    summary="MobileBERT: BERT with bottlenecks, trigram embeddings and no normalisation.",
    schema=family.schema(
        "mobilebert",
        {
            "hidden_size": 512,
            "num_hidden_layers": 24,
            "num_attention_heads": 4,
            "intermediate_size": 512,
            "hidden_act": "relu",
            "embedding_size": 128,
            "trigram_input": True,
            "use_bottleneck": True,
            "intra_bottleneck_size": 128,
            "use_bottleneck_attention": False,
            "key_query_shared_bottleneck": True,
            "num_feedforward_networks": 4,
            "normalization_type": "no_norm",
            "classifier_activation": True,
        },
    ),
    tiny=_tiny,
    tasks=family.encoder_tasks(_MODEL, _classifier),
    preprocessors=[family.TYPED_TOKENIZER],
)

ARCHITECTURES = [MOBILEBERT]

"""BERT: learned positions and token types, and a norm after each residual sum."""

from typing import Any

from onnxforge.catalog.arch.architecture import Architecture, Sizes
from onnxforge.catalog.arch.blocks.activations import activation
from onnxforge.catalog.arch.blocks.attention import cross_attention, self_attention
from onnxforge.catalog.arch.blocks.heads import pooler
from onnxforge.catalog.arch.blocks.layers import embedding, feed_forward, linear
from onnxforge.catalog.arch.blocks.masks import causal_bias, padding_bias
from onnxforge.catalog.arch.blocks.norms import layer_norm
from onnxforge.catalog.arch.blocks.shapes import width
from onnxforge.catalog.arch.blocks.text import Text
from onnxforge.catalog.arch.config import Schema
from onnxforge.catalog.arch.net import Net
from onnxforge.catalog.arch.preprocessors import Tokenizer
from onnxforge.catalog.arch.tasks import text as tasks
from onnxforge.graph import Value

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
PROJECTIONS = ("query", "key", "value")
TOKENIZER = Tokenizer("bos $A eos", "bos $A eos $B:1 eos:1", INPUTS)

SCHEMA = Schema(
    "bert",
    defaults={
        "vocab_size": 30522,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "hidden_act": "gelu",
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
        "pad_token_id": 0,
    },
    only={"position_embedding_type": ("absolute",)},
)


def tiny(sizes: Sizes) -> dict[str, Any]:
    """The settings of a tiny BERT."""
    return {
        "vocab_size": sizes.vocab_size,
        "hidden_size": sizes.hidden_size,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "intermediate_size": 2 * sizes.hidden_size,
    }


def embeddings(net: Net, text: Text, positions: Value, size: int) -> Value:
    """The normalised sum of the vectors of each token, its type and its position."""
    g, config = net.g, net.config
    types = g.Mul(text.ids, 0) if text.token_types is None else text.token_types
    x = embedding(net["word_embeddings"], text.ids, config.size("vocab_size"), size)
    for name, ids, rows in (
        ("token_type_embeddings", types, "type_vocab_size"),
        ("position_embeddings", positions, "max_position_embeddings"),
    ):
        x = g.Add(x, embedding(net[name], ids, config.size(rows), size))
    return layer_norm(net["LayerNorm"], x)


def add_and_norm(net: Net, x: Value, update: Value) -> Value:
    """Project what attention gave, add it to `x`, and normalise."""
    return layer_norm(net["LayerNorm"], net.g.Add(linear(net["dense"], update, width(x)), x))


def feed_forward_and_norm(net: Net, x: Value) -> Value:
    """The second half of the layer `net`."""
    update = feed_forward(net, x, ("intermediate.dense", "output.dense"))
    return layer_norm(net["output.LayerNorm"], net.g.Add(update, x))


def layers(net: Net, x: Value, text: Text) -> Value:
    """The stack of layers. With `is_decoder` it is causal, and may attend to an encoder."""
    causal = net.config.flag("is_decoder")
    bias = causal_bias(net, text) if causal else padding_bias(net, text.mask)
    memory_bias = padding_bias(net, text.memory.mask) if text.memory else None
    for index in range(net.config.size("num_hidden_layers")):
        layer = net["layer"][index]
        update = self_attention(layer["attention.self"], x, PROJECTIONS, bias, text.cache)
        x = add_and_norm(layer["attention.output"], x, update)
        if text.memory:
            update = cross_attention(
                layer["crossattention.self"], x, PROJECTIONS, memory_bias, text
            )
            x = add_and_norm(layer["crossattention.output"], x, update)
        x = feed_forward_and_norm(layer, x)
    return x


def body(net: Net, text: Text) -> Value:
    """The base model."""
    x = embeddings(net["embeddings"], text, text.position_ids(net), net.config.size("hidden_size"))
    return layers(net["encoder"], x, text)


def lm_head(net: Net, hidden: Value, text: Text) -> Value:
    """A further dense layer with a norm, then the map to the vocabulary."""
    head = net["cls.predictions"]
    head.tie("bias", "decoder.bias")
    x = activation(head, linear(head["transform.dense"], hidden, width(hidden)))
    x = layer_norm(head["transform.LayerNorm"], x)
    return linear(head["decoder"], x, net.config.size("vocab_size"))


def pooled_head(base: str, size: int | None = None) -> tasks.Head:
    """The base model's pooler, then a classifier to `size` values or to the labels."""

    def head(net: Net, hidden: Value, text: Text) -> Value:
        pooled = pooler(net.base(base)["pooler.dense"], hidden)
        return linear(net["classifier"], pooled, size or net.config.labels)

    return head


MODEL = tasks.TextModel(
    base="bert",
    body=body,
    lm_head=lm_head,
    embeddings=("bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
    inputs=INPUTS,
)

BERT = Architecture(
    key="bert",
    summary="BERT: a text encoder with learned positions, token types and norms after each sum.",
    schema=SCHEMA,
    tiny=tiny,
    tasks={
        "feature-extraction": tasks.feature_extraction(MODEL),
        "fill-mask": tasks.fill_mask(MODEL),
        "multiple-choice": tasks.multiple_choice(MODEL, pooled_head("bert", 1)),
        "question-answering": tasks.question_answering(MODEL, tasks.span_head()),
        "text-classification": tasks.text_classification(MODEL, pooled_head("bert")),
        "token-classification": tasks.token_classification(MODEL, tasks.label_head()),
    },
    preprocessors=[TOKENIZER],
)

ARCHITECTURES = [BERT]

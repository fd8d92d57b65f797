"""BERT, and the relatives that keep its attention and change its embeddings or its names."""

from collections.abc import Sequence
from functools import partial, reduce

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import ACTIVATIONS, gelu
from onnxforge.architectures.blocks.attention import BERT_NAMES, cross_attention
from onnxforge.architectures.blocks.layers import Block, embedding, linear
from onnxforge.architectures.blocks.masks import padding_bias
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Schema
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import Embeddings, positions, token_types, words
from onnxforge.architectures.encoders.family import encoder_tasks, masked_model
from onnxforge.architectures.encoders.stack import EncoderLayer, EncoderStack, plain_attention
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_CROSS = EncoderLayer(
    ("crossattention.self", "crossattention.output.dense", "crossattention.output.LayerNorm")
)


def _body(net: Net, text: Text) -> Value:
    """As a decoder, BERT attends to the encoder between the halves of each layer."""
    if text.memory is None:
        return EncoderStack()(net, text)
    bias = padding_bias(net, text.memory.mask)
    to_memory = partial(cross_attention, names=BERT_NAMES, bias=bias, text=text)

    def layer(module: Net, x: Value, attention: Block) -> Value:
        x = EncoderLayer().attend(module, x, attention)
        return _CROSS(module, x, to_memory)

    return EncoderStack(layer=layer)(net, text)


MODEL = masked_model("bert", _body, heads.PREDICTIONS)

BERT = Architecture(
    name="bert",
    summary="BERT: a text encoder with learned positions, token types and norms after each sum.",
    schema=family.schema("bert", only=family.ABSOLUTE_POSITIONS),
    tiny=TinySizes.text_settings,
    tasks=encoder_tasks(MODEL, heads.pooled("bert.pooler.dense")),
    preprocessors=[family.TYPED_TOKENIZER],
)

ELECTRA = Architecture(
    name="electra",
    summary="ELECTRA: BERT with narrow embeddings that are projected, and no pooler.",
    schema=family.schema(
        "electra",
        {
            "embedding_size": 128,
            "hidden_size": 256,
            "num_attention_heads": 4,
            "intermediate_size": 1024,
            **heads.PLAIN_SUMMARY,
            "summary_type": "first",
            "summary_use_proj": True,
            "summary_activation": "gelu",
        },
        only=family.ABSOLUTE_POSITIONS,
    ),
    tiny=family.tiny_factorised,
    tasks=encoder_tasks(
        masked_model("electra", EncoderStack(), heads.GENERATOR),
        heads.two_layers(gelu),
        heads.summarised(),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)


def _albert_embeddings(net: Net, text: Text) -> Value:
    """They are projected even when they have the hidden size."""
    x = Embeddings().normalised(net, text)
    return linear(net["encoder.embedding_hidden_mapping_in"], x, net.config.size("hidden_size"))


def _albert_modules(net: Net) -> Sequence[Net]:
    """The layers are shared out among groups, and each runs all of its group's modules."""
    config = net.config
    layers = config.size("num_hidden_layers")
    per_group = layers / config.size("num_hidden_groups")
    return [
        net["encoder.albert_layer_groups"][int(index / per_group)]["albert_layers"][inner]
        for index in range(layers)
        for inner in range(config.size("inner_group_num"))
    ]


_ALBERT_STACK = EncoderStack(
    _albert_embeddings,
    layer=EncoderLayer(
        ("attention", "attention.dense", "attention.LayerNorm"),
        ("ffn", "ffn_output", "full_layer_layer_norm"),
    ),
    modules=_albert_modules,
)

ALBERT = Architecture(
    name="albert",
    summary="ALBERT: BERT with narrow embeddings, and layers that share their weights.",
    schema=family.schema(
        "albert",
        {
            "vocab_size": 30000,
            "embedding_size": 128,
            "hidden_size": 4096,
            "num_hidden_groups": 1,
            "inner_group_num": 1,
            "num_attention_heads": 64,
            "intermediate_size": 16384,
            "hidden_act": "gelu_new",
            "bos_token_id": 2,
            "eos_token_id": 3,
        },
        only={**family.ABSOLUTE_POSITIONS, **family.NEVER_CAUSAL},
    ),
    tiny=family.tiny_factorised,
    tasks=encoder_tasks(
        masked_model("albert", _ALBERT_STACK, heads.word_head("predictions", "dense", "LayerNorm")),
        heads.pooled("albert.pooler"),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)

_distilbert_norm = partial(layer_norm, epsilon=1e-12)
_DISTILBERT_STACK = EncoderStack(
    Embeddings((words, positions), _distilbert_norm),
    partial(plain_attention, names=("q_lin", "k_lin", "v_lin")),
    EncoderLayer(
        ("attention", "attention.out_lin", "sa_layer_norm"),
        ("ffn.lin1", "ffn.lin2", "output_layer_norm"),
        norm=_distilbert_norm,
    ),
    lambda net: net["transformer.layer"].layers(),
)
_DISTILBERT_HEAD = heads.WordHead(
    ("vocab_transform", "vocab_layer_norm", "vocab_projector"), norm=_distilbert_norm
)

DISTILBERT = Architecture(
    name="distilbert",
    summary="DistilBERT: BERT without token types or a pooler.",
    # `sinusoidal_pos_embds` only says how training fills the table of positions.
    schema=Schema(
        "distilbert",
        defaults={
            "vocab_size": 30522,
            "dim": 768,
            "n_layers": 6,
            "n_heads": 12,
            "hidden_dim": 3072,
            "activation": "gelu",
            "max_position_embeddings": 512,
            "pad_token_id": 0,
        },
        aliases={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
        },
        only=family.NEVER_CAUSAL,
    ),
    tiny=TinySizes.text_settings,
    tasks=encoder_tasks(
        masked_model("distilbert", _DISTILBERT_STACK, _DISTILBERT_HEAD, family.UNTYPED),
        heads.pooled("pre_classifier", ACTIVATIONS["relu"]),
    ),
    preprocessors=[family.UNTYPED_TOKENIZER],
)


def _boxes(net: Net, text: Text, size: int) -> Value:
    """The vectors of the four edges of each token's box, and of its height and its width."""
    if text.boxes is None:
        raise ValueError("a model of layout needs the boxes of its tokens")
    g, rows = net.g, net.config.size("max_2d_position_embeddings")
    left, top, right, bottom = (g.Gather(text.boxes, edge, axis=2) for edge in range(4))
    measures = [("x", left), ("y", top), ("x", right), ("y", bottom)]
    measures += [("h", g.Sub(bottom, top)), ("w", g.Sub(right, left))]
    vectors = [
        embedding(net[f"{table}_position_embeddings"], ids, rows, size) for table, ids in measures
    ]
    return reduce(g.Add, vectors)


LAYOUTLM = Architecture(
    name="layoutlm",
    summary="LayoutLM: BERT that also embeds each token's box on the page.",
    schema=family.schema(
        "layoutlm",
        {"max_2d_position_embeddings": 1024},
        only={**family.ABSOLUTE_POSITIONS, **family.NEVER_CAUSAL},
    ),
    tiny=TinySizes.text_settings,
    tasks=encoder_tasks(
        masked_model(
            "layoutlm",
            EncoderStack(Embeddings((words, token_types, positions, _boxes))),
            heads.PREDICTIONS,
            ("input_ids", "bbox", "attention_mask", "token_type_ids"),
        ),
        heads.pooled("layoutlm.pooler.dense"),
        without=("multiple-choice", "question-answering"),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)

ARCHITECTURES = [BERT, ELECTRA, ALBERT, DISTILBERT, LAYOUTLM]

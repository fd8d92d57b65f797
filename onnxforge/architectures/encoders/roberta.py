"""RoBERTa and its relatives, whose positions count on from the id of padding."""

from dataclasses import replace
from functools import partial

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import ACTIVATIONS, gelu
from onnxforge.architectures.blocks.attention import self_attention
from onnxforge.architectures.blocks.layers import Block
from onnxforge.architectures.blocks.relative_bias import Buckets, relative_bias
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Schema
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import (
    Embeddings,
    positions_after_padding,
    token_types,
    words,
)
from onnxforge.architectures.encoders.stack import EncoderLayer, EncoderStack, mask_bias
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import FAIRSEQ_IDS

_SCHEMA = family.schema("roberta", FAIRSEQ_IDS, only=family.ABSOLUTE_POSITIONS)
_STACK = EncoderStack(Embeddings((words, token_types, positions_after_padding)))
_HEAD = heads.word_head("lm_head", "dense", "layer_norm", gelu)
_TOKENIZER = replace(family.UNTYPED_TOKENIZER, pair="bos $A eos eos $B eos")


def _relative(
    key: str, summary: str, schema: Schema, base: str = "roberta", stack: EncoderStack = _STACK
) -> Architecture:
    model = family.masked_model(base, stack, _HEAD, family.UNTYPED)
    tasks = family.encoder_tasks(
        model, heads.two_layers(ACTIVATIONS["tanh"]), heads.pooled(f"{base}.pooler.dense")
    )
    return Architecture(key, summary, schema, TinySizes.text_settings, tasks, [_TOKENIZER])


def _mpnet_attention(net: Net, text: Text) -> Block:
    """All layers add one learned bias by distance. No setting changes its buckets."""
    buckets, rows = Buckets(), net.config.size("relative_attention_num_buckets")
    if rows < buckets.count:
        net.config.refuse("relative_attention_num_buckets", f"it must be at least {buckets.count}")
    bias = relative_bias(net["encoder.relative_attention_bias"], text, buckets, rows)
    return partial(self_attention, names=("q", "k", "v"), bias=mask_bias(net, text, bias))


_MPNET_STACK = EncoderStack(
    # It takes id 1 for padding, whatever `pad_token_id` says.
    Embeddings((words, partial(positions_after_padding, padding_id=1))),
    _mpnet_attention,
    EncoderLayer(attention=("attention.attn", "attention.attn.o", "attention.LayerNorm")),
)

ARCHITECTURES = [
    _relative(
        "roberta",
        "RoBERTa: BERT that takes no token types, with positions that skip padding.",
        _SCHEMA.derive("roberta", vocab_size=50265),
    ),
    _relative("camembert", "CamemBERT: RoBERTa for French.", _SCHEMA.derive("camembert")),
    _relative(
        "xlm_roberta", "XLM-RoBERTa: RoBERTa for many languages.", _SCHEMA.derive("xlm-roberta")
    ),
    _relative(
        "data2vec_text",
        "data2vec for text: RoBERTa under another prefix.",
        _SCHEMA.derive("data2vec-text"),
        base="data2vec_text",
    ),
    _relative(
        "ibert",
        "I-BERT with its quantization off, which is RoBERTa under another prefix.",
        family.schema(
            "ibert", FAIRSEQ_IDS, only={**family.ABSOLUTE_POSITIONS, "quant_mode": (False,)}
        ),
        base="ibert",
    ),
    _relative(
        "mpnet",
        "MPNet: RoBERTa with a learned attention bias for buckets of distances.",
        family.schema(
            "mpnet",
            {**FAIRSEQ_IDS, "vocab_size": 30527, "relative_attention_num_buckets": 32},
            without=["type_vocab_size"],
        ),
        base="mpnet",
        stack=_MPNET_STACK,
    ),
]

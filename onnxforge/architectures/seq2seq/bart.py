"""BART and its kin, which differ in where their norms stand and in how they embed positions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, FolderFiles, Task, TinySizes
from onnxforge.architectures.blocks.heads import last_token
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.sinusoids import sinusoids, sinusoids_without_padding
from onnxforge.architectures.blocks.text_inputs import Memory, Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.preprocessors import FAIRSEQ_IDS, Tokenizer
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.seq2seq.family import NORM_FIRST, NORM_LAST, BartStack, both_sides
from onnxforge.architectures.tasks import seq2seq, text_generation
from onnxforge.architectures.tasks import text as tasks
from onnxforge.architectures.tasks.seq2seq import Seq2Seq
from onnxforge.architectures.tasks.text import TextBody, TextModel
from onnxforge.graph import Value

_SHARED_TABLE = "model.shared.weight"
_ENCODER_TABLE = "model.encoder.embed_tokens.weight"
_DECODER_TABLE = "model.decoder.embed_tokens.weight"
_PLAIN_HEAD = tasks.vocabulary_head()

_ENDED = Tokenizer("$A eos", "$A $B eos")
_ENCLOSED = Tokenizer("bos $A eos", "bos $A eos eos $B eos")
# The special tokens as ParlAI numbers them.
_PARLAI_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LARGE = family.schema(
    "bart",
    vocab_size=50265,
    d_model=1024,
    max_position_embeddings=1024,
    scale_embedding=False,
    **both_sides(layers=12, heads=16, ffn_dim=4096),
)


def _tiny(sizes: TinySizes, **settings: Any) -> dict[str, Any]:
    return {**family.tiny(sizes), "max_position_embeddings": 512, **settings}


def _tie_tables(net: Net) -> None:
    """Encoder and decoder embed with one table, unless an untied checkpoint has one for each."""
    tables = (_SHARED_TABLE, _ENCODER_TABLE, _DECODER_TABLE)
    if net.config.flag("tie_word_embeddings"):
        net.tie(*tables, "lm_head.weight")
    elif not (net.stores(_ENCODER_TABLE) and net.stores(_DECODER_TABLE)):
        net.tie(*tables)


def _biased_head(net: Net, hidden: Value, text: Text) -> Value:
    """The map to the vocabulary, plus a bias that is zero where a checkpoint leaves it out."""
    logits = _PLAIN_HEAD(net, hidden, text)
    if net.job.weights.seeded or net.stores("final_logits_bias"):
        return net.g.Add(logits, net.bias("final_logits_bias", [1, width(logits)]))
    return logits


def _encoder(stack: BartStack, embed: TextBody) -> TextBody:
    def body(net: Net, text: Text) -> Value:
        encoder = family.encoder_module(net)
        return stack.encode(encoder, embed(encoder, text), text.mask)

    return body


def _model(stack: BartStack, embed: TextBody, embed_target: TextBody | None = None) -> Seq2Seq:
    """A model of these layers. The decoder embeds by `embed_target` if it differs."""

    def decode(net: Net, text: Text) -> Value:
        decoder = family.decoder_module(net)
        return stack.decode(decoder, (embed_target or embed)(decoder, text), text)

    return Seq2Seq(
        encode=partial(seq2seq.encode_text, body=_encoder(stack, embed)),
        decoder_config=partial(family.side_config, "decoder"),
        decode=decode,
        lm_head=_biased_head,
        tie=_tie_tables,
    )


def _paired_tasks(model: Seq2Seq) -> dict[str, Task]:
    generation = seq2seq.generation("text2text-generation", lambda config: model)
    return {**generation, **seq2seq.features(model)}


def _generating_tasks(model: Seq2Seq) -> dict[str, Task]:
    """The tasks of the whole model, and `text-generation` by the decoder alone."""

    def decode(net: Net, text: Text) -> Value:
        # The checkpoint of a whole model may have the table under its shared name only.
        head = ["lm_head.weight"] if net.config.flag("tie_word_embeddings") else []
        net.tie(_DECODER_TABLE, _SHARED_TABLE, *head)
        return model.decode(net, text)

    def of_decoder(task: Task, job: ModelBuild) -> FolderFiles:
        files = task(replace(job, config=model.decoder_config(job.config)))
        settings = seq2seq.generation_settings(job.config, job.config)
        return {**files, "generation_config.json": settings}

    inputs = ("input_ids", "attention_mask", text_generation.CACHE)
    alone = text_generation.text_generation(TextModel("", decode, _PLAIN_HEAD, (), inputs))
    return {
        **_paired_tasks(model),
        **{name: partial(of_decoder, task) for name, task in alone.items()},
    }


def _last_end_head(net: Net, hidden: Value, text: Text) -> Value:
    """Classify by the decoder's state at the last token that ends a text."""
    g, head = net.g, net["classification_head"]
    last = last_token(net, hidden, g.Equal(text.ids, net.config.integer("eos_token_id")))
    inner = g.Tanh(linear(head["dense"], last, width(last)))
    return linear(head["out_proj"], inner, net.config.labels)


def _bart_tasks(stack: BartStack, start: Callable[[Net, Value], Value]) -> dict[str, Task]:
    """Every task. To classify, the decoder reads the text too, after the token from `start`."""
    embed = partial(_normed_sum, partial(family.learned_positions, offset=2))
    model = _model(stack, embed)

    def read_twice(net: Net, text: Text) -> Value:
        g = net.g
        model.tie(net)
        memory = Memory(_encoder(stack, embed)(net, text), text.mask)
        shifted = g.Concat(start(net, text.ids), g.Slice(text.ids, [0], [-1], [1]), axis=1)
        ids = g.declare(shifted, shape=text.ids.shape)
        return model.decode(model.decoder_net(net), Text(ids, memory=memory))

    reader = TextModel("", read_twice, _PLAIN_HEAD, ())
    return {
        **_generating_tasks(model),
        "question-answering": tasks.question_answering(reader, tasks.span_head()),
        "text-classification": tasks.text_classification(reader, _last_end_head),
    }


def _normed_sum(positions: TextBody, net: Net, text: Text) -> Value:
    return family.norm(net["layernorm_embedding"], family.embed(positions, net, text))


def _configured_start(net: Net, ids: Value) -> Value:
    g = net.g
    zeros = g.Mul(g.Gather(ids, [0], axis=1), 0)
    return g.Add(zeros, net.config.integer("decoder_start_token_id"))


def _language_start(net: Net, ids: Value) -> Value:
    """The last token before the padding, which names the language."""
    g = net.g
    real = g.Cast(g.Not(g.Equal(ids, net.config.integer("pad_token_id"))), to=np.int64)
    return g.GatherElements(ids, g.Sub(g.ReduceSum(real, axes=[1], keepdims=1), 1), axis=1)


BART = Architecture(
    name="bart",
    summary="BART: an encoder-decoder with learned positions and norms after each sum.",
    schema=_LARGE.derive(
        "bart", **FAIRSEQ_IDS, decoder_start_token_id=2, forced_eos_token_id=2, num_labels=3
    ),
    tiny=_tiny,
    tasks=_bart_tasks(NORM_LAST, _configured_start),
    preprocessors=[_ENCLOSED],
)

MBART = Architecture(
    name="mbart",
    summary="mBART: BART with norms before each sublayer.",
    schema=_LARGE.derive("mbart", **FAIRSEQ_IDS, forced_eos_token_id=2),
    tiny=partial(_tiny, decoder_start_token_id=2, scale_embedding=True),
    tasks=_bart_tasks(NORM_FIRST, _language_start),
    preprocessors=[_ENDED],
)

BLENDERBOT = Architecture(
    name="blenderbot",
    summary="Blenderbot: BART with norms before each sublayer, and none on its embeddings.",
    schema=_LARGE.derive(
        "blenderbot",
        **{**both_sides(layers=24, heads=32, ffn_dim=10240), "encoder_layers": 2},
        **_PARLAI_IDS,
        vocab_size=8008,
        d_model=2560,
        max_position_embeddings=128,
        decoder_start_token_id=1,
        forced_eos_token_id=2,
        encoder_no_repeat_ngram_size=3,
    ),
    tiny=partial(_tiny, scale_embedding=True),
    tasks=_generating_tasks(_model(NORM_FIRST, partial(family.embed, family.learned_positions))),
    preprocessors=[_ENDED],
)


def _normed_tokens(net: Net, text: Text) -> Value:
    """The norm comes before the positions are added, and so stands in for the scale."""
    normed = family.norm(net["layernorm_embedding"], family.tokens(net, text))
    return net.g.Add(normed, family.learned_positions(net["embed_positions"], text))


BLENDERBOT_SMALL = Architecture(
    name="blenderbot_small",
    summary="Blenderbot Small: BART whose decoder adds positions after its first norm.",
    schema=_LARGE.derive(
        "blenderbot-small",
        **both_sides(layers=8, heads=16, ffn_dim=2048),
        **_PARLAI_IDS,
        d_model=512,
        max_position_embeddings=512,
        decoder_start_token_id=1,
        forced_eos_token_id=2,
    ),
    tiny=partial(_tiny, scale_embedding=True),
    tasks=_generating_tasks(
        _model(NORM_LAST, partial(_normed_sum, family.learned_positions), _normed_tokens)
    ),
    preprocessors=[Tokenizer()],
)


def _fixed_positions(net: Net, text: Text) -> Value:
    """Sinusoids. A checkpoint may hold them as a table, rounded to its dtype or trained on."""
    return family.learned_positions(net, text) if net.stores("weight") else sinusoids(net, text)


_SINUSOIDAL = partial(family.embed, _fixed_positions)

PEGASUS = Architecture(
    name="pegasus",
    summary="Pegasus: BART with sinusoidal positions and norms before each sublayer.",
    schema=_LARGE.derive(
        "pegasus", pad_token_id=0, eos_token_id=1, decoder_start_token_id=0, forced_eos_token_id=1
    ),
    tiny=partial(_tiny, activation_function="relu", scale_embedding=True),
    tasks=_generating_tasks(_model(NORM_FIRST, _SINUSOIDAL)),
    preprocessors=[_ENDED],
)


def _marian_tie(net: Net) -> None:
    if net.config.flag("share_encoder_decoder_embeddings"):
        _tie_tables(net)
    else:
        family.tie_head(net, "lm_head")


def _marian_decoder_config(config: Config) -> Config:
    decoder = family.side_config("decoder", config)
    if config.flag("share_encoder_decoder_embeddings") or not config.get("decoder_vocab_size"):
        return decoder
    return decoder.aliased(vocab_size="decoder_vocab_size")


def _marian_tiny(sizes: TinySizes) -> dict[str, Any]:
    last_id = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), sizes.vocab_size - 1)
    return _tiny(sizes, **last_id, activation_function="swish", scale_embedding=True)


MARIAN = Architecture(
    name="marian",
    summary="Marian: BART with sinusoidal positions, and no norm on its embeddings.",
    schema=_LARGE.derive(
        "marian",
        vocab_size=58101,
        decoder_vocab_size=None,
        share_encoder_decoder_embeddings=True,
        pad_token_id=58100,
        eos_token_id=0,
        decoder_start_token_id=58100,
        forced_eos_token_id=0,
    ),
    tiny=_marian_tiny,
    tasks=_generating_tasks(
        replace(
            _model(NORM_LAST, _SINUSOIDAL), tie=_marian_tie, decoder_config=_marian_decoder_config
        )
    ),
    preprocessors=[_ENDED],
)

M2M_100 = Architecture(
    name="m2m_100",
    summary="M2M-100: norms before each sublayer, and sinusoidal positions that skip padding.",
    schema=_LARGE.derive(
        "m2m_100",
        **FAIRSEQ_IDS,
        vocab_size=128112,
        activation_function="relu",
        scale_embedding=True,
        decoder_start_token_id=2,
    ),
    tiny=_tiny,
    tasks=_paired_tasks(
        replace(
            _model(NORM_FIRST, partial(family.embed, sinusoids_without_padding)),
            lm_head=_PLAIN_HEAD,
        )
    ),
    preprocessors=[_ENDED],
)

ARCHITECTURES = [BART, BLENDERBOT, BLENDERBOT_SMALL, M2M_100, MARIAN, MBART, PEGASUS]

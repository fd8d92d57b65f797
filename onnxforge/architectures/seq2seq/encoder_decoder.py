"""Models made of two others: an encoder, and a decoder that is given cross-attention to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.text_inputs import Memory, Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.decoders import gpt2
from onnxforge.architectures.encoders import bert
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.tasks import seq2seq
from onnxforge.architectures.tasks.seq2seq import CacheLayout, Encoded, Seq2Seq
from onnxforge.architectures.tasks.text import TextModel
from onnxforge.graph import Value

_TINY_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_OWN_CACHE_ONLY = CacheLayout(caches_memory=False, takes_states=True)


@dataclass(frozen=True)
class Part:
    """The settings of a model that is an encoder or a decoder.

    Attributes:
        schema: The settings of its section.
        tiny: Those of a tiny one.
        view: Gives the settings by the names that the blocks read, where the schema does not.
    """

    schema: Schema
    tiny: Callable[[TinySizes], Mapping[str, Any]]
    view: Callable[[Config], Config] = field(default=lambda config: config, kw_only=True)

    def document(self, sizes: TinySizes, **settings: Any) -> dict[str, Any]:
        """The section of `config.json` for a tiny one."""
        name = self.schema.aliases.get("intermediate_size", "intermediate_size")
        inner = {name: family.tiny_inner_size(sizes)} if name in self.schema.defaults else {}
        return self.schema.document({**self.tiny(sizes), **inner, **settings})


@dataclass(frozen=True)
class Encoder(Part):
    """A model that can be the encoder. `encode` adds its inputs, and runs its base model."""

    encode: Callable[[Net], Encoded]


@dataclass(frozen=True)
class Decoder(Part):
    """A model that can be the decoder.

    Attributes:
        model: Runs it.
        needs: The settings that must be on for it to be causal and to attend to an encoder.
        layout: The form of its cache.
    """

    model: TextModel
    needs: tuple[str, ...]
    layout: CacheLayout = _OWN_CACHE_ONLY


P = TypeVar("P", bound=Part)

DECODERS = {
    "gpt2": Decoder(gpt2.GPT2.schema, gpt2.tiny, gpt2.MODEL, ("add_cross_attention",)),
    "bert": Decoder(
        bert.BERT.schema, bert.BERT.tiny, bert.MODEL, ("is_decoder", "add_cross_attention")
    ),
}


@dataclass(frozen=True)
class Composition:
    """The encoders and the decoders that can be joined, by model type, each default first."""

    encoders: Mapping[str, Encoder]
    decoders: Mapping[str, Decoder]

    @property
    def choices(self) -> dict[str, tuple[str, ...]]:
        """The parameters that pick the encoder and the decoder."""
        return {"encoder": tuple(self.encoders), "decoder": tuple(self.decoders)}

    def tiny(self, sizes: TinySizes, encoder: str, decoder: str) -> dict[str, Any]:
        """The settings of a tiny model."""
        crossed = {"is_decoder": True, "add_cross_attention": True}
        return {
            "encoder": self.encoders[encoder].document(sizes),
            "decoder": self.decoders[decoder].document(sizes, **crossed, **_TINY_IDS),
            "decoder_start_token_id": _TINY_IDS["bos_token_id"],
            **_TINY_IDS,
        }

    def encoder_config(self, config: Config) -> Config:
        """The settings of the encoder."""
        return _read(config, "encoder", self.encoders)[1]

    def decoder_config(self, config: Config) -> Config:
        """The settings of the decoder."""
        return _read(config, "decoder", self.decoders)[1]

    def model(self, config: Config) -> Seq2Seq:
        """The model that the settings describe."""
        encoder, encoder_config = _read(config, "encoder", self.encoders)
        decoder, decoder_config = _read(config, "decoder", self.decoders)
        for name in decoder.needs:
            if not decoder_config.flag(name):
                decoder_config.refuse(name, "it must be true in the decoder of such a model")
        projects = _needs_projection(encoder_config.size("hidden_size"), decoder_config)

        def tie(net: Net) -> None:
            if decoder_config.flag("tie_word_embeddings"):
                net["decoder"].tie(*decoder.model.embeddings)

        def decode(net: Net, text: Text) -> Value:
            text = _with_projected_memory(net, text) if projects else text
            return decoder.model.hidden_states(net["decoder"], text)

        return Seq2Seq(
            encode=lambda net: encoder.encode(net["encoder"].with_config(encoder_config)),
            decoder_config=self.decoder_config,
            decode=decode,
            lm_head=lambda net, hidden, text: decoder.model.lm_head(net["decoder"], hidden, text),
            tie=tie,
            layout=decoder.layout,
        )


def schema(model_type: str) -> Schema:
    """The settings around those of the encoder and the decoder."""
    return Schema(model_type, {"is_encoder_decoder": True}, only=family.UNTIED_HALVES)


def _read(config: Config, side: str, parts: Mapping[str, P]) -> tuple[P, Config]:
    """The model that the section `side` names, and its settings."""
    if not config.values.get(side):
        config.refuse(side, "it must be the settings of a model")
    part = config.section(side, Schema(side, {"model_type": None})).choice("model_type", parts)
    return part, part.view(config.section(side, part.schema))


def _needs_projection(encoder_size: int, decoder: Config) -> bool:
    """Whether a linear map brings the encoder's states to the width that the decoder takes."""
    name = "cross_attention_hidden_size"
    stated, differs = decoder.values.get(name), encoder_size != decoder.size("hidden_size")
    if stated is None:
        return differs
    if stated != encoder_size:
        decoder.refuse(name, f"it must be the encoder's hidden size, which is {encoder_size}")
    if differs and not decoder.knows(name):
        decoder.refuse(name, "this decoder attends only to states of its own hidden size")
    return False


def _with_projected_memory(net: Net, text: Text) -> Text:
    if text.memory is None or text.memory.states is None or text.cache.past_cross:
        return text
    states = linear(net["enc_to_dec_proj"], text.memory.states, net.config.size("hidden_size"))
    return replace(text, memory=Memory(states, text.memory.mask))


_TEXT = Composition(
    {
        "bert": Encoder(
            bert.BERT.schema, bert.BERT.tiny, partial(seq2seq.encode_text, body=bert.MODEL.body)
        )
    },
    DECODERS,
)


def _tokenizer(config: Config) -> FolderFiles:
    return Tokenizer("bos $A eos", "bos $A eos $B eos")(_TEXT.encoder_config(config))


ENCODER_DECODER = Architecture(
    name="encoder-decoder",
    summary="BERT as the encoder of GPT-2, or of a causal BERT.",
    schema=schema("encoder-decoder"),
    tiny=_TEXT.tiny,
    tasks=seq2seq.generation("text2text-generation", _TEXT.model),
    preprocessors=[_tokenizer],
    choices=_TEXT.choices,
)

ARCHITECTURES = [ENCODER_DECODER]

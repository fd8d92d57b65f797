"""A transformer of images as the encoder of a decoder of text, as in TrOCR and Donut."""

from dataclasses import replace
from functools import partial

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes, tiny_with
from onnxforge.architectures.blocks.sinusoids import sinusoids_without_padding
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.seq2seq import bart, encoder_decoder, family
from onnxforge.architectures.tasks import seq2seq
from onnxforge.architectures.tasks.image import ImageModel, ImageProcessor
from onnxforge.architectures.tasks.text import TextModel, vocabulary_head
from onnxforge.architectures.vision import swin, vit
from onnxforge.graph import Value

TROCR_SCHEMA = Schema(
    "trocr",
    defaults={
        "vocab_size": 50265,
        "d_model": 1024,
        "decoder_layers": 12,
        "decoder_attention_heads": 16,
        "decoder_ffn_dim": 4096,
        "activation_function": "gelu",
        "max_position_embeddings": 512,
        "scale_embedding": False,
        "use_learned_position_embeddings": True,
        "layernorm_embedding": True,
        "cross_attention_hidden_size": None,
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
        "decoder_start_token_id": 2,
    },
    aliases={
        **family.ALIASES,
        "num_hidden_layers": "decoder_layers",
        "num_attention_heads": "decoder_attention_heads",
        "intermediate_size": "decoder_ffn_dim",
    },
)


def _trocr_body(net: Net, text: Text) -> Value:
    """BART's decoder, in which the settings decide how tokens are embedded."""
    is_learned = net.config.flag("use_learned_position_embeddings")
    learned = partial(family.learned_positions, offset=2)
    x = family.embed(learned if is_learned else sinusoids_without_padding, net, text)
    if net.config.flag("layernorm_embedding"):
        x = family.norm(net["layernorm_embedding"], x)
    return family.NORM_LAST.decode(net, x, text)


_TROCR_DECODER = encoder_decoder.Decoder(
    TROCR_SCHEMA,
    TinySizes.text_settings,
    TextModel(
        base="model.decoder",
        body=_trocr_body,
        lm_head=vocabulary_head("output_projection"),
        embeddings=("model.decoder.embed_tokens.weight", "output_projection.weight"),
    ),
    needs=(),
    layout=seq2seq.CacheLayout(caches_memory=True, takes_states=False),
)


def _mbart_body(net: Net, text: Text) -> Value:
    x = family.embed(partial(family.learned_positions, offset=2), net, text)
    return family.NORM_FIRST.decode(net, family.norm(net["layernorm_embedding"], x), text)


_MBART_DECODER = encoder_decoder.Decoder(
    bart.MBART.schema,
    bart.MBART.tiny,
    TextModel(
        base="model.decoder",
        body=_mbart_body,
        lm_head=vocabulary_head(),
        embeddings=("model.decoder.embed_tokens.weight", "lm_head.weight"),
    ),
    needs=(),
    layout=_TROCR_DECODER.layout,
    view=partial(family.side_config, "decoder"),
)


def _encode(model: ImageModel, net: Net) -> seq2seq.Encoded:
    states, (tokens, _) = model.body(net, model.image(net))
    return seq2seq.Encoded(states, None, tokens)


_VIT = encoder_decoder.Encoder(vit.VIT.schema, vit.tiny, partial(_encode, vit.VIT_MODEL))
_DEIT = encoder_decoder.Encoder(vit.DEIT.schema, vit.tiny, partial(_encode, vit.DEIT_MODEL))
_SWIN = encoder_decoder.Encoder(
    swin.SCHEMA, swin.tiny, partial(_encode, swin.MODEL), view=swin.with_hidden_size
)
_DONUT_SWIN = encoder_decoder.Encoder(
    swin.DONUT_SCHEMA,
    tiny_with(swin.tiny, image_size=[32, 48]),
    partial(_encode, swin.DONUT_MODEL),
    view=swin.with_hidden_size,
)

_ANY = encoder_decoder.Composition(
    {"vit": _VIT, "deit": _DEIT, "swin": _SWIN, "donut-swin": _DONUT_SWIN},
    {**encoder_decoder.DECODERS, "trocr": _TROCR_DECODER, "mbart": _MBART_DECODER},
)
_TROCR = encoder_decoder.Composition({"deit": _DEIT, "vit": _VIT}, {"trocr": _TROCR_DECODER})


def _side_files(config: Config) -> FolderFiles:
    encoder, decoder = _ANY.encoder_config(config), _ANY.decoder_config(config)
    is_donut = encoder.schema.model_type == swin.DONUT_SCHEMA.model_type
    processor_type = "DonutImageProcessor" if is_donut else "ViTImageProcessor"
    processor = ImageProcessor(processor_type).settings(encoder)
    if is_donut or decoder.schema is TROCR_SCHEMA:
        processor["processor_class"] = "DonutProcessor" if is_donut else "TrOCRProcessor"
    tokenizer = Tokenizer("bos $A eos", "bos $A eos $B eos")
    return {**tokenizer(decoder), "preprocessor_config.json": processor}


VISION_ENCODER_DECODER = Architecture(
    name="vision-encoder-decoder",
    summary="ViT, DeiT or Swin as the encoder of GPT-2, a causal BERT, TrOCR's decoder or mBART's.",
    schema=encoder_decoder.schema("vision-encoder-decoder"),
    tiny=_ANY.tiny,
    tasks=seq2seq.generation("image-to-text", _ANY.model),
    preprocessors=[_side_files],
    choices=_ANY.choices,
)

TROCR = replace(
    VISION_ENCODER_DECODER,
    name="trocr",
    summary="TrOCR: DeiT or ViT as the encoder of a decoder like BART's, to read text in images.",
    tiny=partial(_TROCR.tiny, decoder="trocr"),
    tasks=seq2seq.generation("image-to-text", _TROCR.model),
    choices={"encoder": _TROCR.choices["encoder"]},
)

DONUT = replace(
    VISION_ENCODER_DECODER,
    name="donut",
    summary="Donut: Swin as the encoder of mBART's decoder, to read documents.",
    tiny=partial(_ANY.tiny, encoder="donut-swin", decoder="mbart"),
    choices={},
)

ARCHITECTURES = [DONUT, TROCR, VISION_ENCODER_DECODER]

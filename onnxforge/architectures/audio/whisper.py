"""Whisper: two convolutions over a spectrogram of fixed length, then BART's layers."""

from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.audio.feature_extractor import SAMPLING_RATE
from onnxforge.architectures.blocks.activations import gelu
from onnxforge.architectures.blocks.attention import linear_but_keys_unbiased
from onnxforge.architectures.blocks.layers import conv
from onnxforge.architectures.blocks.shapes import swap_axes
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.tasks import seq2seq
from onnxforge.architectures.tasks.audio import Heard, clip_logits, states_for_head
from onnxforge.architectures.tasks.text import vocabulary_head
from onnxforge.graph import Value

_SAMPLES_PER_FRAME = 160
_FRAMES_PER_STATE = 2
# The tokens that transformers' decoding of a transcript looks up. Any after these is a timestamp.
_CONTROLS = ("<|startoftranscript|>", "<|startofprev|>", "<|notimestamps|>")

_SCHEMA = family.schema(
    "whisper",
    **family.both_sides(layers=4, heads=6, ffn_dim=1536),
    vocab_size=51865,
    d_model=384,
    num_mel_bins=80,
    max_source_positions=1500,
    max_target_positions=448,
    use_weighted_layer_sum=False,
    classifier_proj_size=256,
    pad_token_id=50256,
    bos_token_id=50256,
    eos_token_id=50256,
    decoder_start_token_id=50257,
    suppress_tokens=None,
    begin_suppress_tokens=[220, 50256],
)


_STACK = replace(family.NORM_FIRST, project=linear_but_keys_unbiased)


def _encoder_states(net: Net) -> list[Value]:
    """Add the spectrogram as an input, and run the encoder `net`."""
    g, config = net.g, net.config
    bins, size = config.size("num_mel_bins"), config.size("hidden_size")
    length = config.size("max_source_positions")
    x = net.input("input_features", net.dtype, ["batch_size", bins, _FRAMES_PER_STATE * length])
    x = gelu(net, conv(net["conv1"], x, (bins, size), [3], padding=1))
    x = gelu(net, conv(net["conv2"], x, (size, size), [3], stride=_FRAMES_PER_STATE, padding=1))
    positions = net["embed_positions"].weight("weight", [length, size])
    return _STACK.encoder_states(net, g.Add(swap_axes(net, x), positions), None)


def _encode(net: Net) -> seq2seq.Encoded:
    states = _encoder_states(family.encoder_module(net))[-1]
    return seq2seq.Encoded(states, None, net.config.size("max_source_positions"))


def _decoder_config(config: Config) -> Config:
    return family.side_config("decoder", config).aliased(
        max_position_embeddings="max_target_positions"
    )


def _decode(net: Net, text: Text) -> Value:
    """transformers does not scale these tokens, whatever `scale_embedding` says."""
    decoder = family.decoder_module(net)
    positions = family.learned_positions(decoder["embed_positions"], text)
    return _STACK.decode(decoder, net.g.Add(family.tokens(decoder, text), positions), text)


def _classification(job: ModelBuild) -> FolderFiles:
    """The encoder alone, averaged over time."""
    net = job.net()
    states = _encoder_states(net["encoder"].with_config(family.side_config("encoder", net.config)))
    logits = clip_logits(net, states_for_head(net, Heard(states, lambda: states[-1])))
    net.output("logits", logits, ["batch_size", net.config.labels])
    return {"model.onnx": net.g}


def _feature_extractor(config: Config) -> FolderFiles:
    frames = _FRAMES_PER_STATE * config.size("max_source_positions")
    seconds, rest = divmod(frames * _SAMPLES_PER_FRAME, SAMPLING_RATE)
    settings = {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": config.size("num_mel_bins"),
        "sampling_rate": SAMPLING_RATE,
        "hop_length": _SAMPLES_PER_FRAME,
        # It pads to whole seconds, so no extractor fits a length in between.
        "chunk_length": seconds,
        "n_fft": 400,
    }
    return {} if rest else {"preprocessor_config.json": settings}


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        **family.tiny(sizes),
        "max_target_positions": 128,
        "classifier_proj_size": family.tiny_inner_size(sizes),
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        "decoder_start_token_id": sizes.vocab_size - len(_CONTROLS),
        "begin_suppress_tokens": [0],
    }


_MODEL = seq2seq.Seq2Seq(
    encode=_encode,
    decoder_config=_decoder_config,
    decode=_decode,
    lm_head=vocabulary_head("proj_out"),
    tie=partial(family.tie_head, head="proj_out"),
)

WHISPER = Architecture(
    name="whisper",
    summary="Whisper: speech to text, by convolutions over a spectrogram and an encoder-decoder.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={
        **seq2seq.generation("automatic-speech-recognition", lambda config: _MODEL),
        **seq2seq.features(_MODEL, encoder_output=True),
        "audio-classification": _classification,
    },
    preprocessors=[
        _feature_extractor,
        Tokenizer("$A eos", "$A $B eos", class_name="WhisperTokenizerFast", controls=_CONTROLS),
    ],
    classes={"automatic-speech-recognition": "WhisperForConditionalGeneration"},
)

ARCHITECTURES = [WHISPER]

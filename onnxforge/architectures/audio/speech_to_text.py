"""Speech2Text: gated convolutions that each halve the frames, then M2M-100's layers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.audio.feature_extractor import SAMPLING_RATE
from onnxforge.architectures.blocks.layers import gated_conv
from onnxforge.architectures.blocks.shapes import length, swap_axes
from onnxforge.architectures.blocks.sinusoids import sinusoids_without_padding
from onnxforge.architectures.blocks.text_inputs import Memory, Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.tasks import seq2seq
from onnxforge.architectures.tasks.text import token_input, vocabulary_head
from onnxforge.graph import Value

_SCHEMA = family.schema(
    "speech_to_text",
    **{**family.both_sides(layers=12, heads=4, ffn_dim=2048), "decoder_layers": 6},
    vocab_size=10000,
    d_model=256,
    activation_function="relu",
    scale_embedding=True,
    num_conv_layers=2,
    conv_kernel_sizes=[5, 5],
    conv_channels=1024,
    input_feat_per_channel=80,
    input_channels=1,
    bos_token_id=0,
    pad_token_id=1,
    eos_token_id=2,
    decoder_start_token_id=2,
)


def _kernels(config: Config) -> tuple[int, ...]:
    kernels, layers = config.sizes("conv_kernel_sizes"), config.size("num_conv_layers")
    if len(kernels) != layers:
        config.refuse("conv_kernel_sizes", f"it must have a size for each of {layers} layers")
    return kernels


def _feature_size(config: Config) -> int:
    return config.size("input_feat_per_channel") * config.size("input_channels")


def _subsample(net: Net, features: Value) -> Value:
    """From [batch, frames, features] to [batch, states, hidden size]."""
    config = net.config
    kernels, inner = _kernels(config), config.size("conv_channels")
    if inner % 2 and len(kernels) > 1:
        config.refuse("conv_channels", "it must be even, since one half gates the other")
    sizes = [*[inner // 2] * (len(kernels) - 1), config.size("hidden_size")]
    x = swap_axes(net, features)
    for index, (kernel, size) in enumerate(zip(kernels, sizes, strict=True)):
        x = gated_conv(net[index], x, size, kernel, stride=2, padding=kernel // 2)
    return swap_axes(net, x)


def _state_count(config: Config) -> str:
    """Each layer halves the frames, after adding one, or two if its kernel is even."""
    kernels = _kernels(config)
    added = sum((2 - kernel % 2) << index for index, kernel in enumerate(kernels))
    return f"( {seq2seq.SOURCE[1]} + {added} ) // {1 << len(kernels)}"


def _real_states(net: Net, states: Value, frame_mask: Value) -> Value:
    """Whether each state begins at a frame that is no padding, [batch, states]."""
    g, stride = net.g, 1 << len(_kernels(net.config))
    first_frames = g.Mul(g.Range(0, length(net, states, 1), 1), stride)
    return g.Less(first_frames, g.ReduceSum(frame_mask, axes=[1], keepdims=1))


def _encode(net: Net) -> seq2seq.Encoded:
    g, encoder = net.g, family.encoder_module(net)
    features = net.input("input_features", net.dtype, [*seq2seq.SOURCE, _feature_size(net.config)])
    mask = token_input(net, "attention_mask", seq2seq.SOURCE)
    x = family.scaled(net, _subsample(encoder["conv.conv_layers"], features))
    real = _real_states(net, x, mask)
    # transformers takes the positions of a text whose ids are 1 for padding, and elsewhere 0.
    as_text = Text(g.Cast(g.Not(real), to=np.int64))
    x = g.Add(x, sinusoids_without_padding(encoder["embed_positions"], as_text))
    states = family.NORM_FIRST.encode(encoder, x, real)
    return seq2seq.Encoded(states, mask, _state_count(net.config))


def _decode(net: Net, text: Text) -> Value:
    """Loaders pass on the mask of the frames, so each step needs the states for their count."""
    decoder = family.decoder_module(net)
    match text.memory:
        case Memory(Value() as states, Value() as frame_mask):
            text = replace(text, memory=Memory(states, _real_states(net, states, frame_mask)))
    x = family.embed(sinusoids_without_padding, decoder, text)
    return family.NORM_FIRST.decode(decoder, x, text)


def _feature_extractor(config: Config) -> FolderFiles:
    settings = {
        "feature_extractor_type": "Speech2TextFeatureExtractor",
        "feature_size": _feature_size(config),
        "num_mel_bins": _feature_size(config),
        "sampling_rate": SAMPLING_RATE,
        "return_attention_mask": True,
    }
    return {"preprocessor_config.json": settings}


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {**family.tiny(sizes), "conv_channels": 24}


_MODEL = seq2seq.Seq2Seq(
    encode=_encode,
    decoder_config=partial(family.side_config, "decoder"),
    decode=_decode,
    lm_head=vocabulary_head(),
    tie=partial(family.tie_head, head="lm_head"),
    layout=seq2seq.CacheLayout(caches_memory=True, takes_states=True),
)

SPEECH_TO_TEXT = Architecture(
    name="speech_to_text",
    summary="Speech2Text: gated convolutions that shorten a spectrogram, and an encoder-decoder.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={
        **seq2seq.generation("automatic-speech-recognition", lambda config: _MODEL),
        **seq2seq.features(_MODEL, encoder_output=True),
    },
    preprocessors=[_feature_extractor, Tokenizer("$A eos", "$A $B eos")],
    classes={"automatic-speech-recognition": "Speech2TextForConditionalGeneration"},
)

ARCHITECTURES = [SPEECH_TO_TEXT]

"""wav2vec 2.0 and its close relatives, which differ in how they project and place the frames."""

from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, Task, TinySizes
from onnxforge.architectures.audio import waveform
from onnxforge.architectures.audio.feature_extractor import PROCESSOR
from onnxforge.architectures.audio.waveform import WaveformBody, activate, neighbours, plain_weight
from onnxforge.architectures.blocks.images import Window, batch_norm
from onnxforge.architectures.blocks.layers import gated_conv, linear
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, layer_norm, standardise
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks import audio
from onnxforge.architectures.tasks.audio import AudioModel
from onnxforge.graph import Value

# The settings of the parts that only some relatives have.
_NORMS: dict[str, Any] = {
    "feat_extract_norm": "group",
    "do_stable_layer_norm": False,
    "adapter_attn_dim": None,
}
ADAPTER: dict[str, Any] = {
    "add_adapter": False,
    "num_adapter_layers": 3,
    "adapter_kernel_size": 3,
    "adapter_stride": 2,
    "output_hidden_size": None,
}
XVECTOR: dict[str, Any] = {
    "tdnn_dim": [512, 512, 512, 512, 1500],
    "tdnn_kernel": [5, 3, 3, 1, 1],
    "tdnn_dilation": [1, 2, 3, 1, 1],
    "xvector_output_dim": 512,
}


def _adapter_windows(config: Config) -> list[Window]:
    """The adapter's convolutions pad by one frame, whatever their kernel."""
    if not config.flag("add_adapter"):
        return []
    window = Window(config.size("adapter_kernel_size"), config.size("adapter_stride"), padding=1)
    return [window] * config.size("num_adapter_layers")


def _adapt(net: Net, x: Value, frames: Value) -> Value:
    """With `add_adapter`, gated convolutions shorten the last states further."""
    adapter, windows = net["adapter"], _adapter_windows(net.config)
    if not windows:
        return x
    size = net.config.size("output_hidden_size", if_null=width(x))
    if size != width(x):
        x = layer_norm(adapter["proj_layer_norm"], linear(adapter["proj"], x, size), TORCH_EPSILON)
    x = swap_axes(net, x)
    for index, window in enumerate(windows):
        x = gated_conv(adapter["layers"][index]["conv"], x, size, *window)
    return swap_axes(net, x)


def with_adapter(base: str, body: WaveformBody) -> AudioModel:
    """The model with this body under the prefix `base`, which the adapter may follow."""
    return AudioModel(
        base,
        replace(body, finish=_adapt),
        lambda config: [*waveform.windows(config), *_adapter_windows(config)],
    )


def tasks_with_speakers(model: AudioModel) -> dict[str, Task]:
    """The tasks of every relative, and those that tell speakers apart."""
    return {
        **waveform.tasks(model),
        "audio-frame-classification": audio.frame_classification(model),
        "audio-xvector": audio.xvector(model),
    }


def tiny_with_speakers(sizes: TinySizes, **own: Any) -> dict[str, Any]:
    """`waveform.tiny`, with a tiny head for x-vectors."""
    head = {"tdnn_dim": [24, 32], "tdnn_kernel": [5, 3], "tdnn_dilation": [1, 2]}
    return waveform.tiny(sizes, xvector_output_dim=sizes.hidden_size, **head, **own)


WAV2VEC2 = Architecture(
    name="wav2vec2",
    summary="wav2vec 2.0: convolutions over a waveform, then layers with convolved positions.",
    schema=waveform.SCHEMA.derive("wav2vec2", **_NORMS, **ADAPTER, **XVECTOR),
    tiny=tiny_with_speakers,
    tasks=tasks_with_speakers(with_adapter("wav2vec2", WaveformBody())),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "Wav2Vec2ForCTC"},
)

UNISPEECH = Architecture(
    name="unispeech",
    summary="UniSpeech: the layers of wav2vec 2.0, under its own names.",
    schema=waveform.SCHEMA.derive("unispeech", **_NORMS),
    tiny=waveform.tiny,
    tasks=waveform.tasks(AudioModel("unispeech", WaveformBody(), waveform.windows)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "UniSpeechForCTC"},
)

UNISPEECH_SAT = Architecture(
    name="unispeech_sat",
    summary="UniSpeech-SAT: UniSpeech with heads that tell speakers apart.",
    schema=waveform.SCHEMA.derive("unispeech-sat", **_NORMS, **XVECTOR),
    tiny=tiny_with_speakers,
    tasks=tasks_with_speakers(AudioModel("unispeech_sat", WaveformBody(), waveform.windows)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "UniSpeechSatForCTC"},
)


def _hubert_projection(net: Net, x: Value) -> Value:
    if net.config.flag("feat_proj_layer_norm"):
        return waveform.norm_and_project(net, x)
    return linear(net["feature_projection.projection"], x, net.config.size("hidden_size"))


def _hubert_positions(net: Net, x: Value) -> Value:
    """A batch norm before the convolution may stand in for the norm of its weight."""
    if not net.config.flag("conv_pos_batch_norm"):
        return waveform.add_positions(net, x)
    convolved = neighbours(net["conv"], batch_norm(net["batch_norm"], x), plain_weight)
    return net.g.Add(x, activate(net, convolved))


_HUBERT_BODY = WaveformBody(project=_hubert_projection, positions=_hubert_positions)

HUBERT = Architecture(
    name="hubert",
    summary="HuBERT: wav2vec 2.0 with a choice of norms before its projection and its positions.",
    schema=waveform.SCHEMA.derive(
        "hubert", **_NORMS, feat_proj_layer_norm=True, conv_pos_batch_norm=False
    ),
    tiny=waveform.tiny,
    tasks=waveform.tasks(AudioModel("hubert", _HUBERT_BODY, waveform.windows)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "HubertForCTC"},
)


def _stacked_positions(net: Net, x: Value) -> Value:
    """Here `num_conv_pos_embeddings` counts the convolutions, and not their taps."""
    positions = x
    for index in range(net.config.size("num_conv_pos_embeddings")):
        layer = net["layers"][index]
        convolved = neighbours(layer["conv"], positions, plain_weight, "conv_pos_kernel_size")
        positions = activate(layer, standardise(layer, convolved, axes=[1]))
    return net.g.Add(x, positions)


_DATA2VEC_BODY = WaveformBody(
    norm=waveform.norm_each_frame, positions=_stacked_positions, stack=waveform.norm_last
)

DATA2VEC_AUDIO = Architecture(
    name="data2vec_audio",
    summary="data2vec audio: wav2vec 2.0 with a norm on each convolution, and stacked positions.",
    schema=waveform.SCHEMA.derive(
        "data2vec-audio", **ADAPTER, **XVECTOR, num_conv_pos_embeddings=5, conv_pos_kernel_size=19
    ),
    tiny=partial(tiny_with_speakers, num_conv_pos_embeddings=2, conv_pos_kernel_size=7),
    tasks=tasks_with_speakers(with_adapter("data2vec_audio", _DATA2VEC_BODY)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "Data2VecAudioForCTC"},
)

ARCHITECTURES = [WAV2VEC2, UNISPEECH, UNISPEECH_SAT, HUBERT, DATA2VEC_AUDIO]

"""The Audio Spectrogram Transformer: DeiT's layers over overlapping patches of a spectrogram."""

from typing import Any

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.audio.feature_extractor import SAMPLING_RATE
from onnxforge.architectures.blocks.images import to_tokens
from onnxforge.architectures.blocks.layers import conv, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value

_TOKENS = ("cls_token", "distillation_token")

_SCHEMA = Schema(
    "audio-spectrogram-transformer",
    defaults={
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "qkv_bias": True,
        "max_length": 1024,
        "num_mel_bins": 128,
        "patch_size": 16,
        "frequency_stride": 10,
        "time_stride": 10,
    },
)


def _patches(net: Net) -> Value:
    """Add the spectrogram as an input. Its tokens run through time, one band after another."""
    g, config = net.g, net.config
    frames, bins, side = map(config.size, ("max_length", "num_mel_bins", "patch_size"))
    if side > min(frames, bins):
        config.refuse("patch_size", "a patch must fit into max_length and num_mel_bins")
    spectrogram = net.input("input_values", net.dtype, ["batch_size", frames, bins])
    image = g.Unsqueeze(swap_axes(net, spectrogram), axes=[1])
    strides = [config.size("frequency_stride"), config.size("time_stride")]
    patches = conv(net, image, (1, config.size("hidden_size")), [side, side], stride=strides)
    return to_tokens(net, patches)


def _hidden_states(net: Net) -> Value:
    base = net.base("audio_spectrogram_transformer")
    embeddings = base["embeddings"]
    patches = _patches(embeddings["patch_embeddings.projection"])
    positions = vit.position_table(embeddings, len(_TOKENS) + width(patches, 1))
    return vit.encode(base, net.g.Add(vit.after_tokens(embeddings, _TOKENS, patches), positions))


def _classification(job: ModelBuild) -> FolderFiles:
    """The mean of the two learned tokens, through a norm and a linear map."""
    net = job.net()
    g, head = net.g, net["classifier"]
    learned = g.Slice(_hidden_states(net), [0], [len(_TOKENS)], [1])
    pooled = layer_norm(head["layernorm"], g.ReduceMean(learned, axes=[1], keepdims=0))
    logits = linear(head["dense"], pooled, job.config.labels)
    net.output("logits", logits, ["batch_size", job.config.labels])
    return {"model.onnx": g}


def _feature_extraction(job: ModelBuild) -> FolderFiles:
    net = job.net()
    hidden = _hidden_states(net)
    net.output("last_hidden_state", hidden, ["batch_size", width(hidden, 1), width(hidden)])
    return {"model.onnx": net.g}


def _feature_extractor(config: Config) -> FolderFiles:
    settings = {
        "feature_extractor_type": "ASTFeatureExtractor",
        "sampling_rate": SAMPLING_RATE,
        "num_mel_bins": config.size("num_mel_bins"),
        "max_length": config.size("max_length"),
    }
    return {"preprocessor_config.json": settings}


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {**sizes.layer_settings(), "max_length": 64, "num_mel_bins": 32}


SPECTROGRAM_TRANSFORMER = Architecture(
    name="audio_spectrogram_transformer",
    summary="AST: a vision transformer over overlapping patches of a spectrogram.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={"audio-classification": _classification, "feature-extraction": _feature_extraction},
    preprocessors=[_feature_extractor],
    without=("vocab_size",),
)

ARCHITECTURES = [SPECTROGRAM_TRANSFORMER]

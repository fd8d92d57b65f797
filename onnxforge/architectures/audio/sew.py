"""SEW and SEW-D: wav2vec 2.0 whose layers work on fewer frames, which are then spread out."""

from dataclasses import replace
from functools import partial

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.audio import waveform
from onnxforge.architectures.audio.feature_extractor import PROCESSOR
from onnxforge.architectures.audio.waveform import WaveformBody, activate, neighbours
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders import deberta
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.audio import AudioModel
from onnxforge.graph import Value


def _project(net: Net, x: Value, epsilon_setting: str = "layer_norm_eps") -> Value:
    """Frames that have the hidden size already are only normalised."""
    x = layer_norm(net["layer_norm"], x, net.config.number(epsilon_setting))
    size = net.config.size("hidden_size")
    return x if width(x) == size else linear(net["feature_projection"], x, size)


def _squeeze(net: Net, x: Value) -> Value:
    """The mean of each whole run of `squeeze_factor` frames, plus its position."""
    g, factor = net.g, net.config.size("squeeze_factor")
    means = g.AveragePool(x, kernel_shape=[factor], strides=[factor])
    return g.Add(means, activate(net, neighbours(net["conv"], x, stride=factor)))


def _spread(net: Net, x: Value, frames: Value) -> Value:
    """Make a run of frames from each state. Those that were left over come back as zeros."""
    g, module = net.g, net["encoder.upsample"]
    factor, size = net.config.size("squeeze_factor"), width(x)
    runs = activate(module, linear(module["projection"], x, factor * size))
    with module.scope():
        padded = g.Pad(g.Reshape(runs, [0, -1, size]), [0, 0, 0, 0, factor - 1, 0])
        return g.Slice(padded, [0], g.Gather(g.Shape(frames), [1], axis=0), [1])


_BODY = WaveformBody(project=_project, positions=_squeeze, stack=waveform.norm_last, finish=_spread)

SEW = Architecture(
    name="sew",
    summary="SEW: wav2vec 2.0 that pools its frames before the layers, and spreads them after.",
    schema=waveform.SCHEMA.derive(
        "sew",
        feat_extract_norm="group",
        conv_dim=[64, *[128] * 4, *[256] * 4, *[512] * 4],
        conv_kernel=[10, *[3, 1] * 4, *[2, 1] * 2],
        conv_stride=[5, *[2, 1] * 6],
        squeeze_factor=2,
    ),
    tiny=waveform.tiny,
    tasks=waveform.tasks(AudioModel("sew", _BODY, waveform.windows)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "SEWForCTC"},
)


def _disentangled_stack(net: Net, x: Value) -> list[Value]:
    if isinstance(net.config.get("pos_att_type"), str):
        net.config.refuse("pos_att_type", "it must be a list of names")
    # With no mask and no cache, the layers read only the length of their text.
    return deberta.second_layers(net, x, Text(ids=x))


_DISENTANGLED_BODY = replace(
    _BODY,
    project=partial(_project, epsilon_setting="feature_layer_norm_eps"),
    stack=_disentangled_stack,
)

SEW_D = Architecture(
    name="sew_d",
    summary="SEW-D: SEW around the layers of DeBERTa v2, which score content and distance apart.",
    schema=SEW.schema.derive(
        "sew-d",
        hidden_act="gelu_python",
        layer_norm_eps=1e-7,
        feature_layer_norm_eps=1e-5,
        max_position_embeddings=512,
        max_relative_positions=-1,
        position_buckets=256,
        relative_attention=True,
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        conv_kernel_size=0,
        conv_groups=1,
        conv_act="tanh",
    ),
    tiny=partial(waveform.tiny, position_buckets=8, max_position_embeddings=32),
    tasks=waveform.tasks(AudioModel("sew_d", _DISENTANGLED_BODY, waveform.windows)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "SEWDForCTC"},
)

ARCHITECTURES = [SEW, SEW_D]

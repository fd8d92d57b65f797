"""SEW: wav2vec 2.0 whose layers work on fewer frames, which are spread out again afterwards."""

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.audio import waveform
from onnxforge.architectures.audio.feature_extractor import PROCESSOR
from onnxforge.architectures.audio.waveform import WaveformBody, activate, neighbours
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.audio import AudioModel
from onnxforge.graph import Value


def _project(net: Net, x: Value) -> Value:
    """Frames that have the hidden size already are only normalised."""
    x, size = layer_norm(net["layer_norm"], x), net.config.size("hidden_size")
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

ARCHITECTURES = [SEW]

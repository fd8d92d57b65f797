"""Tasks of one model file that hears a waveform of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxforge.architectures.architecture import FolderFiles, Task
from onnxforge.architectures.blocks.images import Window
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.blocks.shapes import length, swap_axes, width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.graph import Value

_SAMPLES = "sequence_length"
# Test data is long enough for this many frames to reach the head.
_EXAMPLE_FRAMES = 9


class Heard(NamedTuple):
    """What a base model makes of a waveform, as states of [batch, frames, width].

    Attributes:
        layers: What goes into each layer, and then what comes out of the stack.
        last: Adds what follows the stack, and gives the last states. A head may do without.
    """

    layers: Sequence[Value]
    last: Callable[[], Value]


@dataclass(frozen=True)
class AudioModel:
    """A model of waveforms, apart from its heads.

    Attributes:
        base: The prefix of the base model's weights.
        body: Takes the base model's module and the samples.
        windows: The steps from the count of samples to that of the last states.
    """

    base: str
    body: Callable[[Net, Value], Heard]
    windows: Callable[[Config], Sequence[Window]]

    def hear(self, net: Net, in_head: Sequence[Window] = ()) -> Heard:
        """Add the input, and run the base model under the root module `net`.

        Test data leaves room for the windows `in_head` too.
        """
        samples = _EXAMPLE_FRAMES
        for kernel, stride, padding in reversed([*self.windows(net.config), *in_head]):
            samples = (samples - 1) * stride + kernel - 2 * padding
        net.job.axes[_SAMPLES] = samples
        waveform = net.input("input_values", net.dtype, ["batch_size", _SAMPLES])
        return self.body(net.base(self.base), waveform)

    def output_frames(self, net: Net, name: str, value: Value) -> None:
        """Add an output with a vector for each frame."""
        frames = _SAMPLES
        for kernel, stride, padding in self.windows(net.config):
            span = kernel - 2 * padding
            frames = f"( {frames} {'+' if span < 0 else '-'} {abs(span)} ) // {stride} + 1"
        net.output(name, value, ["batch_size", frames, width(value)])


def layer_sizes(config: Config, first: str, *others: str) -> list[tuple[int, ...]]:
    """For each layer, its entry in each of these lists of sizes."""
    count = len(config.sizes(first))
    for name in others:
        if len(config.sizes(name)) != count:
            config.refuse(name, f"it must have {count} sizes, as {first} has")
    return list(zip(*map(config.sizes, (first, *others)), strict=True))


def states_for_head(net: Net, heard: Heard) -> Value:
    """The last states or, with `use_weighted_layer_sum`, a learned mean of all layers."""
    if not net.config.flag("use_weighted_layer_sum"):
        return heard.last()
    g = net.g
    shares = g.Softmax(net.scale("layer_weights", [len(heard.layers)]), axis=0)
    return g.Sum(*(g.Mul(x, g.Gather(shares, index)) for index, x in enumerate(heard.layers)))


def clip_logits(net: Net, states: Value) -> Value:
    """The logits of the labels for a whole clip, from its states averaged over time."""
    x = linear(net["projector"], states, net.config.size("classifier_proj_size"))
    return linear(net["classifier"], net.g.ReduceMean(x, axes=[1], keepdims=0), net.config.labels)


def feature_extraction(model: AudioModel) -> Task:
    """`last_hidden_state` for each frame."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        model.output_frames(net, "last_hidden_state", model.hear(net).last())
        return {"model.onnx": net.g}

    return build


def ctc(model: AudioModel) -> Task:
    """`logits` of the vocabulary for each frame."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        logits = linear(net["lm_head"], model.hear(net).last(), job.config.size("vocab_size"))
        model.output_frames(net, "logits", logits)
        return {"model.onnx": net.g}

    return build


def classification(model: AudioModel) -> Task:
    """`logits` of the labels for each clip."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        logits = clip_logits(net, _states_for_classifier(net, model))
        net.output("logits", logits, ["batch_size", job.config.labels])
        return {"model.onnx": net.g}

    return build


def frame_classification(model: AudioModel) -> Task:
    """`logits` of the labels for each frame."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        logits = linear(net["classifier"], _states_for_classifier(net, model), job.config.labels)
        model.output_frames(net, "logits", logits)
        return {"model.onnx": net.g}

    return build


def xvector(model: AudioModel) -> Task:
    """`logits` and `embeddings` of each clip's speaker, from statistics over time."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        layers = layer_sizes(job.config, "tdnn_dim", "tdnn_kernel", "tdnn_dilation")
        windows = [Window((kernel - 1) * dilation + 1, 1) for _, kernel, dilation in layers]
        x = linear(net["projector"], states_for_head(net, model.hear(net, windows)), layers[0][0])
        x = swap_axes(net, x)
        for index, sizes in enumerate(layers):
            x = _time_delay(net["tdnn"][index]["kernel"], x, *sizes)
        size = job.config.size("xvector_output_dim")
        embeddings = linear(net["feature_extractor"], _mean_and_deviation(net, x), size)
        net.output("logits", linear(net["classifier"], embeddings, size), ["batch_size", size])
        net.output("embeddings", embeddings, ["batch_size", size])
        return {"model.onnx": net.g}

    return build


def _states_for_classifier(net: Net, model: AudioModel) -> Value:
    if net.config.knows("add_adapter") and net.config.flag("add_adapter"):
        net.config.refuse("add_adapter", "transformers has no classifier on top of an adapter")
    return states_for_head(net, model.hear(net))


def _time_delay(net: Net, x: Value, size: int, kernel: int, dilation: int) -> Value:
    """A convolution and a ReLU. The weight is stored as a matrix, one frame after another."""
    g, channels = net.g, width(x, 1)
    matrix, offset = net.weight("weight", [size, kernel * channels]), net.bias("bias", [size])
    with net.scope():
        weight = g.Transpose(g.Reshape(matrix, [size, kernel, channels]), perm=[0, 2, 1])
        return g.Relu(g.Conv(x, weight, offset, kernel_shape=[kernel], dilations=[dilation]))


def _mean_and_deviation(net: Net, x: Value) -> Value:
    """From [batch, channels, frames] to each channel's mean, then its sample deviation."""
    g, wide = net.g, cast(net, x, np.float32)
    mean = g.ReduceMean(wide, axes=[2], keepdims=1)
    centred = g.Sub(wide, mean)
    # A single frame then has the deviation zero, and not NaN.
    freedom = g.Max(g.Sub(g.Cast(length(net, x, 2), to=np.float32), 1.0), 1.0)
    variance = g.Div(g.ReduceSum(g.Mul(centred, centred), axes=[2], keepdims=1), freedom)
    return cast(net, g.Squeeze(g.Concat(mean, g.Sqrt(variance), axis=1), axes=[2]), net.dtype)

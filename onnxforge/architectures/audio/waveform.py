"""What the relatives of wav2vec 2.0 share: convolutions over samples, then a stack of layers.

States are [batch, frames, width], and [batch, channels, frames] between convolutions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Task, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import BART_NAMES, self_attention
from onnxforge.architectures.blocks.images import Window
from onnxforge.architectures.blocks.layers import Block, conv, feed_forward, linear
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, cast, layer_norm
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import SCALE_RANGE, Net
from onnxforge.architectures.tasks import audio
from onnxforge.architectures.tasks.audio import AudioModel, Heard
from onnxforge.graph import Value

CTC = "automatic-speech-recognition"

SCHEMA = Schema(
    "",
    defaults={
        "vocab_size": 32,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
        "feat_extract_activation": "gelu",
        "conv_dim": [512] * 7,
        "conv_kernel": [10, 3, 3, 3, 3, 2, 2],
        "conv_stride": [5, 2, 2, 2, 2, 2, 2],
        "conv_bias": False,
        "num_conv_pos_embeddings": 128,
        "num_conv_pos_embedding_groups": 16,
        "use_weighted_layer_sum": False,
        "classifier_proj_size": 256,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    },
)

_CONVOLUTIONS = ("conv_dim", "conv_kernel", "conv_stride")


def tiny(sizes: TinySizes, **own: Any) -> dict[str, Any]:
    """The settings that every tiny relative has, and then its own."""
    return {
        **sizes.text_settings(),
        "conv_dim": [16, 16, 24],
        "conv_kernel": [8, 8, 8],
        "conv_stride": [4, 4, 4],
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": math.gcd(sizes.hidden_size, 4),
        "classifier_proj_size": sizes.hidden_size,
        **own,
    }


def activate(net: Net, x: Value) -> Value:
    """The activation that follows a convolution."""
    return activation(net, x, "feat_extract_activation")


def norm_each_frame(net: Net, x: Value, index: int) -> Value:
    """A layer norm over the channels, after every convolution."""
    return swap_axes(net, layer_norm(net, swap_axes(net, x), TORCH_EPSILON))


def _norm_first_over_time(net: Net, x: Value, index: int) -> Value:
    """A norm of each channel over time, after the first convolution alone."""
    if index > 0:
        return x
    scale, offset = net.scale("weight", [width(x, 1)]), net.bias("bias", [width(x, 1)])
    with net.scope():
        return net.g.InstanceNormalization(x, scale, offset, epsilon=TORCH_EPSILON)


def _configured_norm(net: Net, x: Value, index: int) -> Value:
    norms = {"group": _norm_first_over_time, "layer": norm_each_frame}
    return net.config.choice("feat_extract_norm", norms)(net, x, index)


def windows(config: Config) -> list[Window]:
    """How the convolutions turn samples into frames."""
    return [Window(*sizes[1:]) for sizes in audio.layer_sizes(config, *_CONVOLUTIONS)]


def norm_and_project(net: Net, x: Value) -> Value:
    """Bring the frames to the hidden size."""
    module = net["feature_projection"]
    normed = layer_norm(module["layer_norm"], x)
    return linear(module["projection"], normed, net.config.size("hidden_size"))


def plain_weight(net: Net, shape: list[int]) -> Value:
    """A convolution's weight as it is stored."""
    return net.weight("weight", shape)


def normed_weight(net: Net, shape: list[int]) -> Value:
    """A convolution's weight that is stored as a length and a direction for each tap."""
    g, stored, (outputs, _, taps) = net.g, net["parametrizations.weight"], shape
    # Taps of this length keep the variance of their input.
    low, high = (bound * math.sqrt(outputs / taps) for bound in SCALE_RANGE)
    lengths = stored.parameter("original0", [1, 1, taps], (low, high))
    directions = stored.weight("original1", shape)
    with stored.scope():
        wide = cast(net, directions, np.float32)
        own_lengths = g.Sqrt(g.ReduceSum(g.Mul(wide, wide), axes=[0, 1], keepdims=1))
        return cast(net, g.Mul(wide, g.Div(cast(net, lengths, np.float32), own_lengths)), net.dtype)


def neighbours(
    net: Net,
    x: Value,
    make_weight: Callable[[Net, list[int]], Value] = normed_weight,
    taps_setting: str = "num_conv_pos_embeddings",
    stride: int = 1,
) -> Value:
    """The grouped convolution that tells positions. It gives a frame for each whole `stride`."""
    g, config, groups = net.g, net.config, "num_conv_pos_embedding_groups"
    size, taps = config.size("hidden_size"), config.size(taps_setting)
    weight = make_weight(net, [size, config.quotient("hidden_size", groups), taps])
    offset = net.bias("bias", [size])
    before = taps // 2
    after = taps - before - stride
    with net.scope():
        return g.Conv(
            x if after >= 0 else g.Slice(x, [0], [after], [2]),
            weight,
            offset,
            kernel_shape=[taps],
            strides=[stride],
            pads=[before, max(after, 0)],
            group=config.size(groups),
        )


def add_positions(net: Net, x: Value) -> Value:
    """The channels plus an activated convolution of their neighbours."""
    return net.g.Add(x, activate(net, neighbours(net["conv"], x)))


def _attention(net: Net, x: Value) -> Value:
    mixed = self_attention(net["attention"], x, BART_NAMES)
    return linear(net["attention.out_proj"], mixed, width(x))


def _feed_forward(net: Net, x: Value) -> Value:
    return feed_forward(net["feed_forward"], x, ("intermediate_dense", "output_dense"))


def norm_last(net: Net, x: Value, attention: Block = _attention) -> list[Value]:
    """The stack with a norm at its start, and one after each residual sum."""
    g, states = net.g, [layer_norm(net["layer_norm"], x)]
    for layer in net["layers"].layers():
        x = layer_norm(layer["layer_norm"], g.Add(states[-1], attention(layer, states[-1])))
        states.append(layer_norm(layer["final_layer_norm"], g.Add(x, _feed_forward(layer, x))))
    return states


def _norm_first(net: Net, x: Value, attention: Block) -> list[Value]:
    """The stack with a norm before each sublayer, and one at its end."""
    g, config, states = net.g, net.config, []
    bottleneck = (
        config.optional_size("adapter_attn_dim") if config.knows("adapter_attn_dim") else None
    )
    for layer in net["layers"].layers():
        states.append(x)
        x = g.Add(x, attention(layer, layer_norm(layer["layer_norm"], x)))
        x = g.Add(x, _feed_forward(layer, layer_norm(layer["final_layer_norm"], x)))
        if bottleneck is not None:
            x = g.Add(x, _language_adapter(layer["adapter_layer"], x, bottleneck))
    return [*states, layer_norm(net["layer_norm"], x)]


def _language_adapter(net: Net, x: Value, bottleneck: int) -> Value:
    narrow = linear(net["linear_1"], layer_norm(net["norm"], x, TORCH_EPSILON), bottleneck)
    return linear(net["linear_2"], net.g.Relu(narrow), width(x))


def configured_stack(net: Net, x: Value, attention: Block = _attention) -> list[Value]:
    """The stack that `do_stable_layer_norm` selects. `attention` takes the module of a layer."""
    return (_norm_first if net.config.flag("do_stable_layer_norm") else norm_last)(
        net, x, attention
    )


@dataclass(frozen=True)
class WaveformBody:
    """A base model, as the stages in which relatives differ.

    Attributes:
        norm: Follows the convolution of an index.
        project: Brings the frames to the hidden size.
        positions: Adds positions to the channels.
        stack: Gives what goes into each layer, and then what comes out of the stack.
        finish: Takes what came out of the stack and the frames, and gives the last states.
    """

    norm: Callable[[Net, Value, int], Value] = _configured_norm
    project: Block = norm_and_project
    positions: Block = add_positions
    stack: Callable[[Net, Value], list[Value]] = configured_stack
    finish: Callable[[Net, Value, Value], Value] = lambda net, x, frames: x

    def __call__(self, net: Net, samples: Value) -> Heard:
        """Run the base model `net` on samples of [batch, time]."""
        frames = self.project(net, self._frames(net["feature_extractor.conv_layers"], samples))
        placed = self.positions(net["encoder.pos_conv_embed"], swap_axes(net, frames))
        states = self.stack(net["encoder"], swap_axes(net, placed))
        return Heard(states, partial(self.finish, net, states[-1], frames))

    def _frames(self, net: Net, samples: Value) -> Value:
        x, bias = net.g.Unsqueeze(samples, axes=[1]), net.config.flag("conv_bias")
        for index, (size, taps, stride) in enumerate(audio.layer_sizes(net.config, *_CONVOLUTIONS)):
            layer = net[index]
            x = conv(layer["conv"], x, (width(x, 1), size), [taps], stride=stride, bias=bias)
            x = activate(layer, self.norm(layer["layer_norm"], x, index))
        return swap_axes(net, x)


def tasks(model: AudioModel) -> dict[str, Task]:
    """The tasks that every relative has."""
    return {
        CTC: audio.ctc(model),
        "audio-classification": audio.classification(model),
        "feature-extraction": audio.feature_extraction(model),
    }

"""wav2vec 2.0 with Conformer layers: attention and a convolution between two half feed-forwards."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.audio import wav2vec2, waveform
from onnxforge.architectures.audio.feature_extractor import PROCESSOR
from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import (
    attend,
    project_query,
    project_separate,
    scores,
    self_attention,
)
from onnxforge.architectures.blocks.head_layout import merge_heads, split_heads
from onnxforge.architectures.blocks.images import batch_norm
from onnxforge.architectures.blocks.layers import (
    Block,
    conv,
    feed_forward,
    gated_conv,
    linear,
    linear_unbiased,
)
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, cast, layer_norm
from onnxforge.architectures.blocks.positions import frequencies
from onnxforge.architectures.blocks.rotation import rotary
from onnxforge.architectures.blocks.shapes import length, swap_axes, width
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_PROJECTIONS = ("linear_q", "linear_k", "linear_v")


def _distance_vectors(net: Net, frames: Value) -> Value:
    """Interleaved sines and cosines of each distance from 1 - `frames` to `frames` - 1."""
    g, size = net.g, net.config.size("hidden_size")
    if size % 2:
        net.config.refuse("hidden_size", "relative positions need an even one")
    # Long clips multiply the rounding of a speed, so it is rounded as transformers rounds it.
    step = np.float32(-exact_math.log(10000) / size)
    speeds = [exact_math.exp(float(step * np.float32(index))) for index in range(0, size, 2)]
    distances = g.Cast(g.Range(g.Sub(1, frames), frames, 1), to=np.float32)
    angles = g.Mul(g.Unsqueeze(distances, axes=[1, 2]), np.array(speeds, np.float32)[:, None])
    pairs = g.Concat(g.Sin(angles), g.Cos(angles), axis=2)
    return cast(net, g.Reshape(pairs, [1, -1, size]), net.dtype)


def _relative_attention(net: Net, x: Value) -> Block:
    """Each query scores the keys and the distances to them, with a learned offset for each."""
    g, frames = net.g, length(net, x, 1)
    vectors, indices = _distance_vectors(net, frames), g.Range(0, frames, 1)
    rows = g.Sub(g.Unsqueeze(g.Add(indices, g.Sub(frames, 1)), axes=[1]), indices)

    def attention(module: Net, states: Value) -> Value:
        query, key, value = project_separate(module, states, _PROJECTIONS)

        def shifted(name: str) -> Value:
            offset = module.bias(name, [width(query, 1), width(query)])
            return g.Add(query, g.Unsqueeze(offset, axes=[1]))

        distance_keys = project_query(module["linear_pos"], vectors, linear_unbiased)
        each = scores(module, shifted("pos_bias_v"), distance_keys)
        shape = g.Gather(g.Shape(query), [0, 1, 2, 2], axis=0)
        bias = g.GatherElements(each, g.Expand(rows, shape), axis=3)
        return attend(module, shifted("pos_bias_u"), key, value, bias)

    return attention


def _rotary_attention(net: Net, x: Value) -> Block:
    """The states are rotated before the projections of the queries and the keys."""
    g, config = net.g, net.config
    if config.head_size % 2:
        config.refuse("hidden_size", "rotary positions need heads of an even size")
    base = config.number("rotary_embedding_base")
    if base == 0:
        config.refuse("rotary_embedding_base", "it must be above zero")
    positions = g.Unsqueeze(g.Range(0, length(net, x, 1), 1), axes=[0])
    rotate = rotary(net, positions, frequencies(config.head_size, base))

    def attention(module: Net, states: Value) -> Value:
        heads = split_heads(module, states, config.size("num_attention_heads"))
        rotated = merge_heads(module, rotate(module, heads), width(states))
        sources = zip(_PROJECTIONS, (rotated, rotated, states), strict=True)
        query, key, value = (project_query(module[name], source) for name, source in sources)
        return attend(module, query, key, value)

    return attention


_ATTENTIONS: Mapping[str | None, Callable[[Net, Value], Block]] = {
    "relative": _relative_attention,
    "rotary": _rotary_attention,
    None: lambda net, x: partial(self_attention, names=_PROJECTIONS),
}


def _norm(net: Net, x: Value) -> Value:
    return layer_norm(net, x, TORCH_EPSILON)


def _convolution(net: Net, x: Value) -> Value:
    size, taps = width(x), net.config.size("conv_depthwise_kernel_size")
    if taps % 2 == 0:
        net.config.refuse("conv_depthwise_kernel_size", "it must be odd")
    x = swap_axes(net, _norm(net["layer_norm"], x))
    x = gated_conv(net["pointwise_conv1"], x, size, kernel=1, stride=1, padding=0, bias=False)
    x = conv(
        net["depthwise_conv"], x, (size, size), [taps], padding=taps // 2, groups=size, bias=False
    )
    x = activation(net, batch_norm(net["batch_norm"], x))
    return swap_axes(net, conv(net["pointwise_conv2"], x, (size, size), [1], bias=False))


def _add_half_feed_forward(net: Net, name: str, x: Value) -> Value:
    normed = _norm(net[f"{name}_layer_norm"], x)
    update = feed_forward(net[name], normed, ("intermediate_dense", "output_dense"))
    return net.g.Add(x, net.g.Mul(update, 0.5))


def _stack(net: Net, x: Value) -> list[Value]:
    g, states = net.g, []
    attention = net.config.choice("position_embeddings_type", _ATTENTIONS)(net, x)
    for layer in net["layers"].layers():
        states.append(x)
        x = _add_half_feed_forward(layer, "ffn1", x)
        mixed = attention(layer["self_attn"], _norm(layer["self_attn_layer_norm"], x))
        x = g.Add(x, linear(layer["self_attn.linear_out"], mixed, width(x)))
        x = g.Add(x, _convolution(layer["conv_module"], x))
        x = _norm(layer["final_layer_norm"], _add_half_feed_forward(layer, "ffn2", x))
    return [*states, layer_norm(net["layer_norm"], x)]


# Checkpoints hold a convolution of positions, which transformers never applies.
_BODY = waveform.WaveformBody(positions=lambda net, x: x, stack=_stack)

WAV2VEC2_CONFORMER = Architecture(
    name="wav2vec2-conformer",
    summary="wav2vec 2.0 with Conformer layers: relative attention, and a depthwise convolution.",
    schema=waveform.SCHEMA.derive(
        "wav2vec2-conformer",
        **wav2vec2.ADAPTER,
        **wav2vec2.XVECTOR,
        vocab_size=None,
        feat_extract_norm="group",
        position_embeddings_type="relative",
        rotary_embedding_base=10000,
        conv_depthwise_kernel_size=31,
    ),
    tiny=partial(wav2vec2.tiny_with_speakers, conv_depthwise_kernel_size=7),
    tasks=wav2vec2.tasks_with_speakers(wav2vec2.with_adapter("wav2vec2_conformer", _BODY)),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "Wav2Vec2ConformerForCTC"},
)

ARCHITECTURES = [WAV2VEC2_CONFORMER]

"""WavLM: wav2vec 2.0 with a bias by distance, which each frame scales for itself."""

from functools import partial

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.audio import wav2vec2, waveform
from onnxforge.architectures.audio.feature_extractor import PROCESSOR
from onnxforge.architectures.blocks.attention import BART_NAMES, self_attention
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.relative_bias import configured_buckets, relative_bias
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# Each of the two gates is the sum of this many outputs of one linear map.
_GATE_TERMS = 4


def _gate(net: Net, x: Value) -> Value:
    """The factor of the bias for each head and query, [batch, heads, frames, 1]."""
    g, heads = net.g, net.config.size("num_attention_heads")
    per_head = split_heads(net, x, heads, net.config.head_size)
    terms = linear(net["gru_rel_pos_linear"], per_head, 2 * _GATE_TERMS)
    constant = net.scale("gru_rel_pos_const", [1, heads, 1, 1])
    with net.scope():
        sums = g.ReduceSum(g.Reshape(terms, [0, 0, 0, 2, _GATE_TERMS]), axes=[4], keepdims=0)
        outer, inner = g.Split(g.Sigmoid(sums), [1, 1], axis=3)
        return g.Add(g.Mul(outer, g.Sub(g.Mul(inner, constant), 1.0)), 2.0)


def _stack(net: Net, x: Value) -> list[Value]:
    """The first layer holds the table, and every layer gates the same bias."""
    buckets = configured_buckets(net.config, "num_buckets", "max_bucket_distance")
    bias = relative_bias(net["layers.0.attention.rel_attn_embed"], Text(ids=x), buckets)

    def attention(layer: Net, states: Value) -> Value:
        module = layer["attention"]
        gated = net.g.Mul(_gate(module, states), bias)
        mixed = self_attention(module, states, BART_NAMES, gated)
        return linear(module["out_proj"], mixed, width(states))

    return waveform.configured_stack(net, x, attention)


_MODEL = wav2vec2.with_adapter("wavlm", waveform.WaveformBody(stack=_stack))

WAVLM = Architecture(
    name="wavlm",
    summary="WavLM: wav2vec 2.0 with a gated attention bias by bucketed distance.",
    schema=waveform.SCHEMA.derive(
        "wavlm",
        **wav2vec2.ADAPTER,
        **wav2vec2.XVECTOR,
        feat_extract_norm="group",
        do_stable_layer_norm=False,
        num_buckets=320,
        max_bucket_distance=800,
    ),
    tiny=partial(wav2vec2.tiny_with_speakers, num_buckets=16, max_bucket_distance=20),
    tasks=wav2vec2.tasks_with_speakers(_MODEL),
    preprocessors=PROCESSOR,
    classes={waveform.CTC: "WavLMForCTC"},
)

ARCHITECTURES = [WAVLM]

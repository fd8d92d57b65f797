"""ConvBERT: attention beside a convolution whose kernel each token works out for itself."""

import numpy as np

from onnxforge.architectures.architecture import Architecture, tiny_with
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import BERT_NAMES, attend
from onnxforge.architectures.blocks.head_layout import merge_heads, split_heads
from onnxforge.architectures.blocks.layers import Block, conv, linear
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.stack import EncoderLayer, EncoderStack, mask_bias
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import FAIRSEQ_IDS
from onnxforge.graph import Value


def _separable_conv(net: Net, x: Value, size: int, span: int) -> Value:
    """Each channel along the text, then the channels of each token to `size` values."""
    channels = width(x)
    x = swap_axes(net, x)
    shape = (channels, channels)
    x = conv(net["depthwise"], x, shape, [span], padding=span // 2, groups=channels, bias=False)
    x = conv(net["pointwise"], x, (channels, size), [1], bias=False)
    return swap_axes(net, net.g.Add(x, net.bias("bias", [size, 1])))


def _dynamic_conv(net: Net, x: Value, query: Value, count: int, spans: Value) -> Value:
    """A convolution of `count` heads, with a kernel that each token works out for itself.

    `spans` is [tokens, span]: where each token's neighbours lie once both ends are padded.
    """
    g, size, span = net.g, width(query), net.config.size("conv_kernel_size")
    key = _separable_conv(net["key_conv_attn_layer"], x, size, span)
    kernels = linear(net["conv_kernel_layer"], g.Mul(key, query), count * span)
    value = linear(net["conv_out_layer"], x, size)
    with net.scope():
        kernels = g.Softmax(g.Reshape(kernels, [0, 0, count, 1, span]), axis=4)
        neighbours = g.Gather(g.Pad(value, [0, span // 2, 0] * 2), spans, axis=1)
        by_head = g.Reshape(neighbours, [0, 0, span, count, size // count])
        mixed = g.MatMul(kernels, g.Transpose(by_head, perm=[0, 1, 3, 2, 4]))
        return g.Reshape(mixed, [0, 0, size])


def _mixed_attention(net: Net, text: Text) -> Block:
    """Half of the width comes from attention, and half from a dynamic convolution."""
    g, config = net.g, net.config
    count = max(1, config.size("num_attention_heads") // config.size("head_ratio"))
    if config.size("hidden_size") % (2 * count):
        config.refuse(
            "hidden_size", f"it must be a multiple of the {2 * count} heads of both kinds"
        )
    offsets = np.arange(family.odd_size(config, "conv_kernel_size"), dtype=np.int64)
    spans = g.Add(g.Unsqueeze(text.query_indices(net), axes=[1]), offsets)
    bias = mask_bias(net, text)

    def attention(module: Net, x: Value) -> Value:
        projected = [linear(module[name], x, width(x) // 2) for name in BERT_NAMES]
        query, key, value = (split_heads(module, part, count) for part in projected)
        attended = attend(module, query, key, value, bias)
        return g.Concat(attended, _dynamic_conv(module, x, projected[0], count, spans), axis=2)

    return attention


def _grouped_linear(net: Net, x: Value, size: int) -> Value:
    """A linear map in which each of `num_groups` runs of inputs has its own run of outputs."""
    g, config, groups = net.g, net.config, net.config.size("num_groups")
    if groups == 1:
        return linear(net, x, size)
    for name in ("hidden_size", "intermediate_size"):
        config.quotient(name, "num_groups")
    inputs = width(x) // groups
    matrices = net.weight("weight", [groups, inputs, size // groups], fan_in=inputs)
    offset = net.bias("bias", [size])
    with net.scope():
        product = g.MatMul(split_heads(net, x, groups), matrices)
        return g.Add(merge_heads(net, product, size), offset)


_CONVBERT_STACK = EncoderStack(
    attention=_mixed_attention, layer=EncoderLayer(in_feed_forward=_grouped_linear)
)

CONVBERT = Architecture(
    name="convbert",
    summary="ConvBERT: BERT in which half of the heads are dynamic convolutions.",
    schema=family.schema(
        "convbert",
        {
            **FAIRSEQ_IDS,
            "embedding_size": 768,
            "head_ratio": 2,
            "conv_kernel_size": 9,
            "num_groups": 1,
            **heads.PLAIN_SUMMARY,
        },
    ),
    tiny=tiny_with(family.tiny_factorised, conv_kernel_size=family.TINY_KERNEL),
    tasks=family.encoder_tasks(
        family.masked_model("convbert", _CONVBERT_STACK, heads.GENERATOR),
        heads.two_layers(activation),
        heads.summarised(),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)


ARCHITECTURES = [CONVBERT]

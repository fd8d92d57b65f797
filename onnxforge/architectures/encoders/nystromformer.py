"""Nystromformer with exact attention: BERT with a convolution of the values added to it."""

from onnxforge.architectures.architecture import Architecture, TinySizes, tiny_with
from onnxforge.architectures.blocks.activations import ACTIVATIONS, activation
from onnxforge.architectures.blocks.attention import BERT_NAMES, attend, project_separate
from onnxforge.architectures.blocks.head_layout import merge_heads
from onnxforge.architectures.blocks.layers import Block, conv, embedding
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import Embeddings, token_types, words
from onnxforge.architectures.encoders.stack import EncoderStack, mask_bias
from onnxforge.architectures.net import Net
from onnxforge.architectures.preprocessors import FAIRSEQ_IDS
from onnxforge.graph import Value


def _positions_from_two(net: Net, text: Text, size: int) -> Value:
    rows = net.config.size("max_position_embeddings") + 2
    return embedding(net["position_embeddings"], net.g.Add(text.position_ids(net), 2), rows, size)


def _attention_with_convolved_values(net: Net, text: Text) -> Block:
    """Exact attention, plus each head's values through a kernel along the text."""
    config = net.config
    # With fewer landmarks, attention is approximated, and for texts of that one length only.
    segment = config.size("segment_means_seq_len")
    family.require_size(config, "num_landmarks", segment, "segment_means_seq_len")
    bias = mask_bias(net, text)

    def attention(module: Net, x: Value) -> Value:
        query, key, value = project_separate(module, x, BERT_NAMES)
        attended = attend(module, query, key, value, bias)
        if config.get("conv_kernel_size") is None:
            return attended
        count, span = width(value, 1), family.odd_size(config, "conv_kernel_size")
        shape, pads = (count, count), [span // 2, 0] * 2
        near = conv(module["conv"], value, shape, [span, 1], padding=pads, groups=count, bias=False)
        return net.g.Add(attended, merge_heads(module, near, width(x)))

    return attention


_NYSTROMFORMER_STACK = EncoderStack(
    Embeddings((words, token_types, _positions_from_two)), _attention_with_convolved_values
)

NYSTROMFORMER = Architecture(
    name="nystromformer",
    summary="Nystromformer with a landmark for each token: BERT with a convolution of the values.",
    schema=family.schema(
        "nystromformer",
        {
            **FAIRSEQ_IDS,
            "vocab_size": 30000,
            "hidden_act": "gelu_new",
            "max_position_embeddings": 510,
            "layer_norm_eps": 1e-5,
            "segment_means_seq_len": 64,
            "num_landmarks": 64,
            "conv_kernel_size": 65,
        },
        only={**family.ABSOLUTE_POSITIONS, "inv_coeff_init_option": (False,)},
    ),
    tiny=tiny_with(TinySizes.text_settings, conv_kernel_size=family.TINY_KERNEL),
    tasks=family.encoder_tasks(
        family.masked_model("nystromformer", _NYSTROMFORMER_STACK, heads.PREDICTIONS),
        heads.two_layers(activation),
        heads.pooled("pre_classifier", ACTIVATIONS["relu"]),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)


ARCHITECTURES = [NYSTROMFORMER]

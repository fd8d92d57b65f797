"""RoFormer: BERT with rotary positions in place of learned ones."""

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import BERT_NAMES, attend, project_separate
from onnxforge.architectures.blocks.layers import Block
from onnxforge.architectures.blocks.positions import frequencies
from onnxforge.architectures.blocks.rotation import rotary
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders import family, heads
from onnxforge.architectures.encoders.embeddings import Embeddings, token_types, words
from onnxforge.architectures.encoders.stack import EncoderStack, mask_bias
from onnxforge.architectures.net import Net
from onnxforge.graph import Value


def _rotary_attention(net: Net, text: Text) -> Block:
    """Neighbours within a head turn together: in queries and keys, and in values if asked."""
    config, size = net.config, net.config.head_size
    if size % 2:
        config.refuse("hidden_size", f"a head has {size} values, and rotary positions turn pairs")
    rotate = rotary(net, text.position_ids(net), frequencies(size), interleaved=True)
    bias = mask_bias(net, text)

    def attention(module: Net, x: Value) -> Value:
        query, key, value = project_separate(module, x, BERT_NAMES)
        if config.flag("rotary_value"):
            value = rotate(module, value)
        return attend(module, rotate(module, query), rotate(module, key), value, bias)

    return attention


_STACK = EncoderStack(Embeddings((words, token_types)), _rotary_attention)

ROFORMER = Architecture(
    name="roformer",
    summary="RoFormer: BERT with interleaved rotary positions.",
    schema=family.schema(
        "roformer",
        {
            "vocab_size": 50000,
            "embedding_size": None,
            "max_position_embeddings": 1536,
            "rotary_value": False,
            **heads.PLAIN_SUMMARY,
        },
    ),
    tiny=TinySizes.text_settings,
    tasks=family.encoder_tasks(
        family.masked_model("roformer", _STACK, heads.PREDICTIONS),
        heads.two_layers(activation),
        heads.summarised(),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)

ARCHITECTURES = [ROFORMER]

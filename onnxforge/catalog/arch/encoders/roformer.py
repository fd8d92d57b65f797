"""RoFormer: BERT with rotary positions in place of learned ones."""

from onnxforge.catalog.arch.architecture import Architecture, Sizes
from onnxforge.catalog.arch.blocks.activations import activation
from onnxforge.catalog.arch.blocks.attention import BERT_NAMES, attend, project_separate
from onnxforge.catalog.arch.blocks.layers import Block
from onnxforge.catalog.arch.blocks.positions import frequencies, rotary
from onnxforge.catalog.arch.blocks.text import Text
from onnxforge.catalog.arch.encoders import family, heads
from onnxforge.catalog.arch.encoders.embeddings import Embeddings, token_types, words
from onnxforge.catalog.arch.encoders.stack import Stack, mask_bias
from onnxforge.catalog.arch.net import Net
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


_STACK = Stack(Embeddings((words, token_types)), _rotary_attention)

ROFORMER = Architecture(
    key="roformer",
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
    tiny=Sizes.text_settings,
    tasks=family.encoder_tasks(
        family.masked_model("roformer", _STACK, heads.PREDICTIONS),
        heads.two_layers(activation),
        heads.summarised(),
    ),
    preprocessors=[family.TYPED_TOKENIZER],
)

ARCHITECTURES = [ROFORMER]

"""DeBERTa and its second version: BERT's layers around disentangled attention."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import (
    Architecture,
    FolderFiles,
    Task,
    TinySizes,
    tasks_by_settings,
)
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import (
    Heads,
    project_fused,
    project_query,
    project_separate,
)
from onnxforge.architectures.blocks.layers import Block, conv, linear_unbiased
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.encoders import embeddings, family, heads
from onnxforge.architectures.encoders.deberta_attention import Disentangled, distance_terms, listed
from onnxforge.architectures.encoders.embeddings import Term, zero_padding
from onnxforge.architectures.encoders.stack import EncoderLayer, EncoderStack
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text import TextBody
from onnxforge.graph import Value

_DEFAULTS = {
    "embedding_size": None,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-7,
    "position_biased_input": True,
    "relative_attention": False,
    "max_relative_positions": -1,
    "pos_att_type": None,
    "pooler_hidden_act": "gelu",
    "legacy": True,
}


def _is_typed(config: Config) -> bool:
    return config.integer("type_vocab_size") > 0


def _embeddings(net: Net, text: Text) -> Value:
    """Positions and types are optional, and a projection comes before the norm."""
    config, module = net.config, net["embeddings"]
    terms: list[Term] = [embeddings.words]
    if config.flag("position_biased_input"):
        terms.append(embeddings.positions)
    if _is_typed(config):
        terms.append(embeddings.token_types)
    x = embeddings.summed(module, text, terms, embeddings.embedding_size(config))
    if width(x) != config.size("hidden_size"):
        x = linear_unbiased(module["embed_proj"], x, config.size("hidden_size"))
    return zero_padding(net, layer_norm(module["LayerNorm"], x), text)


def _word_head(net: Net, hidden: Value, text: Text) -> Value:
    if not net.config.flag("legacy"):
        net.config.refuse("legacy", "only the head of fill-mask that true selects is implemented")
    return heads.PREDICTIONS(net, hidden, text)


def _classifier(net: Net, hidden: Value, size: int) -> Value:
    family.require_size(net.config, "pooler_hidden_size", width(hidden), "hidden_size")
    act = partial(activation, setting="pooler_hidden_act")
    return heads.pooled("pooler.dense", act)(net, hidden, size)


def _tasks(body: TextBody, without: Collection[str] = ()) -> dict[str, Task]:
    """Each task takes `token_type_ids` only if the settings give the model types."""
    model = replace(family.masked_model("deberta", body, heads.PREDICTIONS), lm_head=_word_head)
    typed, untyped = (
        family.encoder_tasks(replace(model, inputs=inputs), _classifier, without=without)
        for inputs in (family.TYPED, family.UNTYPED)
    )
    return tasks_by_settings(_is_typed, typed, untyped)


def _tokenizer(config: Config) -> FolderFiles:
    return (family.TYPED_TOKENIZER if _is_typed(config) else family.UNTYPED_TOKENIZER)(config)


def _tiny(sizes: TinySizes, **settings: Any) -> dict[str, Any]:
    """Relative attention is off by default, but published models have it in place of positions."""
    return {
        **sizes.text_settings(),
        "embedding_size": sizes.hidden_size,
        "position_biased_input": False,
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        **settings,
    }


def _fused_content(net: Net, x: Value) -> Heads:
    """One map without a bias, head by head. Queries and values then get a bias each."""
    count, size = net.config.size("num_attention_heads"), net.config.head_size
    query, key, value = project_fused(net["in_proj"], x, linear_unbiased, groups=count)

    def shifted(part: Value, name: str) -> Value:
        return net.g.Add(part, net.g.Reshape(net.bias(name, [count * size]), [count, 1, size]))

    return shifted(query, "q_bias"), key, shifted(value, "v_bias")


_FIRST_ATTENTION = Disentangled(
    _fused_content,
    distance_keys=lambda net, x: project_query(net["pos_proj"], x, linear_unbiased),
    distance_queries=lambda net, x: project_query(net["pos_q_proj"], x),
    scored=partial(listed, name="pos_att_type"),
)

DEBERTA = Architecture(
    name="deberta",
    summary="DeBERTa: BERT whose attention scores content and relative position apart.",
    schema=family.schema(
        "deberta",
        {**_DEFAULTS, "vocab_size": 50265},
        only={**family.NEVER_CAUSAL, "talking_head": (False,)},
    ),
    tiny=partial(_tiny, max_relative_positions=8),
    tasks=_tasks(EncoderStack(_embeddings, _FIRST_ATTENTION), without=["multiple-choice"]),
    preprocessors=[_tokenizer],
)


def _distance_heads(name: str) -> Block:
    """With `share_att_key`, distances go through the module `name` just as tokens do."""
    return lambda net, x: project_query(
        net[name if net.config.flag("share_att_key") else f"pos_{name}"], x
    )


_SECOND_ATTENTION = Disentangled(
    partial(project_separate, names=("query_proj", "key_proj", "value_proj")),
    distance_keys=_distance_heads("key_proj"),
    distance_queries=_distance_heads("query_proj"),
    scored=distance_terms,
)


def _add_convolved(net: Net, x: Value, embedded: Value, text: Text) -> Value:
    """Add a convolution of the embeddings to `x`, and normalise."""
    config, size = net.config, width(x)
    span, groups = family.odd_size(config, "conv_kernel_size"), config.size("conv_groups")
    config.quotient("hidden_size", "conv_groups")
    channels = swap_axes(net, embedded)
    near = conv(net["conv"], channels, (size, size), [span], padding=span // 2, groups=groups)
    near = activation(net, swap_axes(net, near), "conv_act")
    return zero_padding(net, layer_norm(net["LayerNorm"], net.g.Add(x, near)), text)


def _second_body(net: Net, text: Text) -> Value:
    return second_layers(net, _embeddings(net, text), text)[-1]


def second_layers(net: Net, embedded: Value, text: Text) -> list[Value]:
    """What goes into each layer of the second version, and then the last states.

    A convolution may run beside the first layer.
    """
    config, layer = net.config, EncoderLayer()
    family.require_size(config, "attention_head_size", config.head_size, "the size of a head")
    attention = _SECOND_ATTENTION(net, text)
    first, *others = net["encoder.layer"].layers()
    x = layer(first, embedded, attention)
    if config.integer("conv_kernel_size") > 0:
        x = _add_convolved(net["encoder.conv"], x, embedded, text)
    states = [embedded, x]
    for module in others:
        states.append(layer(module, states[-1], attention))
    return states


DEBERTA_V2 = Architecture(
    name="deberta_v2",
    summary="DeBERTa v2 and v3: DeBERTa with buckets of distances and shared projections.",
    schema=family.schema(
        "deberta-v2",
        {
            **_DEFAULTS,
            "vocab_size": 128100,
            "hidden_size": 1536,
            "num_hidden_layers": 24,
            "num_attention_heads": 24,
            "intermediate_size": 6144,
            "position_buckets": -1,
            "share_att_key": False,
            "norm_rel_ebd": "none",
            "conv_kernel_size": 0,
            "conv_groups": 1,
            "conv_act": "tanh",
        },
        only=family.NEVER_CAUSAL,
    ),
    tiny=partial(
        _tiny,
        max_relative_positions=16,
        position_buckets=8,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
    ),
    tasks=_tasks(_second_body),
    preprocessors=[_tokenizer],
)

ARCHITECTURES = [DEBERTA, DEBERTA_V2]

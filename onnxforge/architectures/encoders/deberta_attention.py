"""DeBERTa's attention, which scores what tokens say apart from how far apart they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.attention import Heads, scores, weigh
from onnxforge.architectures.blocks.layers import Block
from onnxforge.architectures.blocks.masks import hide, real_tokens
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.relative_bias import clamped
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net, check_table
from onnxforge.graph import Value

# A query's content against a distance, and a distance against a key's content.
TO_DISTANCE, FROM_DISTANCE = "c2p", "p2c"


def listed(config: Config, name: str) -> Sequence[str]:
    """A setting that names options in a list, or in one text with `|` between them."""
    value = config.get(name) or []
    if isinstance(value, str):
        return [option.strip() for option in value.lower().split("|")]
    if not isinstance(value, list) or not all(isinstance(option, str) for option in value):
        config.refuse(name, "it must be a list of names")
    return value


def distance_terms(config: Config) -> Sequence[str]:
    """Which of the two scores of distance `pos_att_type` names."""
    return [term for term in (TO_DISTANCE, FROM_DISTANCE) if term in listed(config, "pos_att_type")]


@dataclass(frozen=True)
class Distances:
    """A learned vector for each distance between two tokens, which all layers share.

    Attributes:
        vectors: [1, rows, hidden size].
        rows: The row for each pair of tokens, [queries, keys].
    """

    vectors: Value
    rows: Value


@dataclass(frozen=True)
class Disentangled:
    """The attention of a stack. The versions of DeBERTa differ in how they project.

    Attributes:
        content: Gives the queries, keys and values of the tokens.
        distance_keys: Gives key heads for the vectors of distances.
        distance_queries: Gives query heads for them.
        scored: The terms beside content that the scale of the scores makes room for.
    """

    content: Callable[[Net, Value], Heads]
    distance_keys: Block
    distance_queries: Block
    scored: Callable[[Config], Sequence[str]]

    def __call__(self, net: Net, text: Text) -> Block:
        """Add what the layers of the base model `net` share, and give their attention."""
        g, config = net.g, net.config
        scale = 1 / math.sqrt(config.head_size * (1 + len(self.scored(config))))
        terms = distance_terms(config) if config.flag("relative_attention") else ()
        distances = _distances(net["encoder"], text) if terms else None
        visible = _real_pairs(net, text)

        def attention(module: Net, x: Value) -> Value:
            query, key, value = self.content(module, x)
            logits = scores(module, query, key, scale)
            if distances and TO_DISTANCE in terms:
                each = scores(module, query, self.distance_keys(module, distances.vectors), scale)
                logits = g.Add(logits, _select(module, each, distances.rows, logits))
            if distances and FROM_DISTANCE in terms:
                each = scores(module, key, self.distance_queries(module, distances.vectors), scale)
                each = g.Transpose(each, perm=[0, 1, 3, 2])
                logits = g.Add(logits, _select(module, each, distances.rows, logits, axis=2))
            with module.scope():
                logits = logits if visible is None else hide(module, visible, logits)
                return weigh(module, logits, value, width(query, 1))

        return attention


def _select(net: Net, each: Value, rows: Value, logits: Value, axis: int = 3) -> Value:
    """From the scores for every distance along `axis`, take the one of each pair of tokens."""
    with net.scope():
        return net.g.GatherElements(each, net.g.Expand(rows, net.g.Shape(logits)), axis=axis)


def _real_pairs(net: Net, text: Text) -> Value | None:
    """Whether query and key are both no padding. So padding attends to all keys alike."""
    if text.mask is None:
        return None
    keys = real_tokens(net, text.mask)
    return net.g.And(keys, net.g.Transpose(keys, perm=[0, 1, 3, 2]))


def _distances(net: Net, text: Text) -> Distances:
    g, config = net.g, net.config
    reach = config.integer("max_relative_positions")
    if reach < 1:
        reach = config.size("max_position_embeddings")
    buckets = config.integer("position_buckets") if config.knows("position_buckets") else 0
    indices = text.query_indices(net)
    shifted = g.Sub(g.Unsqueeze(g.Add(indices, reach), axes=[1]), indices)
    if buckets > 0:
        table = np.array(_bucket_rows(config, buckets, reach), np.int64)
        count, rows = 2 * buckets, g.Gather(table, clamped(net, shifted, 2 * reach), axis=0)
    else:
        count, rows = 2 * reach, clamped(net, shifted, 2 * reach - 1)
    vectors = net.weight("rel_embeddings.weight", [count, config.size("hidden_size")])
    if config.knows("norm_rel_ebd") and "layer_norm" in listed(config, "norm_rel_ebd"):
        vectors = layer_norm(net["LayerNorm"], vectors)
    return Distances(g.Unsqueeze(vectors, axes=[0]), rows)


def _bucket_rows(config: Config, buckets: int, reach: int) -> list[int]:
    """The row for each distance from -`reach` to `reach`.

    Each way, half of the buckets hold one distance, and the others widen geometrically.
    """
    near = buckets // 2
    if buckets % 2 or not 1 < near < reach - 1:
        config.refuse("position_buckets", f"it must be even, from 4, and below {2 * (reach - 1)}")
    check_table(reach, "relative positions")
    widest = exact_math.log_in_float32((reach - 1) / near)
    far = [
        near + math.ceil(exact_math.log_in_float32(distance / near) / widest * np.float32(near - 1))
        for distance in range(near + 1, reach + 1)
    ]
    ahead = [*range(1, near + 1), *far]
    signed = [*(-bucket for bucket in reversed(ahead)), 0, *ahead]
    return [min(max(buckets + bucket, 0), 2 * buckets - 1) for bucket in signed]

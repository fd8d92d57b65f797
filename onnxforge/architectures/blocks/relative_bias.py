"""A learned attention bias for each bucket of distances between two tokens, as T5 has it."""

from dataclasses import dataclass

import numpy as np

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.layers import embedding
from onnxforge.architectures.blocks.shapes import TO_THE_END
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net, check_table
from onnxforge.graph import Value

# A model holds the bucket of every distance up to its limit.
_FARTHEST = 1 << 16
# Keeps a distance at the start of a bucket inside it, however a runtime rounds its logarithm.
_JUST_BELOW_ONE = 0.9999


@dataclass(frozen=True)
class Buckets:
    """Near distances have a bucket each, and far ones share buckets that widen geometrically.

    Attributes:
        count: The number of buckets.
        max_distance: From this distance on, all share the last bucket.
        causal: Whether only earlier keys count. Otherwise later keys take half of the buckets.
    """

    count: int = 32
    max_distance: int = 128
    causal: bool = False

    def by_offset(self) -> list[int]:
        """The bucket of each key, from `max_distance` before the query to as far after it."""
        one_way = self.count if self.causal else self.count // 2
        check_table(self.max_distance, "relative positions")
        back = [self._bucket(distance, one_way) for distance in range(self.max_distance + 1)]
        ahead = [0 if self.causal else one_way + bucket for bucket in back[1:]]
        return [*reversed(back), *ahead]

    def _bucket(self, distance: int, count: int) -> int:
        near = count // 2
        if distance < near:
            return distance
        grown = exact_math.log_in_float32(distance / near)
        share = grown / np.float32(exact_math.log(self.max_distance / near))
        return min(near + int(share * np.float32(count - near)), count - 1)


def configured_buckets(
    config: Config,
    count_setting: str = "relative_attention_num_buckets",
    distance_setting: str = "relative_attention_max_distance",
    causal: bool = False,
) -> Buckets:
    """The buckets that these two settings describe."""
    count = config.size(count_setting)
    if count < 4:
        config.refuse(count_setting, "it must be at least 4")
    distance = config.size(distance_setting)
    if not count // 2 < distance <= _FARTHEST:
        config.refuse(
            distance_setting,
            f"it must be above half the number of buckets, and at most {_FARTHEST}",
        )
    return Buckets(count, distance, causal)


def relative_bias(net: Net, text: Text, buckets: Buckets, rows: int | None = None) -> Value:
    """The bias of [1, heads, queries, keys], from the embedding `net`.

    That has a row for each bucket, unless `rows` says that it has more.
    """
    if net.style == "export" and buckets == Buckets() and not text.cache.past:
        return _as_exported(net, text, buckets, rows or buckets.count)
    queries = net.g.Unsqueeze(text.query_indices(net), axes=[0, 2])
    return bias_between(net, queries, text.key_indices(net), buckets, rows)


def _as_exported(net: Net, text: Text, buckets: Buckets, rows: int) -> Value:
    """The bias by logarithms, in which onnxruntime knows T5's encoder with its usual buckets."""
    g, one_way, near = net.g, buckets.count // 2, buckets.count // 4
    places = text.key_indices(net)
    keys, queries = g.Unsqueeze(places, axes=[0]), g.Unsqueeze(places, axes=[1])
    offsets = g.Sub(keys, queries)
    distances = g.Abs(offsets)
    # torch casts the logarithm of zero to an integer, which ONNX leaves undefined.
    apart = g.Abs(g.Sub(keys, g.Where(g.Equal(keys, queries), -1, queries)))
    grown = g.Log(g.Div(g.Cast(apart, to=np.float32), near))
    share = g.Div(grown, exact_math.log(buckets.max_distance / near) * _JUST_BELOW_ONE)
    far = g.Add(g.Cast(g.Mul(share, one_way - near), to=np.int64), near)
    far = g.Min(far, g.ConstantOfShape(g.Shape(far), value=np.array([one_way - 1], np.int64)))
    ahead = g.Mul(g.Cast(g.Greater(offsets, 0), to=np.int64), one_way)
    indices = g.Add(ahead, g.Where(g.Less(distances, near), distances, far))
    looked_up = embedding(net, indices, rows, net.config.size("num_attention_heads"))
    bias = g.Unsqueeze(g.Transpose(looked_up, perm=[2, 0, 1]), axes=[0])
    return g.Slice(bias, [0], [TO_THE_END], [2])


def bias_between(
    net: Net, queries: Value, keys: Value, buckets: Buckets, rows: int | None = None
) -> Value:
    """`relative_bias` for any positions, which broadcast to [batch or 1, queries, keys]."""
    indices = bucket_indices(net, queries, keys, buckets)
    heads = net.config.size("num_attention_heads")
    return net.g.Transpose(embedding(net, indices, rows or buckets.count, heads), perm=[0, 3, 1, 2])


def bucket_indices(net: Net, queries: Value, keys: Value, buckets: Buckets) -> Value:
    """The bucket of the distance from each of these positions of queries to each of keys."""
    g, reach = net.g, buckets.max_distance
    offsets = g.Sub(g.Add(keys, reach), queries)
    table = np.array(buckets.by_offset(), np.int64)
    return g.Gather(table, clamped(net, offsets, 2 * reach), axis=0)


def clamped(net: Net, indices: Value, last: int) -> Value:
    """Indices held between 0 and `last`. Before opset 12, Clip takes only floats."""
    g = net.g
    if g.opset >= 12:
        return g.Clip(indices, 0, last)
    return g.Cast(g.Clip(g.Cast(indices, to=np.float32), 0, last), to=np.int64)

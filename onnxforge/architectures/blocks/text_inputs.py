"""What a model of text is given: its tokens, its cache, and what an encoder made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxforge.architectures.blocks.shapes import length
from onnxforge.architectures.net import Net
from onnxforge.graph import Value


class KeyValue(NamedTuple):
    """The keys and values of one layer, each [batch, heads, tokens, head size]."""

    key: Value
    value: Value


@dataclass(frozen=True)
class KeyValueCache:
    """The keys and values that come into a step, and those that it leaves, by layer.

    Layers take their turns in order. Without `past`, this is the first step.
    """

    past: Sequence[KeyValue] = ()
    past_cross: Sequence[KeyValue] = ()
    present: list[KeyValue] = field(default_factory=list)
    present_cross: list[KeyValue] = field(default_factory=list)

    def next_past(self) -> KeyValue | None:
        """The past keys and values of the next layer's self-attention."""
        return self.past[len(self.present)] if self.past else None

    def extend(self, net: Net, key: Value, value: Value) -> KeyValue:
        """The next layer's self-attention keys and values: the past ones, then these."""
        if past := self.next_past():
            key = net.g.Concat(past.key, key, axis=2)
            value = net.g.Concat(past.value, value, axis=2)
        self.present.append(KeyValue(key, value))
        return self.present[-1]

    def cross(self, project: Callable[[], KeyValue]) -> KeyValue:
        """The next layer's cross-attention keys and values: the past ones, or else projected."""
        layer = len(self.present_cross)
        self.present_cross.append(self.past_cross[layer] if self.past_cross else project())
        return self.present_cross[-1]


@dataclass
class LayerState:
    """A tensor of fixed size that a layer without attention takes, and then sets anew."""

    past: Value
    present: Value | None = None


@dataclass(frozen=True)
class Memory:
    """What cross-attention looks at. `states` is None when the cache stands in for it."""

    states: Value | None
    mask: Value | None = None


@dataclass(frozen=True)
class Text:
    """A batch of tokens.

    Attributes:
        ids: [batch, tokens].
        mask: [batch, past tokens + tokens], with 0 for padding. None lets every token count.
        positions: [batch, tokens]. None counts on from the past.
        token_types: [batch, tokens]. None is type 0.
        boxes: [batch, tokens, 4], the place of each token on a page.
        cache: The keys and values of earlier tokens.
        states: What layers keep in place of keys and values, by the layer's index and a name.
        memory: The encoder's side, for a decoder with cross-attention.
    """

    ids: Value
    mask: Value | None = None
    positions: Value | None = None
    token_types: Value | None = None
    boxes: Value | None = None
    cache: KeyValueCache = field(default_factory=KeyValueCache)
    states: Mapping[int, Mapping[str, LayerState]] = field(default_factory=dict)
    memory: Memory | None = None

    def query_indices(self, net: Net) -> Value:
        """The index of each new token in the whole sequence, [tokens]."""
        count = length(net, self.ids, 1)
        if not self.cache.past:
            return net.g.Range(0, count, 1)
        start = length(net, self.cache.past[0].key, 2)
        return net.g.Range(start, net.g.Add(start, count), 1)

    def key_indices(self, net: Net) -> Value:
        """The index of every token, past or new, [past tokens + tokens]."""
        count = length(net, self.ids, 1)
        if self.cache.past:
            count = net.g.Add(length(net, self.cache.past[0].key, 2), count)
        return net.g.Range(0, count, 1)

    def position_ids(self, net: Net) -> Value:
        """The position of each new token, [batch or 1, tokens]."""
        if self.positions is not None:
            return self.positions
        return net.g.Unsqueeze(self.query_indices(net), axes=[0])

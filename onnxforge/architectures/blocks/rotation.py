"""Rotary positions in each style: turning pairs of a head's values by an angle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.blocks.fusion import microsoft
from onnxforge.architectures.blocks.head_layout import as_tokens, split_heads
from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.blocks.shapes import sizes, width
from onnxforge.architectures.net import Net, check_table
from onnxforge.graph import Value
from onnxforge.system.limits import MAX_COMPUTED_ITEMS

_FEWEST_TABLE_ROWS = 512


@dataclass(frozen=True)
class Angles:
    """The arguments of `rotary`."""

    positions: Value
    speeds: Sequence[float] | Value
    interleaved: bool
    magnitude: float
    head_size: int

    @property
    def pairs(self) -> int:
        """How many pairs of a head turn."""
        return width(self.speeds) if isinstance(self.speeds, Value) else len(self.speeds)

    def attributes(self) -> dict[str, Any]:
        """The attributes of RotaryEmbedding, which the two domains name alike."""
        part = {"rotary_embedding_dim": 2 * self.pairs} if 2 * self.pairs < self.head_size else {}
        return {"interleaved": int(self.interleaved), **part}

    def of(self, net: Net, positions: Value) -> Value:
        """The angle of each pair at these positions, along a new last axis."""
        g, speeds = net.g, self.speeds
        column = g.Unsqueeze(g.Cast(positions, to=np.float32), axes=[-1])
        return g.Mul(column, speeds if isinstance(speeds, Value) else np.array(speeds, np.float32))


@dataclass(frozen=True)
class Rotary:
    """Turns pairs of a head's values by an angle that grows with the position."""

    angles: Angles
    cos: Value
    sin: Value

    def __call__(self, net: Net, x: Value) -> Value:
        """Rotate heads of [batch, heads, tokens, head size]."""
        g = net.g
        with net.scope():
            if net.style == "fused":
                net.use_style()
                cos, sin = (_for_each_text(net, wave, x) for wave in (self.cos, self.sin))
                return g.RotaryEmbedding(x, cos, sin, **self.angles.attributes())
            if net.style == "onnxruntime":
                return self._by_onnxruntime(net, x)
            if _turns_halves(net, self.angles):
                return self._by_halves(net, x)
            swapped = g.Gather(x, _layout(self.angles)[0], axis=3)
            return g.Add(g.Mul(x, self.cos), g.Mul(swapped, self.sin))

    def _by_halves(self, net: Net, x: Value) -> Value:
        g, pairs = net.g, self.angles.pairs
        net.use_style()
        is_whole = 2 * pairs == width(x)
        part = x if is_whole else g.Slice(x, [0], [2 * pairs], [3])
        first, second = g.Slice(part, [0], [pairs], [3]), g.Slice(part, [pairs], [2 * pairs], [3])
        swapped = g.Concat(g.Neg(second), first, axis=-1)
        turned = g.Add(g.Mul(part, self.cos), g.Mul(swapped, self.sin))
        if is_whole:
            return turned
        return g.Concat(turned, g.Slice(x, [2 * pairs], [width(x)], [3]), axis=-1)

    def _by_onnxruntime(self, net: Net, x: Value) -> Value:
        heads, tokens = width(x, 1), as_tokens(net, x)
        inputs = tokens, _for_each_text(net, self.angles.positions, tokens), self.cos, self.sin
        attributes = {"num_heads": heads, **self.angles.attributes()}
        turned = microsoft(net, "RotaryEmbedding", *inputs, like=tokens, **attributes)
        return split_heads(net, turned, heads)


def rotary(
    net: Net,
    positions: Value,
    speeds: Sequence[float] | Value,
    interleaved: bool = False,
    magnitude: float = 1.0,
    head_size: int | None = None,
) -> Rotary:
    """The rotation for positions of [batch or 1, tokens], with one pair for each of `speeds`.

    A pair is two neighbours if `interleaved`, and otherwise one value from each half of the
    rotated part. That part also grows by `magnitude`. The rest of a head stays as it is.
    """
    g = net.g
    angles = Angles(positions, speeds, interleaved, magnitude, head_size or net.config.head_size)
    if net.style == "onnxruntime":
        return _by_tables(net, angles)
    if net.style == "fused":
        return Rotary(angles, *_waves(net, angles.of(net, positions), magnitude))
    if _turns_halves(net, angles):
        half = angles.of(net, positions)
        both = g.Unsqueeze(g.Concat(half, half, axis=-1), axes=[1])
        return Rotary(angles, *_waves(net, both, magnitude))
    _, pairs, signs = _layout(angles)
    signed: Value | NDArray[Any]
    if isinstance(speeds, Value):
        signed = g.Mul(g.Gather(speeds, pairs, axis=0), signs)
    else:
        signed = np.array([*speeds, 0], np.float32)[pairs] * signs
    each = g.Mul(g.Unsqueeze(g.Cast(positions, to=np.float32), axes=[1, 3]), signed)
    return Rotary(angles, *_waves(net, each, np.where(signs, magnitude, 1)))


def _turns_halves(net: Net, angles: Angles) -> bool:
    return net.style == "export" and not angles.interleaved


def _layout(angles: Angles) -> tuple[list[int], list[int], NDArray[np.float32]]:
    """For each value of a head: its partner, its pair, and the sign of its angle, or else zero."""
    partners, pairs = list(range(angles.head_size)), [0] * angles.head_size
    signs = np.zeros(angles.head_size, np.float32)
    for pair in range(angles.pairs):
        first = 2 * pair if angles.interleaved else pair
        second = first + (1 if angles.interleaved else angles.pairs)
        partners[first], partners[second] = second, first
        pairs[first] = pairs[second] = pair
        # The negative angle gives the sine of the first the rotation's minus sign.
        signs[first], signs[second] = -1, 1
    return partners, pairs, signs


def _waves(net: Net, angles: Value, magnitude: float | NDArray[Any]) -> list[Value]:
    """The cosine and the sine, times `magnitude`, in the model's dtype."""
    waves = []
    for function in (net.g.Cos, net.g.Sin):
        wave = function(angles)
        if np.any(magnitude != 1):
            wave = net.g.Mul(wave, np.array(magnitude, np.float32))
        waves.append(cast(net, wave, net.dtype))
    return waves


def _by_tables(net: Net, angles: Angles) -> Rotary:
    """With cosines and sines by position, or by token if the speeds vary or positions never end."""
    g, config, speeds = net.g, net.config, angles.speeds
    if isinstance(speeds, Value) or not config.knows("max_position_embeddings"):
        positions = angles.positions
        waves = _waves(net, angles.of(net, g.Reshape(positions, [-1])), angles.magnitude)
        own_rows = g.Reshape(g.Range(0, g.Size(positions), 1), g.Shape(positions))
        return Rotary(replace(angles, positions=own_rows), *waves)
    rows = max(config.size("max_position_embeddings"), _FEWEST_TABLE_ROWS)
    check_table(rows * angles.pairs, "items in a rotary cache", MAX_COMPUTED_ITEMS)
    known: dict[object, int] = net.notes.setdefault("rotary tables", {})
    number = known.setdefault((*speeds, angles.magnitude), len(known))

    def table(name: str, function: np.ufunc) -> Value:
        def values() -> NDArray[Any]:
            each = np.arange(rows, dtype=np.float32)[:, None] * np.array(speeds, np.float32)
            return np.asarray(function(each, dtype=np.float64) * angles.magnitude, np.float32)

        name += f"_{number}" if number else ""
        return g.weight(name, net.dtype, [rows, angles.pairs], data=values)

    return Rotary(angles, table("cos_cache", np.cos), table("sin_cache", np.sin))


def _for_each_text(net: Net, shared: Value, batch: Value) -> Value:
    """`shared` with the first axis of `batch`, since RotaryEmbedding does not broadcast."""
    if shared.shape[0] is not None and shared.shape[0] == batch.shape[0]:
        return shared

    def expand() -> Value:
        rest = [1] * (len(shared.shape) - 1)
        return net.g.Expand(shared, net.g.Concat(sizes(net, batch, 0, 1), rest, axis=0))

    return net.once(("texts", id(shared)), expand)

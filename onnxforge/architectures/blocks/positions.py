"""Ways to tell attention where tokens are: rotation of the heads, and a bias by distance."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.graph import Value


def frequencies(size: int, base: float = 10000.0) -> list[float]:
    """The angle per position of each pair among `size` values, falling from 1 towards 1 / base."""
    return [exact_math.power(base, Fraction(-index, size)) for index in range(0, size, 2)]


@dataclass(frozen=True)
class Rotary:
    """Turns pairs of a head's values by an angle that grows with the position."""

    cos: Value
    sin: Value
    partners: Sequence[int]

    def __call__(self, net: Net, x: Value) -> Value:
        """Rotate heads of [batch, heads, tokens, head size]."""
        g = net.g
        with net.scope():
            swapped = g.Gather(x, list(self.partners), axis=3)
            return g.Add(g.Mul(x, self.cos), g.Mul(swapped, self.sin))


def rotary(
    net: Net, positions: Value, speeds: Sequence[float], interleaved: bool = False
) -> Rotary:
    """The rotation for positions of [batch or 1, tokens], with one pair for each of `speeds`.

    A pair is two neighbours if `interleaved`, and otherwise one value from each half of the
    rotated part. The rest of a head stays as it is.
    """
    g, pairs = net.g, len(speeds)
    partners = list(range(net.config.head_size))
    # The first of a pair takes the negative angle, which gives its sine the rotation's minus sign.
    signed = np.zeros(len(partners), np.float32)
    for pair, speed in enumerate(speeds):
        first, second = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + pairs)
        partners[first], partners[second] = second, first
        signed[first], signed[second] = -speed, speed
    angles = g.Mul(g.Unsqueeze(g.Cast(positions, to=np.float32), axes=[1, 3]), signed)
    return Rotary(
        cast(net, g.Cos(angles), net.dtype), cast(net, g.Sin(angles), net.dtype), partners
    )


def configured_speeds(config: Config) -> list[float]:
    """The speeds that `rope_theta`, `partial_rotary_factor` and `rope_scaling` ask for.

    transformers 5 keeps all three in `rope_parameters`.
    """
    name = "rope_parameters" if config.values.get("rope_parameters") else "rope_scaling"
    rope = config.section(name, _ROPE)
    if "factor" in rope.values and "rope_type" not in rope.values:
        config.refuse(name, "it has a factor, but no rope_type")

    def holder(setting: str) -> Config:
        return config if rope.get(setting) is None and config.knows(setting) else rope

    base = holder("rope_theta").number("rope_theta")
    if base == 0:
        holder("rope_theta").refuse("rope_theta", "it must be above zero")
    size = config.head_size
    if not config.knows("partial_rotary_factor"):
        for place in (config, rope):
            if place.values.get("partial_rotary_factor") not in (None, 1):
                place.refuse("partial_rotary_factor", "this architecture rotates whole heads")
    if holder("partial_rotary_factor").get("partial_rotary_factor") is not None:
        size = int(size * holder("partial_rotary_factor").number("partial_rotary_factor"))
    if size % 2 or size > config.head_size:
        config.refuse(
            "hidden_size",
            f"rotary positions would turn {size} of a head's {config.head_size} values, "
            "and they turn pairs",
        )
    rescale = rope.choice("rope_type", _SCALINGS)
    return [rescale(rope, speed) for speed in frequencies(size, base)]


def _stretched(rope: Config, speed: float) -> float:
    factor = rope.number("factor")
    if factor < 1:
        rope.refuse("factor", "it must be at least 1")
    return speed / factor


def _stretched_if_slow(rope: Config, speed: float) -> float:
    """Llama 3 slows the pairs that turn seldom within the trained length, and blends between."""
    turns = rope.size("original_max_position_embeddings") * speed / (2 * math.pi)
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if many <= few:
        rope.refuse("high_freq_factor", "it must be above low_freq_factor")
    kept = min(max((turns - few) / (many - few), 0.0), 1.0)
    return kept * speed + (1 - kept) * _stretched(rope, speed)


_SCALINGS: Mapping[str, Callable[[Config, float], float]] = {
    "default": lambda rope, speed: speed,
    "linear": _stretched,
    "llama3": _stretched_if_slow,
}
_ROPE = Schema(
    "rope",
    defaults={
        "rope_type": "default",
        "rope_theta": None,
        "partial_rotary_factor": None,
        "factor": None,
        "low_freq_factor": None,
        "high_freq_factor": None,
        "original_max_position_embeddings": None,
    },
    former_names={"type": "rope_type"},
)


def alibi_slopes(heads: int) -> list[float]:
    """How much each head prefers a key that is one token nearer.

    A power of two of heads gets a geometric series down to 1/256. Further heads take the slopes
    in between.
    """
    regular = 1 << (heads.bit_length() - 1)
    steps = [*range(2, 2 * regular + 1, 2), *range(1, 2 * (heads - regular), 2)]
    return [exact_math.power(2, Fraction(-4 * step, regular)) for step in steps]

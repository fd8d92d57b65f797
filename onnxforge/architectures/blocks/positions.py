"""Ways to tell attention where tokens are: rotation of the heads, and a bias by distance."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.config import Config, Schema


def frequencies(size: int, base: float = 10000.0) -> list[float]:
    """The angle per position of each pair among `size` values, falling from 1 towards 1 / base."""
    return [exact_math.power(base, Fraction(-index, size)) for index in range(0, size, 2)]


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

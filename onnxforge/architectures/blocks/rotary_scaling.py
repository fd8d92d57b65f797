"""The rotation that a model's settings ask for, with the scalings that stretch it to long texts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.positions import frequencies
from onnxforge.architectures.blocks.rotation import Rotary, rotary
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

FULL, SLIDING = "full_attention", "sliding_attention"

_LONGEST = "max_position_embeddings"
_TRAINED = "original_max_position_embeddings"
# transformers 5 keeps the base and the share of a head there too.
_SECTION_5 = "rope_parameters"
_ROPE = Schema(
    "rope",
    defaults={
        "rope_type": "default",
        "truncate": True,
        **dict.fromkeys(("rope_theta", "partial_rotary_factor", "factor", _TRAINED)),
        **dict.fromkeys(("low_freq_factor", "high_freq_factor", "short_factor", "long_factor")),
        **dict.fromkeys(("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim")),
    },
    only={"short_mscale": (None,), "long_mscale": (None,)},
    former_names={"type": "rope_type"},
)


class _ScaledSpeeds(NamedTuple):
    speeds: Sequence[float] | Value
    magnitude: float = 1.0


@dataclass(frozen=True)
class _Unscaled:
    """What a scaling starts from. `rope` is its section of the settings."""

    net: Net
    rope: Config
    positions: Value
    base: float
    speeds: Sequence[float]

    def length(self) -> Value:
        """One more than the last position in the batch, as a float32 scalar."""
        g = self.net.g
        return g.Add(g.ReduceMax(g.Cast(self.positions, to=np.float32), keepdims=0), 1.0)


def rope_settings(config: Config, layer_type: str | None = None) -> Config:
    """The section that describes the scaling, which some models have for each type of layer."""
    name = _SECTION_5 if config.values.get(_SECTION_5) else "rope_scaling"
    # An absent section has a default in some models.
    rope = config.with_values(**{name: config.stated(name)}).section(name, _ROPE)
    is_nested = bool({FULL, SLIDING} & rope.values.keys())
    if is_nested != (name == _SECTION_5 and layer_type is not None):
        wanted = "no section" if is_nested else "a section"
        config.refuse(name, f"this architecture takes {wanted} for each type of layer")
    if is_nested and layer_type is not None:
        rope = rope.section(layer_type, _ROPE)
    if "factor" in rope.values and "rope_type" not in rope.values:
        config.refuse(name, "it has a factor, but no rope_type")
    return rope


def configured_rotation(net: Net, positions: Value, rope: Config | None = None) -> Rotary:
    """The rotation that `rope_theta`, `partial_rotary_factor` and the section `rope` ask for."""
    config = net.config
    rope = rope or rope_settings(config)

    def holder(setting: str) -> Config:
        return config if rope.get(setting) is None and config.knows(setting) else rope

    base = holder("rope_theta").positive("rope_theta")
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
    speeds, magnitude = rescale(_Unscaled(net, rope, positions, base, frequencies(size, base)))
    return rotary(net, positions, speeds, magnitude=magnitude)


def yarn_magnitude(rope: Config, strength: float = 1.0) -> float:
    """By how much YaRN enlarges queries and keys, to keep attention as sharp on a longer text."""
    return 1 + 0.1 * strength * exact_math.log(_factor(rope))


def _factor(rope: Config) -> float:
    if rope.number("factor") < 1:
        rope.refuse("factor", "it must be at least 1")
    return rope.number("factor")


def _number_or(rope: Config, name: str, default: float) -> float:
    """A setting for which null and zero both stand for the default."""
    return rope.number(name) if rope.get(name) else default


def _linear(plain: _Unscaled) -> _ScaledSpeeds:
    return _ScaledSpeeds([speed / _factor(plain.rope) for speed in plain.speeds])


def _blended(rope: Config, speed: float, kept: float) -> float:
    """The speed as it is where `kept` is 1 or more, and slowed fully where it is 0 or less."""
    kept = min(max(kept, 0.0), 1.0)
    return kept * speed + (1 - kept) * (speed / _factor(rope))


def _llama3(plain: _Unscaled) -> _ScaledSpeeds:
    """Slow the pairs that turn seldom within the trained length, and blend by their turns."""
    rope = plain.rope
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if many <= few:
        rope.refuse("high_freq_factor", "it must be above low_freq_factor")

    def scaled(speed: float) -> float:
        turns = rope.size(_TRAINED) * speed / (2 * math.pi)
        return _blended(rope, speed, (turns - few) / (many - few))

    return _ScaledSpeeds([scaled(speed) for speed in plain.speeds])


def _yarn(plain: _Unscaled) -> _ScaledSpeeds:
    """Slow the pairs that turn seldom within the trained length, and blend by their index."""
    rope, pairs = plain.rope, len(plain.speeds)
    trained = rope.size(_TRAINED) if rope.get(_TRAINED) else plain.net.config.size(_LONGEST)
    if plain.base == 1:
        rope.refuse("rope_type", "it needs a rope_theta other than 1")

    def pair_with(turns: float) -> float:
        return pairs * exact_math.log(trained / (2 * math.pi * turns)) / exact_math.log(plain.base)

    first = pair_with(_number_or(rope, "beta_fast", 32))
    last = pair_with(_number_or(rope, "beta_slow", 1))
    if rope.flag("truncate"):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    span = (last - first) or 0.001
    speeds = [
        _blended(rope, speed, 1 - (pair - first) / span) for pair, speed in enumerate(plain.speeds)
    ]
    if rope.get("attention_factor") is not None:
        return _ScaledSpeeds(speeds, rope.number("attention_factor"))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        own, shared = (yarn_magnitude(rope, rope.number(n)) for n in ("mscale", "mscale_all_dim"))
        return _ScaledSpeeds(speeds, own / shared)
    return _ScaledSpeeds(speeds, yarn_magnitude(rope))


def _dynamic(plain: _Unscaled) -> _ScaledSpeeds:
    """Raise the base once a text is longer than the trained length, and the more the longer."""
    g, pairs, trained = plain.net.g, len(plain.speeds), plain.net.config.size(_LONGEST)
    if pairs < 2:
        plain.rope.refuse("rope_type", "it needs at least four turned values in a head")
    excess = g.Relu(g.Sub(plain.length(), float(trained)))
    stretch = g.Add(g.Mul(excess, _factor(plain.rope) / trained), 1.0)
    # The first pair keeps its speed, and the last is slowed by the whole stretch.
    exponents = np.array([-pair / (pairs - 1) for pair in range(pairs)], np.float32)
    return _ScaledSpeeds(g.Mul(g.Pow(stretch, exponents), np.array(plain.speeds, np.float32)))


def _longrope(plain: _Unscaled) -> _ScaledSpeeds:
    """Slow each pair by a factor of its own, from another list once past the trained length."""
    g, config, rope = plain.net.g, plain.net.config, plain.rope
    is_version_5 = rope.prefix.removeprefix(config.prefix).startswith(_SECTION_5)
    longest, is_outside = config.size(_LONGEST), config.stated(_TRAINED) is not None
    if is_outside:
        trained = config.with_values(**{_TRAINED: config.stated(_TRAINED)}).size(_TRAINED)
    else:
        # transformers 4 does not read it inside the section.
        trained = rope.size(_TRAINED, if_null=longest) if is_version_5 else longest
    short, long = (_slowed(plain, name) for name in ("short_factor", "long_factor"))
    speeds = g.Where(g.Greater(plain.length(), float(trained)), long, short)
    if rope.get("attention_factor") is not None:
        return _ScaledSpeeds(speeds, rope.number("attention_factor"))
    by_lengths = rope.get("factor") is None if is_version_5 else is_outside
    factor = longest / trained if by_lengths else rope.number("factor")
    if factor <= 1:
        return _ScaledSpeeds(speeds)
    if trained == 1:
        rope.refuse("rope_type", "it needs a trained length above 1")
    return _ScaledSpeeds(speeds, math.sqrt(1 + exact_math.log(factor) / exact_math.log(trained)))


def _slowed(plain: _Unscaled, name: str) -> NDArray[np.float32]:
    factors, pairs = plain.rope.get(name), len(plain.speeds)
    is_list = isinstance(factors, list) and len(factors) == pairs
    if not is_list or not all(type(x) in (int, float) and 0 < x < 1e30 for x in factors):
        plain.rope.refuse(name, f"it must be a list of {pairs} positive numbers, one for each pair")
    return np.array(np.divide(plain.speeds, np.array(factors, float)), np.float32)


_SCALINGS: Mapping[str, Callable[[_Unscaled], _ScaledSpeeds]] = {
    "default": lambda plain: _ScaledSpeeds(plain.speeds),
    "dynamic": _dynamic,
    "linear": _linear,
    "llama3": _llama3,
    "longrope": _longrope,
    "yarn": _yarn,
}

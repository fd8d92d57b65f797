"""Chooses the random generator that takes the place of a float tensor."""

import math

import numpy as np

from onnxforge.tensors.lazy_tensor import LazyTensor
from onnxforge.tensors.seeded import Distribution

MIN_ELEMENTS = 64
"""A smaller tensor takes little more room than its generator, and is often a setting, not data."""

ATTRIBUTES = {"RandomNormal": ("mean", "scale"), "RandomUniform": ("low", "high")}
"""Each generator's two parameters. Both operators have the defaults 0 and 1 for them."""

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def fit(stored: LazyTensor) -> Distribution | None:
    """Return the generator that takes the tensor's place, or None if the tensor must stay."""
    if stored.dtype.kind != "float" or stored.count < MIN_ELEMENTS:
        return None
    low, high, mean, squares, seen = math.inf, -math.inf, 0.0, 0.0, 0
    for block in stored.blocks():
        with np.errstate(invalid="ignore"):
            values = block.astype(np.float64)
        least, most = float(values.min()), float(values.max())
        # A generator's parameters are float32, and none gives NaN or an infinity.
        if not -_FLOAT32_MAX <= least <= most <= _FLOAT32_MAX:
            return None
        low, high = min(low, least), max(high, most)
        # Deviations from each block's own mean, so that a large mean costs no precision.
        shift = float(values.mean()) - mean
        values -= mean + shift
        total = seen + values.size
        squares += float(np.square(values, out=values).sum())
        squares += shift**2 * seen * values.size / total
        mean, seen = mean + shift * values.size / total, total
    if low < 0 < high:
        deviation = math.sqrt(squares / seen)
        return Distribution("RandomNormal", mean, deviation) if np.float32(deviation) else None
    inner_low, inner_high = _float32_above(low), -_float32_above(-high)
    # Two float64 can be so close that no float32 lies between them.
    return Distribution("RandomUniform", inner_low, inner_high) if inner_low <= inner_high else None


def _float32_above(number: float) -> float:
    """Return the least float32 that is not below `number`."""
    rounded = np.float32(number)
    return float(
        np.nextafter(rounded, np.float32(math.inf)) if float(rounded) < number else rounded
    )

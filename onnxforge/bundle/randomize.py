"""Stands a random generator in for a float tensor, and draws from one without a runtime."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxforge.bundle.stored import BLOCK_ELEMENTS, Stored
from onnxforge.system.payloads import StreamedPayload
from onnxforge.tensors.dtypes import DType
from onnxforge.tensors.encoding import encode
from onnxforge.tensors.seeded import bit_stream

MIN_ELEMENTS = 64
"""A smaller tensor takes little more room than its generator, and is often a setting, not data."""

ATTRIBUTES = {"RandomNormal": ("mean", "scale"), "RandomUniform": ("low", "high")}
"""Each generator's two parameters. Both operators have the defaults 0 and 1 for them."""

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Distribution:
    """A generator's operator, and its two parameters."""

    operator: str
    first: float
    second: float


def fit(stored: Stored) -> Distribution | None:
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


def draw(
    distribution: Distribution, seed: float, name: str, dtype: DType, shape: tuple[int, ...]
) -> Stored:
    """Return a tensor that is drawn as it is read. The same seed and name give the same values."""
    count = math.prod(shape)
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]

    def produce() -> Iterator[memoryview]:
        # With the name, because onnx-diagnostic gives all its tensors the same seed.
        generator = np.random.Generator(bit_stream(int(np.float32(seed).view(np.uint32)), name))
        for start in range(0, count, BLOCK_ELEMENTS):
            values = _sample(generator, distribution, min(BLOCK_ELEMENTS, count - start))
            # Past its largest number, a narrow float has an infinity or NaN.
            np.clip(values, float(limits.min), float(limits.max), out=values)
            yield encode(values.astype(dtype.numpy))

    return Stored(dtype, shape, StreamedPayload(dtype.raw_size(count), produce))


def _sample(
    generator: "np.random.Generator", distribution: Distribution, count: int
) -> NDArray[Any]:
    first, second = distribution.first, distribution.second
    if distribution.operator == "RandomNormal":
        return first + second * generator.standard_normal(count)
    return first + (second - first) * generator.random(count)

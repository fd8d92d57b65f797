"""The few coarse numbers that a stripped tensor keeps, so that restored values resemble it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.tensors.encoding import decode
from onnxforge.tensors.lazy_tensor import LazyTensor

# The sample is this many runs of this many elements, spread over the tensor.
_RUNS = 8
_RUN_LENGTH = 512
# With fewer values than this, a mean and a deviation would say too much about each.
_FEW = 32


@dataclass(frozen=True)
class Statistics:
    """Roughly how a tensor's values lie. `sign` is 1 or -1 if none has the other sign, else 0."""

    mean: float
    std: float
    sign: int


def measure(tensor: LazyTensor) -> Statistics | None:
    """Return the statistics of a bounded sample, or None if it has no finite value."""
    values = sample(tensor)
    values = values[np.isfinite(values)]
    if values.size == 0:
        return None
    low, high = float(values.min()), float(values.max())
    sign = 1 if low >= 0 else -1 if high <= 0 else 0
    if low == high == 0:
        return Statistics(0.0, 0.0, sign)
    # Working in units of the largest value keeps the squares from overflowing.
    unit = math.ldexp(1, math.frexp(max(-low, high))[1] - 1)
    values /= unit
    mean = float(values.sum()) / values.size
    rms = math.sqrt(float(np.square(values).sum()) / values.size)
    if values.size < _FEW:
        size = _round_to_bits(rms, 1)
        mean, std = sign * size, size / 4 if sign else size
    else:
        mean, std = _coarse(mean, rms, is_float=tensor.dtype.kind not in ("int", "uint"))
    if not math.isfinite(mean * unit + std * unit):
        return None
    return Statistics(mean * unit, std * unit, sign)


def _coarse(mean: float, rms: float, *, is_float: bool) -> tuple[float, float]:
    # The floor hides the value of a tensor whose elements are all alike. Quantized values can
    # truly lie close around a large zero point, so theirs is lower.
    floor = rms / 8 if is_float else rms / 32
    std = _round_to_bits(max(math.sqrt(max(rms * rms - mean * mean, 0)), floor), 2)
    step = _round_to_bits(max(std / 4, floor), 1)
    # A mean that is too large adds up over a layer's inputs, so a slight one counts as none.
    return (0.0 if abs(mean) < step else round(mean / step) * step), std


def _round_to_bits(value: float, bits: int) -> float:
    """Round to so many significant binary digits: one gives a power of two."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2**bits), exponent - bits)


def sample(tensor: LazyTensor) -> NDArray[np.float64]:
    """Return all values of a small tensor, or a few thousand from all over a large one."""
    payload, dtype, count = tensor.payload, tensor.dtype, tensor.count
    if count <= _RUNS * _RUN_LENGTH:
        values: NDArray[Any] = decode(payload.read(), dtype, [count])
    else:
        # A run starts at a multiple of eight elements, which is a whole byte for any width.
        starts = [(count - _RUN_LENGTH) * run // (_RUNS - 1) // 8 * 8 for run in range(_RUNS)]
        runs = [payload.read(dtype.raw_size(at), dtype.raw_size(_RUN_LENGTH)) for at in starts]
        values = decode(b"".join(runs), dtype, [_RUNS * _RUN_LENGTH])
    if dtype.kind == "complex":
        values = values.view(values.real.dtype)
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)

"""The few coarse numbers that a stripped tensor keeps, so that restored values resemble it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxforge.tensors.dtypes import DType
from onnxforge.tensors.encoding import decode
from onnxforge.tensors.lazy_tensor import LazyTensor

# The sample is this many runs of this many elements, spread over the tensor.
_RUNS = 8
_RUN_LENGTH = 512
SAMPLE_SIZE = _RUNS * _RUN_LENGTH
# With fewer values than this, a mean and a deviation would say too much about each.
_FEW = 32

_Moments = NDArray[Any]


class Statistics(NamedTuple):
    """Roughly how a tensor's values lie. `sign` is 1 or -1 if none has the other sign, else 0."""

    mean: float
    std: float
    sign: int


def measure(tensor: LazyTensor) -> Statistics | None:
    """Return the statistics of a bounded sample, or None if it has no finite value."""
    values = sample(tensor)
    values = values[np.isfinite(values)]
    return measure_rows(values[None], tensor.dtype)[0] if values.size else None


def measure_rows(rows: NDArray[np.float64], dtype: DType) -> list[Statistics | None]:
    """Return the statistics of each row of finite values, or None where they overflow."""
    low, high = rows.min(axis=1), rows.max(axis=1)
    sign = np.where(low >= 0, 1, np.where(high <= 0, -1, 0))
    # Working in units of the largest value keeps the squares from overflowing.
    unit = np.ldexp(1.0, np.frexp(np.maximum(-low, high))[1] - 1)
    count = rows.shape[1]
    with np.errstate(all="ignore"):
        rows = rows / unit[:, None]
        rms = np.sqrt(np.square(rows).sum(axis=1) / count)
        if count < _FEW:
            size = _round_to_bits(rms, 1)
            mean, std = sign * size, np.where(sign, size / 4, size)
        else:
            is_float = dtype.kind not in ("int", "uint")
            mean, std = _coarse(rows.sum(axis=1) / count, rms, is_float=is_float)
        mean, std = mean * unit, std * unit
        finite = np.isfinite(mean + std).tolist()
    found = map(Statistics, mean.tolist(), std.tolist(), sign.tolist())
    return [each if is_finite else None for each, is_finite in zip(found, finite, strict=True)]


def _coarse(mean: _Moments, rms: _Moments, *, is_float: bool) -> tuple[_Moments, _Moments]:
    # The floor hides the value of a tensor whose elements are all alike. Quantized values can
    # truly lie close around a large zero point, so theirs is lower.
    floor = rms / 8 if is_float else rms / 32
    std = _round_to_bits(np.maximum(np.sqrt(np.maximum(rms * rms - mean * mean, 0)), floor), 2)
    step = _round_to_bits(np.maximum(std / 4, floor), 1)
    # A mean that is too large adds up over a layer's inputs, so a slight one counts as none.
    is_slight = (np.abs(mean) < step) | (rms == 0)
    return np.where(is_slight, 0.0, np.rint(mean / step) * step), std


def _round_to_bits(values: _Moments, bits: int) -> _Moments:
    """Round to so many significant binary digits: one gives a power of two."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fraction * 2**bits), exponent - bits))


def sample(tensor: LazyTensor) -> NDArray[np.float64]:
    """Return all values of a small tensor, or a few thousand from all over a large one."""
    payload, dtype, count = tensor.payload, tensor.dtype, tensor.count
    if count <= SAMPLE_SIZE:
        values: NDArray[Any] = decode(payload.read(), dtype, [count])
    else:
        # A run starts at a multiple of eight elements, which is a whole byte for any width.
        starts = [(count - _RUN_LENGTH) * run // (_RUNS - 1) // 8 * 8 for run in range(_RUNS)]
        runs = [payload.read(dtype.raw_size(at), dtype.raw_size(_RUN_LENGTH)) for at in starts]
        values = decode(b"".join(runs), dtype, [SAMPLE_SIZE])
    if dtype.kind == "complex":
        values = values.view(values.real.dtype)
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)

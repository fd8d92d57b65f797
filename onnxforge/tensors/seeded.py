"""Pseudo-random tensors that depend only on a seed and a name, on any machine.

The values come from PCG64's raw bits, which numpy keeps stable, through single IEEE operations.
Any change here changes the bytes of users' models.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.system.payloads import Payload, StreamedPayload
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.tensors.encoding import decode, encode

DEFAULT_SEED = 42

_BLOCK_ELEMENTS = 2**16


def bit_stream(seed: int, name: str) -> "np.random.PCG64":
    """Return the stream of random bits that belongs to this seed and name."""
    key = hashlib.sha256(f"{seed}\0{name}".encode("utf-8", "surrogatepass")).digest()
    return np.random.PCG64(int.from_bytes(key, "little"))


def fan_in(shape: Sequence[int]) -> int:
    """Return how many inputs a weight sums: as MatMul has it up to rank 2, as Conv above."""
    return max(math.prod(shape[:1] if len(shape) <= 2 else shape[1:]), 1)


def weight_bound(inputs_summed: int) -> float:
    """Return the b for which weights uniform in ±b keep the variance of what they sum."""
    return math.sqrt(3 / inputs_summed)


def uniform(
    seed: int, name: str, dtype: Any, shape: Sequence[int], low: float, high: float
) -> Payload:
    """Return values spread evenly from `low` to `high`, computed as they are read.

    For integers both ends are included. A complex number gets each of its parts from the range.
    """
    element_type = dtype_of(dtype)
    if element_type.kind == "string":
        raise ForgeError(f"'{name}': there are no seeded values for strings")
    if not low <= high:
        raise ForgeError(f"'{name}': the range from {low} to {high} is empty")
    count = math.prod(shape)

    def produce() -> Iterator[memoryview]:
        stream = bit_stream(seed, name)
        for start in range(0, count, _BLOCK_ELEMENTS):
            yield encode(draw(stream, element_type, min(count - start, _BLOCK_ELEMENTS), low, high))

    return StreamedPayload(element_type.raw_size(count), produce)


def uniform_array(
    seed: int, name: str, dtype: Any, shape: Sequence[int], low: float, high: float
) -> NDArray[Any]:
    """Return the values of `uniform` as an array."""
    return decode(uniform(seed, name, dtype, shape, low, high).read(), dtype_of(dtype), shape)


def draw(
    stream: "np.random.PCG64", dtype: DType, count: int, low: float, high: float
) -> NDArray[Any]:
    """Take the next `count` uniform values from `stream`."""
    if dtype.kind == "complex":
        part = dtype_of(np.float32 if dtype.bits == 64 else np.float64)
        return draw(stream, part, 2 * count, low, high).view(dtype.numpy)
    if dtype.kind != "float":
        return _draw_integers(stream, count, math.ceil(low), math.floor(high)).astype(dtype.numpy)
    # 24 bits convert to float32 exactly. Narrower floats are these values, rounded.
    halves = stream.random_raw((count + 1) // 2).view(np.uint32)[:count]
    halves >>= 8
    working = np.float64 if dtype.bits == 64 else np.float32
    values: NDArray[Any] = halves.view(np.int32).astype(working)
    values *= working((high - low) / 2**24)
    values += working(low)
    return values.astype(dtype.numpy, copy=False)


def _draw_integers(stream: "np.random.PCG64", count: int, low: int, high: int) -> NDArray[np.int64]:
    if low > high:
        raise ForgeError("the range of seeded values holds no whole number")
    words = stream.random_raw(count)
    if high - low + 1 < 2**64:
        words %= np.uint64(high - low + 1)
    words += np.uint64(low % 2**64)
    return words.view(np.int64)

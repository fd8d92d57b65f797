"""Pseudo-random tensors that depend only on a seed and a name.

There are three fills. They cannot be merged, since any change here changes users' bytes:

- `sequential_uniform` gives the weights and test data of recipes.
- `BlockwiseUniform` gives restored weights.
- `random_operator_values` gives the random tensors of a bundle.

The first two come from PCG64's raw bits, which numpy keeps stable, through single IEEE operations,
so they are the same on any machine. The third uses numpy's distributions.
"""

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.system.allocator import keep_freed_memory
from onnxforge.system.payloads import Buffer, Payload, StreamedPayload
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.tensors.encoding import decode, encode
from onnxforge.tensors.lazy_tensor import BLOCK_ELEMENTS

DEFAULT_SEED = 42

_DRAWN_AT_ONCE = 2**16
# In `BlockwiseUniform`, each run of this many elements has a stream of its own.
_STREAM_ELEMENTS = 2**17
# There, narrow dtypes pick from this many values, which is several times quicker than converting.
_LEVELS = 2**12


def bit_stream(seed: int, name: str) -> "np.random.PCG64":
    """Return the stream of random bits that belongs to this seed and name."""
    return np.random.PCG64(_entropy(seed, name))


def _entropy(seed: int, name: str) -> Any:
    key = hashlib.sha256(f"{seed}\0{name}".encode("utf-8", "surrogatepass")).digest()
    # The seed is the key as a number. numpy is slow to cut that into words, and drops high zeros.
    return np.frombuffer(key, np.uint32) if any(key[-4:]) else int.from_bytes(key, "little")


def fan_in(shape: Sequence[int]) -> int:
    """Return how many inputs a weight sums: as MatMul has it up to rank 2, as Conv above."""
    return max(math.prod(shape[:1] if len(shape) <= 2 else shape[1:]), 1)


def weight_bound(inputs_summed: int) -> float:
    """Return the b for which weights uniform in ±b keep the variance of what they sum."""
    return math.sqrt(3 / inputs_summed)


def sequential_uniform(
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
        for start in range(0, count, _DRAWN_AT_ONCE):
            yield encode(_draw(stream, element_type, min(count - start, _DRAWN_AT_ONCE), low, high))

    return StreamedPayload(element_type.raw_size(count), produce)


def uniform_array(
    seed: int, name: str, dtype: Any, shape: Sequence[int], low: float, high: float
) -> NDArray[Any]:
    """Return the values of `sequential_uniform` as an array."""
    payload = sequential_uniform(seed, name, dtype, shape, low, high)
    return decode(payload.read(), dtype_of(dtype), shape)


def _draw(
    stream: "np.random.PCG64", dtype: DType, count: int, low: float, high: float
) -> NDArray[Any]:
    """Take the next `count` uniform values from `stream`."""
    if dtype.kind == "complex":
        part = dtype_of(np.float32 if dtype.bits == 64 else np.float64)
        return _draw(stream, part, 2 * count, low, high).view(dtype.numpy)
    if dtype.kind != "float":
        return _draw_integers(stream, count, math.ceil(low), math.floor(high)).astype(dtype.numpy)
    return _as_floats(stream.random_raw((count + 1) // 2), dtype, count, low, high)


def _as_floats(
    words: NDArray[np.uint64], dtype: DType, count: int, low: Any, high: Any
) -> NDArray[Any]:
    """Turn each row of random words into `count` values. The bounds may be columns."""
    # 24 bits convert to float32 exactly. Narrower floats are these values, rounded.
    halves = words.view(np.uint32)[..., :count]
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


class BlockwiseUniform(Payload):
    """Values spread evenly over a range. Any part can be made without what precedes it."""

    def __init__(
        self, seed: int, name: str, dtype: DType, count: int, bounds: tuple[float, float]
    ) -> None:
        self._seed, self._name, self._dtype, self._count = seed, name, dtype, count
        self._bounds = bounds
        self.size = dtype.raw_size(count)

    def chunks(self) -> Iterator[Buffer]:
        keep_freed_memory()
        return map(self._block, range(-(-self._count // _STREAM_ELEMENTS)))

    def read(self, start: int = 0, length: int | None = None) -> Buffer:
        step, stop = self._dtype.raw_size(_STREAM_ELEMENTS), self._stop(start, length)
        data = b"".join(map(self._block, range(start // step, -(-stop // step))))
        return memoryview(data)[start % step :][: max(stop - start, 0)]

    @staticmethod
    def read_alike(payloads: Sequence["BlockwiseUniform"]) -> list[bytes]:
        """Read payloads of one dtype and count. Small ones take far less time together."""
        from onnxforge.tensors.seed_states import pcg64_streams  # It loads numpy.random.

        dtype, count = payloads[0]._dtype, payloads[0]._count
        if dtype.kind != "float" or dtype.bits <= 16 or count > _STREAM_ELEMENTS:
            return [bytes(each.read()) for each in payloads]
        streams = pcg64_streams(_entropy(each._seed, each._stream_name(0)) for each in payloads)
        words = np.array([stream.random_raw((count + 1) // 2) for stream in streams])
        bounds = np.array([each._bounds for each in payloads], np.float64)
        rows = _as_floats(words, dtype, count, bounds[:, :1], bounds[:, 1:])
        return [row.tobytes() for row in rows]

    def _stream_name(self, index: int) -> str:
        return f"{self._name}\0{index}"

    def _block(self, index: int) -> memoryview:
        stream = bit_stream(self._seed, self._stream_name(index))
        count = min(_STREAM_ELEMENTS, self._count - index * _STREAM_ELEMENTS)
        if self._dtype.bits > 16:
            return encode(_draw(stream, self._dtype, count, *self._bounds))
        words = stream.random_raw(-(-count // 4)).view(np.uint16)[:count]
        words &= _LEVELS - 1
        return encode(_levels(self._dtype, self._bounds).take(words, mode="wrap"))


@functools.lru_cache(maxsize=16)
def _levels(dtype: DType, bounds: tuple[float, float]) -> NDArray[Any]:
    """Values at even steps over a range, which for integers includes both ends."""
    low, high = bounds
    shares = (np.arange(_LEVELS) + 0.5) / _LEVELS
    if dtype.kind == "float":
        return (low + shares * (high - low)).astype(np.float32).astype(dtype.numpy)
    return np.floor(low + shares * (high - low + 1)).astype(np.int32).astype(dtype.numpy)


@dataclass(frozen=True)
class Distribution:
    """RandomNormal with its mean and scale, or RandomUniform with its low and high."""

    operator: str
    first: float
    second: float


def random_operator_values(
    seed: float, name: str, dtype: DType, shape: Sequence[int], distribution: Distribution
) -> Payload:
    """Return floats that such an operator might give, computed as they are read."""
    count = math.prod(shape)
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    first, second = distribution.first, distribution.second

    def produce() -> Iterator[memoryview]:
        # With the name, because onnx-diagnostic gives all its tensors the same seed.
        generator = np.random.Generator(bit_stream(int(np.float32(seed).view(np.uint32)), name))
        for start in range(0, count, BLOCK_ELEMENTS):
            size = min(BLOCK_ELEMENTS, count - start)
            if distribution.operator == "RandomNormal":
                values = first + second * generator.standard_normal(size)
            else:
                values = first + (second - first) * generator.random(size)
            # Past its largest number, a narrow float has an infinity or NaN.
            np.clip(values, float(limits.min), float(limits.max), out=values)
            yield encode(values.astype(dtype.numpy))

    return StreamedPayload(dtype.raw_size(count), produce)

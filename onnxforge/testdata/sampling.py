"""Draws seeded values for an input, within what its users need and as its name suggests."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxforge import inference
from onnxforge.tensors.dtypes import DTYPES, DType
from onnxforge.tensors.seeded import bit_stream, uniform_array
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.testdata.value_range import POSITIVE, ValueRange

Style = Literal["varied", "ones", "zeros"]
"""Plain values are for a second try, where an operator that we do not know refused the first."""

CONTAINER_LENGTH = 3
_INTEGER_SPAN = 9
_MAX_SHUFFLED = 2**20
_SAMPLE_RATE = 16000


@dataclass(frozen=True)
class Drawing:
    """What the inputs of one run have in common."""

    seed: int
    style: Style = "varied"
    sequence_length: int = 1
    past_length: int = 0

    def value(self, name: str, kind: inference.ValueFacts, need: ValueRange) -> RuntimeValue:
        """Return a value of a type whose sizes are all known."""
        element = kind.element or inference.UNKNOWN
        if kind.kind == "optional":
            return self.value(name, element, need)
        if kind.kind == "tensor":
            return self._tensor(name, DTYPES[kind.dtype], sizes_of(kind), need)
        items = [self.value(f"{name}[{i}]", element, need) for i in range(CONTAINER_LENGTH)]
        if kind.kind == "sequence":
            return items
        key = str if DTYPES[kind.dtype].kind == "string" else int
        return {key(index): item for index, item in enumerate(items)}

    def _tensor(
        self, name: str, dtype: DType, shape: tuple[int, ...], need: ValueRange
    ) -> NDArray[Any]:
        if dtype.kind == "string":
            # Digits, since a Cast can read those too.
            digits = uniform_array(self.seed, name, np.int64, shape, 0, _INTEGER_SPAN)
            return digits.astype(str).astype(object)
        allowed = _representable(dtype).meet(need)
        if dtype.kind not in ("float", "complex"):
            allowed = _whole_numbers(allowed, dtype)
        if need.full and allowed.high < math.inf:
            return filled(allowed.high, dtype, shape)
        if self.style != "varied":
            return filled(np.clip(self.style == "ones", allowed.low, allowed.high), dtype, shape)
        if need.last_axis and shape[-1:] == (len(need.last_axis),):
            return self._index_tuples(name, shape, need).astype(dtype.numpy)
        if need.distinct and need.high < math.inf:
            offsets = self._shuffled(name, shape, int(allowed.high - allowed.low) + 1)
            return (offsets + int(allowed.low)).astype(dtype.numpy)
        for pattern, kinds, customary in _CUSTOMS:
            if dtype.kind in kinds and re.search(pattern, name, re.IGNORECASE):
                usual = customary(self, shape)
                if not isinstance(usual, ValueRange):
                    return filled(np.clip(usual, allowed.low, allowed.high), dtype, shape)
                need, allowed = need.meet(usual), allowed.meet(usual)
                break
        low, high = _spread(dtype, need, allowed)
        return np.array(uniform_array(self.seed, name, dtype, shape, low, high))

    def _shuffled(self, name: str, shape: tuple[int, ...], count: int) -> NDArray[np.int64]:
        """Return numbers below `count` that repeat along no axis, where there are enough."""
        keys = bit_stream(self.seed, name).random_raw(min(count, _MAX_SHUFFLED))
        order = np.argsort(keys, kind="stable")
        if math.prod(shape) <= order.size:
            return order[: math.prod(shape)].reshape(shape)
        return np.asarray(order[sum(np.indices(shape, sparse=True)) % order.size])

    def _index_tuples(
        self, name: str, shape: tuple[int, ...], need: ValueRange
    ) -> NDArray[np.int64]:
        places = min(math.prod(need.last_axis), _MAX_SHUFFLED)
        flat = self._shuffled(name, (math.prod(shape[:-1]),), places)
        return np.stack(np.unravel_index(flat, need.last_axis), axis=-1).reshape(shape)


def sizes_of(kind: inference.ValueFacts) -> tuple[int, ...]:
    """Return the shape of a tensor type whose sizes are all known."""
    return tuple(size for size in kind.shape or () if isinstance(size, int))


def filled(values: Any, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return an array that repeats `values`."""
    return np.broadcast_to(values, shape).astype(dtype.numpy)


def _positions(drawing: Drawing, shape: tuple[int, ...]) -> Any:
    return drawing.past_length + (np.arange(shape[-1]) if shape else 0)


_WHOLE = ("int", "uint")
_ANY = ("int", "uint", "bool", "float")

# What models expect of an input with such a name and type: its values, or their range.
_CUSTOMS: tuple[tuple[str, tuple[str, ...], Callable[[Drawing, tuple[int, ...]], Any]], ...] = (
    ("padding_mask|masked_pos", _ANY, lambda drawing, shape: 0),
    ("(attention|attn|input|pixel|encoder|decoder|src|tgt)_?mask", _ANY, lambda drawing, shape: 1),
    ("mask", _WHOLE, lambda drawing, shape: 1),
    ("token_type|segment_id", _WHOLE, lambda drawing, shape: ValueRange(0, 1)),
    ("position|pos_ids", _WHOLE, _positions),
    ("past_seq(uence)?_len", _WHOLE, lambda drawing, shape: drawing.past_length),
    ("(^|_)len(gth)?s?$", _WHOLE, lambda drawing, shape: drawing.sequence_length),
    ("^sr$|sampl(e|ing)_rate", _WHOLE, lambda drawing, shape: _SAMPLE_RATE),
    ("scale|speed|temperature|sigma", ("float",), lambda drawing, shape: POSITIVE),
)


def _representable(dtype: DType) -> ValueRange:
    if dtype.kind == "bool":
        return ValueRange(0, 1)
    if dtype.kind in _WHOLE:
        limits = ml_dtypes.iinfo(dtype.numpy)  # type: ignore[no-untyped-call]
        # Past this, a float does not hold every whole number.
        return ValueRange(max(int(limits.min), -(2**53)), min(int(limits.max), 2**53))
    return POSITIVE if dtype.onnx_name == "float8e8m0" else ValueRange()


def _whole_numbers(allowed: ValueRange, dtype: DType) -> ValueRange:
    low, high = math.ceil(allowed.low), math.floor(allowed.high)
    return replace(allowed, low=low, high=high) if low <= high else _representable(dtype)


def _spread(dtype: DType, need: ValueRange, allowed: ValueRange) -> tuple[float, float]:
    """Return the range to draw from: all that is needed, or a modest part of an open range."""
    if math.isfinite(need.low) and math.isfinite(need.high):
        return allowed.low, allowed.high
    if dtype.kind in ("float", "complex") and not need.rounded:
        # Well clear of a bound, near which results are large and sensitive.
        if allowed.low > -1:
            return allowed.low + 0.4, allowed.low + 1.4
        return (allowed.high - 1.4, allowed.high - 0.4) if allowed.high < 1 else (-1, 1)
    # Wide integers are most often indices and counts, which are not negative.
    usual = 0 if dtype.bits >= 32 else -(_INTEGER_SPAN // 2)
    low = max(allowed.low, min(usual, allowed.high))
    return low, min(allowed.high, low + _INTEGER_SPAN)

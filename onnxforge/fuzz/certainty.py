"""Decides whether every correct runtime must give a node's result, and to within what error.

Each float carries a bound on its rounding error. A node runs on its inputs, and again with them
moved by that bound in two opposite directions. So an item on a step, or a tie, falls differently in
one of the runs, whatever the operator. How far the floats move is the error of the outputs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.backends.reference.steps import Compute
from onnxforge.backends.rounding import is_exact, noise_floor
from onnxforge.fuzz.estimates import NOISE_OF, Estimate, largest_error, run
from onnxforge.fuzz.hazards import check_coincidences, check_partial_results
from onnxforge.fuzz.settings import Refused
from onnxforge.operators import OperatorKey, OperatorTable

MAX_ITEMS = 4096
MAX_RANK = 6
#: No result is larger, so float16 does not overflow, and one tolerance suits all the outputs.
LARGEST = 2.0**14

# Some processors flush what is smaller to zero.
_FLUSHED = {np.dtype(np.float16): 2.0**-14}
_FLUSHED_OTHERWISE = 2.0**-126
# The error of a result, as a share of its size, may be this many roundings, within these limits.
_ROUNDINGS, _SHARES = 32, (5e-4, 0.15)
_NEGLIGIBLE = 0.01

# These read their floats as they are, so that even a value right on a step has one result.
_READS_EXACTLY = OperatorTable(
    {
        "ArgMax ArgMin BitCast Cast CastLike Dropout Equal Greater GreaterOrEqual IsInf IsNaN Less "
        "LessOrEqual Mod NonZero Range Shape Shrink Size": 0,
        # The number of leading operands that the operator rounds.
        "Pow Resize Upsample": 1,
    }
)
# Two close items may both be moved the same way, so an order is probed more than once.
_PROBES = OperatorTable(
    {"ArgMax ArgMin Hardmax TopK": 5, "DynamicQuantizeLinear NonMaxSuppression QuantizeLinear": 2}
)


def estimate(
    key: OperatorKey,
    compute: Compute,
    inputs: Sequence[Estimate],
    random: np.random.Generator,
    largest: float = LARGEST,
) -> list[Estimate]:
    """Run a node, and raise `Refused` unless its outputs are finite, small and certain."""
    values = [one.data for one in inputs]
    outputs = run(compute, values)
    for output in outputs:
        _check_size(output, largest)
    check_partial_results(key, compute, values)
    errors = _input_errors(key, inputs)
    moved: list[Sequence[Any]] = []
    is_uncertain = any(error is not None for error in errors)
    if is_uncertain:
        check_coincidences(key, inputs, outputs[0])
    for _ in range((_PROBES.get(key) or 1) if is_uncertain else 0):
        # A value that is read twice has one error.
        shifts = {id(v): _shift(v, e, random) for v, e in zip(values, errors, strict=True)}
        for sign in (1, -1):
            moved.append(run(compute, [_shifted(v, shifts[id(v)], sign) for v in values]))
    noise = max((one.noise for one in inputs), default=0.0)
    return [
        _judged(key, values, output, [others[index] for others in moved], noise)
        for index, output in enumerate(outputs)
    ]


def _check_size(value: Any, largest: float) -> None:
    if isinstance(value, list):
        for item in value:
            _check_size(item, largest)
    elif value is not None:
        if value.ndim > MAX_RANK or math.prod(size or 1 for size in value.shape) > MAX_ITEMS:
            raise Refused("a result has too many items")
        if value.size and value.dtype.kind not in "bO":
            peak = np.abs(value.astype(np.float64)).max()
            # Integers may use all their bits.
            if not peak <= (math.inf if value.dtype.kind in "iu" else largest):
                raise Refused("a result is too large, or not finite")


def _input_errors(key: OperatorKey, inputs: Sequence[Estimate]) -> list[Any]:
    """Return the errors, with one more rounding of what the operator computes with."""
    errors = [one.error for one in inputs]
    if not is_exact(key) and not _divides_exactly(key, inputs):
        for index, one in enumerate(inputs[: _READS_EXACTLY.get(key)]):
            is_exact_tensor = errors[index] is None and isinstance(one.data, np.ndarray)
            if is_exact_tensor and (noise := NOISE_OF.get(one.data.dtype)):
                errors[index] = noise / 2 * np.abs(one.data.astype(np.float64))
    return errors


def _divides_exactly(key: OperatorKey, inputs: Sequence[Estimate]) -> bool:
    """With a power of two as its scale, a QuantizeLinear has one result even on a half."""
    if not key.is_standard("QuantizeLinear"):
        return False
    return bool((np.frexp(inputs[1].data.astype(np.float64))[0] == 0.5).all())


def _shift(value: Any, error: Any, random: np.random.Generator) -> Any:
    if error is None:
        return None
    if isinstance(value, list):
        return [_shift(item, error, random) for item in value]
    draws = random.random(value.shape) - 0.5
    return error * (draws + np.copysign(0.75, draws))


def _shifted(value: Any, shift: Any, sign: int) -> Any:
    if shift is None:
        return value
    if isinstance(value, list):
        return [_shifted(*pair, sign) for pair in zip(value, shift, strict=True)]
    return np.asarray(value.astype(np.float64) + sign * shift).astype(value.dtype)


def _judged(
    key: OperatorKey, inputs: Sequence[Any], output: Any, moved: Sequence[Any], noise: float
) -> Estimate:
    if output is None:
        return Estimate(None)
    if isinstance(output, list):
        items = [
            _judged(key, inputs, item, [other[index] for other in moved], noise)
            if moved
            else Estimate(item)
            for index, item in enumerate(output)
        ]
        return Estimate(output, largest_error(items), noise)
    if any(other.shape != output.shape for other in moved):
        raise Refused("rounding decides a shape")
    own_noise = NOISE_OF.get(output.dtype)
    if own_noise is None or not output.size:
        if any(not np.array_equal(other, output) for other in moved):
            raise Refused("rounding decides a step")
        return Estimate(output)
    real = output.astype(np.float64)
    sizes, error = np.abs(real), np.zeros(output.shape)
    for other in moved:
        error = np.maximum(error, np.abs(other.astype(np.float64) - real))
    if _rounds(key, inputs, real):
        noise = max(noise, own_noise)
        floor = noise_floor(key, inputs, real, own_noise)
        flushed = _FLUSHED.get(output.dtype, _FLUSHED_OTHERWISE)
        error = np.hypot(error, own_noise * sizes + floor) + flushed * (sizes < flushed)
    elif not error.any():
        return Estimate(output)
    share = min(max(_ROUNDINGS * noise, _SHARES[0]), _SHARES[1])
    if not (error <= share * (sizes + (sizes.sum() / sizes.size + _NEGLIGIBLE))).all():
        raise Refused("rounding decides a result")
    return Estimate(output, error, noise)


def _rounds(key: OperatorKey, inputs: Sequence[Any], output: NDArray[Any]) -> bool:
    if key.is_standard("Cast", "CastLike"):
        return not np.array_equal(inputs[0].astype(np.float64), output)
    return not (is_exact(key) or key.name.startswith(("Sequence", "SplitTo", "ConcatFrom")))

"""Decides whether every correct runtime must give a node's result, and to within what error.

Each float carries a bound on its rounding error. A node runs on its inputs, and again with them
moved by that bound in two opposite directions. So an item on a step, or a tie, falls differently in
one of the runs, whatever the operator. How far the floats move is the error of the outputs.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxforge.backends.reference.steps import Compute
from onnxforge.backends.rounding import NOISE, is_exact, noise_floor
from onnxforge.fuzz.settings import Refused
from onnxforge.operators import OperatorKey, OperatorTable
from onnxforge.tensors.dtypes import dtype_of

MAX_ITEMS = 4096
MAX_RANK = 6
#: No result is larger, so float16 does not overflow, and one tolerance suits all the outputs.
LARGEST = 2.0**14

# Kernels for float64 often hold constants that were rounded to float32.
_NOISE = {dtype_of(name).numpy: max(noise, 2.0**-24) for name, noise in NOISE.items()}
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
# Integer results of these may overflow, or round in a way that the spec does not state.
_INTEGER_ARITHMETIC = OperatorTable(
    {
        "Abs Add CumProd CumSum Einsum Erf Gemm MatMul Mul Neg Pow PRelu ReduceL1 ReduceL2 "
        "ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare "
        "ScatterElements ScatterND Shrink Sub": True
    }
)
_INDEX_OPERANDS = frozenset({"axes", "axis", "indices"})


class Estimate(NamedTuple):
    """A value as the reference computes it, and how far a correct runtime may be from that."""

    data: Any
    error: Any = None
    """For each item, or one number for all. None if every runtime gives the same bits."""
    noise: float = 0.0
    """The coarsest rounding that the value has been through."""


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
    errors = _input_errors(key, inputs)
    moved: list[Sequence[Any]] = []
    if any(error is not None for error in errors):
        # A value that is read twice has one error.
        shifts = {id(v): _shift(v, e, random) for v, e in zip(values, errors, strict=True)}
        for sign in (1, -1):
            moved.append(run(compute, [_shifted(v, shifts[id(v)], sign) for v in values]))
    noise = max((one.noise for one in inputs), default=0.0)
    return [
        _judged(key, values, output, [others[index] for others in moved], noise)
        for index, output in enumerate(outputs)
    ]


def run(compute: Compute, values: Sequence[Any]) -> Sequence[Any]:
    """Return a node's outputs, or raise `Refused` if the reference has none."""
    try:
        return compute(values)
    except Refused:
        raise
    # Kernels raise what numpy raises. As in the evaluator, any of it means unfit inputs.
    except Exception as error:
        raise Refused(f"the reference fails: {error}") from error


def check_integers(
    key: OperatorKey, compute: Compute, operands: Sequence[tuple[str, Any]], output: Any
) -> None:
    """Refuse integer arithmetic whose result is not the true one. Operands come with their role."""
    if key.is_standard("Cast", "CastLike"):
        _check_cast(operands[0][1], output)
    elif _INTEGER_ARITHMETIC.get(key) and output.dtype.kind in "iu":
        real = [
            value if value is None or role in _INDEX_OPERANDS else value.astype(np.float64)
            for role, value in operands
        ]
        if not np.array_equal(run(compute, real)[0], output):
            raise Refused("an integer overflows or is rounded")
    elif key.is_standard("Div", "Mod") and output.dtype.kind == "i":
        lowest = np.iinfo(output.dtype).min
        if (operands[0][1] == lowest).any():
            raise Refused("an integer may overflow")


def _check_cast(source: NDArray[Any], output: NDArray[Any]) -> None:
    origin, target = dtype_of(source.dtype), dtype_of(output.dtype)
    if "string" in (origin.kind, target.kind):
        if "float" in (origin.kind, target.kind) or "bool" in (origin.kind, target.kind):
            raise Refused("the spec does not say how it is spelt")
    elif target.kind in ("int", "uint") and (origin.kind == "float" or target.bits < 8):
        real = source.astype(np.float64)
        whole = real if target.bits < 8 else np.trunc(real)
        is_negative = target.kind == "uint" and (real < 0).any()
        if is_negative or not np.array_equal(whole, output.astype(np.float64)):
            raise Refused("a cast is out of range")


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
    if not is_exact(key):
        for index, one in enumerate(inputs[: _READS_EXACTLY.get(key)]):
            is_exact_tensor = errors[index] is None and isinstance(one.data, np.ndarray)
            if is_exact_tensor and (noise := _NOISE.get(one.data.dtype)):
                errors[index] = noise / 2 * np.abs(one.data.astype(np.float64))
    return errors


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
    own_noise = _NOISE.get(output.dtype)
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


def largest_error(estimates: Sequence[Estimate]) -> float | None:
    """Return one bound for all the items of these values, or None if all are exact."""
    errors = [float(np.max(one.error, initial=0)) for one in estimates if one.error is not None]
    return max(errors, default=0.0) or None


def with_error(data: Any, error: float | None, noise: float) -> Estimate:
    """Give an error to a value if it holds floats that operators compute with."""
    first = next(iter(data), None) if isinstance(data, list) else data
    return (
        Estimate(data, error, noise) if getattr(first, "dtype", None) in _NOISE else Estimate(data)
    )

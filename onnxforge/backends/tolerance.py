"""How far a correct runtime may be from the expected outputs of a model on certain inputs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.rounding import NOISE, RoundingNoise
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.comparison import compare_outputs
from onnxforge.testdata.runtime_values import RuntimeValue, tensors_in

_RTOL = {"float16": 5e-3, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-6}
_PARTS = {"complex64": "float32", "complex128": "float64"}
# A recipe's outputs may be typed with few digits. This is what onnx's own runner allows.
_RECIPE_RTOL = 1e-3
# Where the conditioning cannot be measured, this many roundings are assumed to add up.
_ASSUMED_ROUNDINGS = 16


@dataclass(frozen=True)
class Tolerance:
    """A value is right if it is within `atol + rtol * |expected|`."""

    rtol: float = 0.0
    atol: float = 0.0
    peak: float = 0.0
    """The largest finite size among the expected floats."""
    steady: bool = True
    """False if rounding alone can change a shape, a whole number, or which values are finite."""


def measure_tolerance(
    evaluator: Evaluator,
    inputs: Mapping[str, RuntimeValue],
    outputs: Sequence[RuntimeValue] | None = None,
) -> Tolerance:
    """Run the model with rounding noise, and return the tolerance that covers what it changes.

    `outputs` are those of a plain run, if the caller has them. Pass the result through
    `case_tolerance` before storing it.
    """
    outputs = evaluator.run(inputs) if outputs is None else outputs
    assumed = assumed_tolerance(outputs)
    hook, evaluator.hook = evaluator.hook, RoundingNoise()
    try:
        shaken = evaluator.run(inputs)
    except BackendError:
        return replace(assumed, steady=False)
    finally:
        evaluator.hook = hook
    if not compare_outputs(outputs, shaken, random=True):
        return replace(assumed, steady=False)
    atol = 0.0
    for sizes, gaps in _gaps(outputs, shaken):
        if (moved := gaps > 0).any():
            sizes, gaps = sizes[moved], gaps[moved]
            # One run may by chance spare the items near zero, so their typical gap counts too.
            typical = float(np.median(gaps[sizes <= np.median(sizes)]))
            atol = max(atol, float((gaps - assumed.rtol / 4 * sizes).max()), 3 * typical)
    steady = compare_outputs(outputs, shaken, rtol=assumed.rtol, atol=atol).matches
    return replace(assumed, atol=atol, steady=steady)


def assumed_tolerance(outputs: Iterable[RuntimeValue]) -> Tolerance:
    """Return a tolerance from dtypes and sizes alone, for a model that the reference cannot run."""
    rtol = atol = peak = 0.0
    for array, precision in _floats(outputs):
        rtol = max(rtol, _RTOL[precision])
        sizes = np.abs(_widened(array))
        if (sizes := sizes[np.isfinite(sizes) & (sizes > 0)]).size:
            peak = max(peak, float(sizes.max()))
            atol = max(atol, _ASSUMED_ROUNDINGS * NOISE[precision] * float(np.median(sizes)))
    return Tolerance(rtol, atol, peak)


def recipe_tolerance(
    given: Sequence[RuntimeValue], computed: Sequence[RuntimeValue], measured: Tolerance
) -> Tolerance:
    """Widen a tolerance for outputs that a recipe gives, by their own rounding error."""
    own = assumed_tolerance(given)
    rtol, atol = max(measured.rtol, own.rtol and _RECIPE_RTOL), measured.atol
    # A larger error is no rounding, and no tolerance should hide it.
    if compare_outputs(given, computed, rtol=rtol, atol=2 * rtol * own.peak):
        for sizes, gaps in _gaps(given, computed):
            atol = max(atol, measured.atol + float((2 * gaps - rtol * sizes).max()))
    return replace(measured, rtol=rtol, atol=atol, peak=max(measured.peak, own.peak))


def case_tolerance(tolerances: Iterable[Tolerance]) -> Tolerance:
    """Return one tolerance in round numbers for all the data sets of a case.

    Zeros do not pass it, unless the answer itself is lost in rounding.
    """
    each = [Tolerance(), *tolerances]
    atol, peak = max(one.atol for one in each), max(one.peak for one in each)
    if peak > atol / 4:
        atol = min(atol, peak / 4)
    steady = all(one.steady for one in each)
    return Tolerance(max(one.rtol for one in each), _rounded_up(atol), peak, steady)


def _rounded_up(number: float) -> float:
    """Return the next of 1, 2, 5, 10, 20 and so on, so that most machines give one answer."""
    if number < np.finfo(np.float64).tiny:
        return 0.0
    exponent = math.floor(math.log10(number))
    steps = (float(f"{digit}e{exponent}") for digit in (1, 2, 5, 10))
    return next((step for step in steps if number <= step < math.inf), number)


def _floats(values: Iterable[RuntimeValue]) -> Iterator[tuple[NDArray[Any], str]]:
    """Yield the tensors of 16-bit floats or wider, each with the name of its precision."""
    for array in tensors_in(list(values)):
        name = dtype_of(array.dtype).name
        if (precision := _PARTS.get(name, name)) in _RTOL:
            yield array, precision


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


def _gaps(
    expected: Iterable[RuntimeValue], other: Iterable[RuntimeValue]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """For each float tensor: the sizes of its finite items, and how far the other's are off."""
    for (first, _), (second, _) in zip(_floats(expected), _floats(other), strict=True):
        wanted = _widened(first)
        with np.errstate(all="ignore"):
            gaps = np.abs(wanted - _widened(second))
        if (finite := np.isfinite(gaps)).any():
            yield np.abs(wanted[finite]), gaps[finite]

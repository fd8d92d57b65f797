"""Compares the outputs of a run with the expected ones, and says how they differ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.tensors.type_text import format_shape
from onnxforge.testdata.runtime_values import RuntimeValue, describe
from onnxforge.wording import as_text, count_of, quoted

DifferenceKind = Literal["count", "type", "dtype", "shape", "values"]
"""What differs: the number of outputs, the kind or length of a container, or part of a tensor."""

# By the bits of a float: the relative and the absolute tolerance.
_TOLERANCES = {64: (1e-6, 1e-9), 32: (1e-3, 1e-5)}
_MAX_SHOWN_TEXT = 40


@dataclass(frozen=True)
class Comparison:
    """How outputs differ from the expected ones. It is true if they match."""

    kind: DifferenceKind | None = None
    """What differs, or None if nothing does."""
    message: str = ""
    max_error: float | None = None
    """The largest finite absolute error of the values that differ; in a match, of all floats."""
    output: str | None = None
    """The name of the first output that differs, or its position if it has no name."""

    @property
    def matches(self) -> bool:
        """Whether every value is within the tolerance."""
        return self.kind is None

    def __bool__(self) -> bool:
        return self.matches


def compare_outputs(
    expected: Mapping[str, Any] | Sequence[Any] | NDArray[Any],
    actual: Mapping[str, Any] | Sequence[Any] | NDArray[Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
    random: bool = False,
) -> Comparison:
    """Compare a run's outputs with the expected ones: by name if both are dicts, else in order.

    An output is an array, a list (a sequence), a dict (a map) or None (an empty optional).
    Floats match if `|actual - expected| <= atol + rtol * |expected|`, by default according to
    their precision. NaN matches NaN, and an infinity matches itself. All else must be equal.
    With `random`, only dtypes and shapes are compared.
    """
    check_tolerances(rtol, atol)
    wanted, found = _by_name(expected), _by_name(actual)
    named = isinstance(expected, Mapping)
    if named and isinstance(actual, Mapping):
        if missing := [name for name in wanted if name not in found]:
            return Comparison("count", f"output {quoted(missing[0])} is missing", None, missing[0])
        found = {name: found[name] for name in wanted} | found
    if len(found) != len(wanted):
        return Comparison("count", f"it gives {count_of(len(found), 'output')}, not {len(wanted)}")
    results = []
    for (name, value), other in zip(wanted.items(), found.values(), strict=True):
        result = compare_value(value, other, rtol=rtol, atol=atol, random=random)
        if not result.matches:
            message = f"output {quoted(name) if named else name}: {result.message}"
            result = replace(result, message=message, output=as_text(name))
        results.append(result)
    return _combined(results, "output")


def check_tolerances(rtol: float | None, atol: float | None) -> None:
    """Refuse a tolerance that is negative, infinite or not a number."""
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < np.inf:
            raise ForgeError(f"{name} must be a finite number of 0 or more, not {value:g}")


def compare_value(
    expected: RuntimeValue,
    actual: RuntimeValue,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    random: bool = False,
) -> Comparison:
    """Compare one value, as `compare_outputs` does."""
    expected, actual = _as_value(expected), _as_value(actual)
    kind: DifferenceKind = "type"
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        dtype = dtype_of(expected.dtype)
        if dtype_of(actual.dtype) is not dtype:
            kind = "dtype"
        elif actual.shape != expected.shape:
            kind = "shape"
        elif random or not expected.size:
            return Comparison()
        elif dtype.kind in ("float", "complex"):
            usual_rtol, usual_atol = default_tolerance(dtype)
            rtol, atol = usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol
            return _compare_floats(expected, actual, dtype, rtol, atol)
        else:
            return _compare_exactly(expected, actual, dtype)
    elif describe(expected) == describe(actual):
        wanted, found = _items(expected), _items(actual)
        results = []
        for key, item in wanted.items():
            if key not in found:
                return Comparison("type", f"it lacks the key {key!r}")
            result = compare_value(item, found[key], rtol=rtol, atol=atol, random=random)
            results.append(result or replace(result, message=f"in item {key!r}, {result.message}"))
        return _combined(results, "item")
    return Comparison(kind, f"it is {describe(actual)}, not {describe(expected)}")


@cache
def default_tolerance(dtype: DType) -> tuple[float, float]:
    """Return the relative and the absolute tolerance for a float or complex dtype."""
    bits = dtype.bits // 2 if dtype.kind == "complex" else dtype.bits
    if bits in _TOLERANCES:
        return _TOLERANCES[bits]
    if bits <= 8:
        # With so few values, neighbours are far apart, and results must be the same.
        return 0, 0
    step = float(ml_dtypes.finfo(dtype.numpy).eps)  # type: ignore[no-untyped-call]
    return 4 * step, step


def _by_name(outputs: Mapping[str, Any] | Sequence[Any] | NDArray[Any]) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    values = outputs if isinstance(outputs, list | tuple) else [outputs]
    return {str(position): value for position, value in enumerate(values)}


def _as_value(value: Any) -> RuntimeValue:
    if value is None or isinstance(value, np.ndarray | list | dict):
        return value
    return list(value) if isinstance(value, tuple) else np.asarray(value)


def _items(value: RuntimeValue) -> dict[Any, RuntimeValue]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _combined(results: list[Comparison], noun: str) -> Comparison:
    """The first difference, with the count and the largest error of all of them."""
    if len(results) == 1:
        return results[0]
    wrong = [result for result in results if not result.matches]
    if not wrong:
        return Comparison(max_error=_largest_error(results))
    more = f" (and {count_of(len(wrong) - 1, f'more {noun}')})" if wrong[1:] else ""
    return replace(wrong[0], message=wrong[0].message + more, max_error=_largest_error(wrong))


def _largest_error(results: Iterable[Comparison]) -> float | None:
    return max((each.max_error for each in results if each.max_error is not None), default=None)


def _compare_floats(
    expected: NDArray[Any], actual: NDArray[Any], dtype: DType, rtol: float, atol: float
) -> Comparison:
    if expected.dtype == actual.dtype and expected.tobytes() == actual.tobytes():
        return Comparison(max_error=0.0)
    wide = np.complex128 if dtype.kind == "complex" else np.float64
    with np.errstate(all="ignore"):
        wanted, found = expected.astype(wide).ravel(), actual.astype(wide).ravel()
        errors, sizes = np.abs(found - wanted), np.abs(wanted)
        finite = np.isfinite(errors)
        right = finite & (errors <= atol + rtol * sizes)
        if not finite.all():
            right |= (found == wanted) | (np.isnan(found) & np.isnan(wanted))
        if right.all():
            return Comparison(max_error=float(errors.max(initial=0, where=finite)))
        parts, max_error = [], None
        if (places := np.flatnonzero(~right & finite)).size:
            worst = places[errors[places].argmax()]
            max_error = float(errors[worst])
            parts.append(f"largest error {max_error:.3g}{_at(worst, expected, actual)}")
            if (places := places[sizes[places] > 0]).size:
                ratios = errors[places] / sizes[places]
                place = places[ratios.argmax()]
                where = " there" if place == worst else _at(place, expected, actual)
                parts.append(f"largest relative error {ratios.max():.3g}{where}")
    if (places := np.flatnonzero(~right & ~finite)).size:
        parts.append(
            f"{places.size:,} with NaN or infinity, first{_at(places[0], expected, actual)}"
        )
    parts.append(f"rtol {rtol:.3g}, atol {atol:.3g}")
    return _values_differ(np.count_nonzero(~right), expected.size, parts, max_error)


def _compare_exactly(expected: NDArray[Any], actual: NDArray[Any], dtype: DType) -> Comparison:
    if dtype.kind == "string":
        expected, actual = _as_strings(expected), _as_strings(actual)
    places = np.flatnonzero(expected != actual)
    if not places.size:
        return Comparison()
    if dtype.kind in ("string", "bool"):
        first = f"first{_at(places[0], expected, actual)}"
        return _values_differ(places.size, expected.size, [first], None)
    # The difference of two 64-bit integers always fits in an unsigned one.
    wide = np.uint64 if dtype.kind == "uint" else np.int64
    wanted, found = (array.ravel()[places].astype(wide) for array in (expected, actual))
    errors = (np.maximum(wanted, found) - np.minimum(wanted, found)).view(np.uint64)
    largest = f"largest error {int(errors.max()):,}{_at(places[errors.argmax()], expected, actual)}"
    return _values_differ(places.size, expected.size, [largest], float(errors.max()))


def _as_strings(array: NDArray[Any]) -> NDArray[Any]:
    """Runtimes give text as str or as bytes, in arrays of objects or of a fixed width."""
    items = (
        item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else item
        for item in array.ravel().tolist()
    )
    return np.fromiter(items, object, array.size).reshape(array.shape)


def _values_differ(count: Any, size: int, parts: list[str], max_error: float | None) -> Comparison:
    message = f"{count:,} of {size:,} values differ: {'; '.join(parts)}"
    return Comparison("values", message, max_error)


def _at(place: Any, expected: NDArray[Any], actual: NDArray[Any]) -> str:
    """Return " at [0,2] (1.5, not 1.0)" for a position in the flattened tensors."""
    index = np.unravel_index(place, expected.shape)
    where = f" at {format_shape(index)}" if index else ""
    return f"{where} ({_shown(actual[index])}, not {_shown(expected[index])})"


def _shown(item: Any) -> str:
    if isinstance(item, str):
        return repr(item[:_MAX_SHOWN_TEXT]) + ("..." if len(item) > _MAX_SHOWN_TEXT else "")
    return str(item)

"""Turns Python numbers, strings and lists into arrays of the dtype that an operator wants."""

import functools
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
from ml_dtypes import finfo
from onnx import SparseTensorProto, TensorProto

from onnxforge.graph import gs_types
from onnxforge.graph.errors import GraphError
from onnxforge.tensors.dtypes import DType, dtype_of

# For each kind of Python value, narrowest first, the dtypes that suit it, best first.
_PREFERRED: dict[type, tuple[int, ...]] = {
    bool: (TensorProto.BOOL, TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT),
    int: (TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT),
    float: (TensorProto.FLOAT, TensorProto.DOUBLE),
    complex: (TensorProto.COMPLEX64,),
    str: (TensorProto.STRING,),
}
_NUMBERS = frozenset({int, float})
_KINDS_BY_NUMPY = {"b": bool, "i": int, "u": int, "c": complex, "U": str, "S": str, "O": str}


def has_dtype(literal: object) -> bool:
    """Say whether a literal brings its own dtype, as numpy's do."""
    return isinstance(literal, np.ndarray | np.generic)


def default_dtype(literals: Iterable[object], allowed: tuple[int, ...] = ()) -> int:
    """Choose one dtype for literals that no tensor lends its own, among those allowed."""
    kinds = {_kind(item) for literal in literals for item in _items(literal)} or {int}
    preferred = _PREFERRED[max(kinds, key=list(_PREFERRED).index)]
    suitable = (dtype for dtype in preferred if dtype in allowed)
    return next(suitable, allowed[0] if allowed else preferred[0])


def to_array(literal: Any, dtype: int | None = None) -> npt.NDArray[Any]:
    """Make an array that nothing else can change. Floats may be rounded; nothing else is lost."""
    if isinstance(literal, gs_types.Tensor):
        raise GraphError(f"Numbers or text are needed here, but {literal.name!r} is a value.")
    if dtype is None and has_dtype(literal):
        dtype = dtype_of(literal.dtype).number
    target = dtype_of(default_dtype([literal]) if dtype is None else dtype)
    if target.number == TensorProto.STRING:
        return _strings(literal)
    if has_dtype(literal) and literal.dtype == target.numpy:
        return np.asarray(literal) if _is_frozen(literal) else np.array(literal)
    try:
        if type(literal) in _NUMBERS:
            return _short(literal, repr(literal), target.number).copy()
        if _is_short_vector(literal):
            return _short(tuple(literal), repr(literal), target.number).copy()
        return _numbers(literal, target)
    except (ValueError, TypeError, OverflowError) as error:
        raise GraphError(f"{reprlib.repr(literal)} does not fit {target.name}: {error}") from None


def _is_frozen(array: object) -> bool:
    """A read-only view, such as `np.broadcast_to` gives, still changes with the array behind it."""
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return False
    return not isinstance(array.base, np.ndarray) or _is_frozen(array.base)


def _is_short_vector(literal: object) -> bool:
    return type(literal) is list and len(literal) <= 8 and _NUMBERS.issuperset(map(type, literal))


@functools.lru_cache(maxsize=1024)
def _short(numbers: float | tuple[float, ...], spelling: str, dtype: int) -> npt.NDArray[Any]:
    """Recipes use a few numbers and shapes very often. The spelling keeps -0.0 apart from 0.0."""
    return _numbers(numbers, dtype_of(dtype))


def _numbers(literal: Any, dtype: DType) -> npt.NDArray[Any]:
    if not has_dtype(literal):
        default_dtype([literal])  # refuses what is no literal at all
    exact = np.asarray(literal)
    if exact.dtype.kind in "USO":
        raise ValueError("it holds text, or a number that is too large.")
    if exact.dtype.kind == "c" and dtype.kind != "complex":
        raise ValueError("it is complex.")
    is_inexact = dtype.kind in ("float", "complex")
    if exact.dtype.kind == "f" and not is_inexact and not has_dtype(literal):
        exact = np.array(literal, dtype=object)  # numpy rounds [0, 2**64 - 1] to floats
    with np.errstate(all="ignore"):
        array = exact.astype(dtype.numpy)
        if is_inexact:
            if _overflowed(exact, array, dtype):
                raise ValueError("it is out of range.")
        elif array.tolist() != exact.tolist():
            raise ValueError("it is out of range, or not a whole number.")
    return array


def _overflowed(exact: npt.NDArray[Any], rounded: npt.NDArray[Any], dtype: DType) -> bool:
    if dtype.bits < 8:  # with no infinity and no NaN, a cast saturates
        largest = float(finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]
        return not (abs(exact) <= largest).all()
    return any((test(rounded) != test(exact)).any() for test in (np.isinf, np.isnan))


def _strings(literal: Any) -> npt.NDArray[Any]:
    array = np.array(literal, dtype=object)
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise GraphError(f"{reprlib.repr(literal)} does not fit string: it is not all text.")
    return array


def _items(literal: object) -> Iterable[object]:
    if isinstance(literal, list | tuple | range):
        for item in literal:
            if type(item) in _NUMBERS:
                yield item
            else:
                yield from _items(item)
    else:
        yield literal


def _kind(item: object) -> type:
    if type(item) in _PREFERRED:
        return type(item)
    if isinstance(item, np.ndarray | np.generic):
        return _KINDS_BY_NUMPY.get(item.dtype.kind, float)
    for kind in _PREFERRED:
        if isinstance(item, kind):
            return kind
    if isinstance(item, bytes):
        return str
    if isinstance(item, gs_types.Tensor):
        raise GraphError(
            f"The value {item.name!r} stands in a list or a tuple, where one operand is needed. "
            "Pick one value, unpack them with *, or join them with Concat."
        )
    if isinstance(item, TensorProto | SparseTensorProto):
        raise GraphError(f"A {type(item).__name__} is no operand: store it with g.constant first.")
    raise GraphError(f"{reprlib.repr(item)} is not a value, a number, a string or an array.")

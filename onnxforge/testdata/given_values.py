"""Turns a value that a user gives for an input or an output into its declared type."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from onnxforge import inference
from onnxforge.errors import ForgeError
from onnxforge.tensors.dtypes import DTYPES, DType
from onnxforge.testdata.runtime_values import RuntimeValue


def given_value(given: Any, declared: inference.ValueFacts) -> RuntimeValue:
    """Return arrays in place of numbers, lists and TensorProtos.

    Floats are rounded, as any literal is. Raises `ForgeError` if more than that would be lost.
    """
    element = declared.element or inference.UNKNOWN
    if declared.kind == "optional":
        return None if given is None else given_value(given, element)
    if declared.kind == "sequence" and isinstance(given, Iterable):
        return [given_value(item, element) for item in given]
    if declared.kind == "map" and isinstance(given, Mapping):
        return {key: given_value(item, element) for key, item in given.items()}
    if declared.element is not None or given is None:
        raise _cannot_hold(declared, given)
    if isinstance(given, TensorProto):
        given = numpy_helper.to_array(given)
    dtype = DTYPES.get(declared.dtype)
    try:
        return np.asarray(given) if dtype is None else _cast(given, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise _cannot_hold(dtype.name if dtype else declared, given) from error


def _cast(given: Any, dtype: DType) -> NDArray[Any]:
    if dtype.kind == "string":
        texts = np.asarray(given, dtype.numpy)
        _refuse_any(dtype, [item for item in texts.flat if not isinstance(item, str | bytes)])
        return texts
    array = np.asarray(given)
    if array.dtype == dtype.numpy:
        return array
    if array.dtype.kind == "O":  # Such as whole numbers past 64 bits. numpy makes NaN of None.
        _refuse_any(dtype, [item for item in array.flat if item is None])
        if any(isinstance(item, np.complexfloating | complex) for item in array.flat):
            given = array = array.astype(complex)
    if array.dtype.kind == "c" and dtype.kind != "complex":
        _refuse_any(dtype, array[array.imag != 0])
        given = array = array.real
    with np.errstate(all="ignore"):
        # Not from `array`, in which a list of large whole numbers may have become floats.
        cast = np.asarray(given, dtype.numpy)
    if dtype.kind in ("int", "uint", "bool"):
        _refuse_any(dtype, array[array != cast])
    return cast


def _refuse_any(dtype: DType, lost: list[Any] | NDArray[Any]) -> None:
    if len(lost):
        raise ForgeError(f"{dtype.name} cannot hold the value {lost[0]}")


def _cannot_hold(declared: object, given: Any) -> ForgeError:
    return ForgeError(f"{declared} cannot hold the value {reprlib.repr(given)}")

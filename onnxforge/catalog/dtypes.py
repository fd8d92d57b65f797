"""Every dtype as an input, as an initializer and as an attribute, with values at its edges."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from onnxforge import Context, Graph, Recipe, Value, family, recipe
from onnxforge.catalog.forms.portable_io import carrier_of, exact_cast
from onnxforge.tensors.dtypes import dtype_of

FIRST_OPSET = 13


def as_input(dtype: str, g: Graph, ctx: Context, portable_io: bool = False) -> None:
    """Pass a scalar input on. Each edge value is one set of test data."""
    values = edge_values(dtype)
    if portable_io and (carrier := carrier_of(dtype_of(dtype))):
        values = values.astype(carrier.numpy)
        fed = g.Cast(g.input("input", carrier.numpy, []), **exact_cast(dtype_of(dtype)))
    else:
        fed = g.input("input", dtype, [])
    _output(g, _pass_on(g, fed, dtype), portable_io)
    for index in range(len(values)):
        ctx.test_data({"input": values[index, ...]})


def as_initializer(
    dtype: str, g: Graph, typed_field: bool = False, portable_io: bool = False
) -> None:
    """Pass an initializer on."""
    values = g.constant("values", edge_values(dtype), typed_field=typed_field)
    _output(g, _pass_on(g, values, dtype), portable_io)


def as_attribute(
    dtype: str, g: Graph, typed_field: bool = False, portable_io: bool = False
) -> None:
    """Output the attribute of a Constant node."""
    values = g.constant("values", edge_values(dtype), typed_field=typed_field)
    _output(g, g.Constant(value=values), portable_io)


def _output(g: Graph, value: Value, portable_io: bool) -> None:
    if portable_io and (carrier := carrier_of(dtype_of(value.dtype))):
        value = g.Cast(value, to=carrier.numpy)
    g.output("output", value)


@family
def dtypes() -> Iterator[Recipe]:
    """Give the three forms of each dtype that the installed onnx defines."""
    for constant in onnx.TensorProto.DataType.keys():  # noqa: SIM118 (it is no dict)
        if constant == "UNDEFINED":
            continue
        dtype = constant.lower()
        op = "Identity" if _lowest_opset("Identity", dtype) else "Cast"
        forms: list[tuple[str, Callable[..., None], str, str]] = [
            ("input", as_input, op, f"{op} of a scalar {dtype} input."),
            ("initializer", as_initializer, op, f"{op} of an initializer of {dtype}."),
            ("attribute", as_attribute, "Constant", f"A Constant node of {dtype}."),
        ]
        for form, function, carrier, summary in forms:
            if opset := _lowest_opset(carrier, dtype):
                define = recipe(opset=opset, name=f"{dtype}.{form}", summary=summary)
                yield define(partial(function, dtype))


def edge_values(dtype: str) -> NDArray[Any]:
    """Give the values of a dtype that a reader is most likely to get wrong."""
    number = onnx.TensorProto.DataType.Value(dtype.upper())
    numpy_dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    if dtype == "string":
        return np.array(["", "text", " two\nlines ", "é", "日本語", "🙂"], object)
    if dtype == "bool":
        return np.array([False, True, True])
    if "int" in dtype:
        limits = ml_dtypes.iinfo(numpy_dtype)  # type: ignore[no-untyped-call]
        # An odd count leaves the last byte of a packed type part empty.
        return np.array([limits.min, limits.max, 0, 1, limits.max - 1], numpy_dtype)
    if "complex" in dtype:
        parts = _float_edges(np.finfo(numpy_dtype).dtype)
        return np.stack([parts, parts[::-1]], axis=-1).view(numpy_dtype).ravel()
    return _float_edges(numpy_dtype)


def _float_edges(dtype: np.dtype[Any]) -> NDArray[Any]:
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    extremes = [limits.min, limits.max, limits.smallest_subnormal, limits.smallest_normal]
    wanted = np.array([*map(float, extremes), 1, 0.0, -0.0, math.inf, -math.inf, math.nan])
    with np.errstate(invalid="ignore"):
        values = wanted.astype(dtype)
    # The narrow types lack some of these, and a cast turns those into other values.
    held = values.astype(np.float64)
    is_same = (held == wanted) & (np.signbit(held) == np.signbit(wanted))
    kept: NDArray[Any] = values[is_same | (np.isnan(held) & np.isnan(wanted))]
    return kept


def _pass_on(g: Graph, value: Value, dtype: str) -> Value:
    """Use Identity, or for a dtype that it does not take yet, Cast."""
    return g.Identity(value) if _lowest_opset("Identity", dtype) else g.Cast(value, to=np.float32)


def _lowest_opset(op: str, dtype: str) -> int | None:
    lowest = None
    opset = onnx.defs.onnx_opset_version()
    while opset >= FIRST_OPSET:
        schema = onnx.defs.get_schema(op, opset)
        if f"tensor({dtype})" not in (schema.inputs or schema.outputs)[0].types:
            break
        lowest = max(schema.since_version, FIRST_OPSET)
        opset = schema.since_version - 1
    return lowest

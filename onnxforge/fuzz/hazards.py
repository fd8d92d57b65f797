"""The ways in which a result is open that moving a node's inputs does not show."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.backends.reference.steps import Compute
from onnxforge.fuzz.estimates import Estimate, run
from onnxforge.fuzz.settings import Refused
from onnxforge.operators import OperatorKey, OperatorTable
from onnxforge.tensors.dtypes import dtype_of

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# A runtime may keep the sums of these powers in float16.
_POWERS = OperatorTable(
    {
        "GroupNormalization InstanceNormalization LayerNormalization LpNormalization LRN "
        "MeanVarianceNormalization ReduceL2 RMSNormalization": 2,
        "GlobalLpPool LpPool": 3,
        "AveragePool GlobalAveragePool ReduceMean ReduceSum": 1,
    }
)
_FLOAT16_ROOM = 2.0**15
# Integer results of these may overflow, or round in a way that the spec does not state.
_INTEGER_ARITHMETIC = OperatorTable(
    {
        "Abs Add CumProd CumSum Einsum Erf Gemm MatMul Mul Neg Pow PRelu ReduceL1 ReduceL2 "
        "ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare "
        "ScatterElements ScatterND Shrink Sub": True
    }
)
_INDEX_OPERANDS = frozenset({"axes", "axis", "indices"})


def check_coincidences(key: OperatorKey, inputs: Sequence[Estimate], output: Any) -> None:
    """Refuse a test of floats that are equal, or zero, to within their error."""
    is_cast_to_bool = key.is_standard("Cast", "CastLike") and output.dtype == bool
    if key.is_standard(*_COMPARISONS) and inputs[0] is not inputs[1]:
        gaps = _real(inputs[0]) - _real(inputs[1])
        errors = _error(inputs[0]) + _error(inputs[1])
    elif is_cast_to_bool or key.is_standard("NonZero"):
        gaps, errors = _real(inputs[0]), _error(inputs[0])
    elif key.is_standard("Unique"):
        gaps, errors = np.diff(np.sort(_real(inputs[0]), None)), 2 * _error(inputs[0]).max()
    else:
        return
    if (np.abs(gaps) < errors).any():
        raise Refused("rounding decides a step")


def _real(estimate: Estimate) -> NDArray[np.float64]:
    return np.asarray(estimate.data, np.float64)


def _error(estimate: Estimate) -> NDArray[np.float64]:
    return np.asarray(0.0 if estimate.error is None else estimate.error)


def check_partial_results(key: OperatorKey, compute: Compute, values: Sequence[Any]) -> None:
    """Refuse a finite result that may overflow or cancel on the way, in some order of its terms."""
    if key.is_standard("GroupNormalization", "InstanceNormalization", "LayerNormalization"):
        # One item less its own mean leaves only rounding, which the small epsilon then magnifies.
        x, scale = values[:2]
        signs = np.resize(np.array([1, -1], x.dtype), x.shape)
        zero_bias = [np.zeros_like(bias) for bias in values[2:]]
        if x.size and not run(compute, [signs, np.ones_like(scale), *zero_bias])[0].any():
            raise Refused("it normalizes single items")
    if key.is_standard("ReduceProd") and dtype_of(values[0].dtype).kind == "float":
        factors = np.maximum(np.abs(values[0].astype(np.float64)), 1)
        sizes = run(compute, [factors, *values[1:]])[0]
    elif (power := _POWERS.get(key)) and values[0].dtype == np.float16:
        sizes = np.sum(np.abs(values[0].astype(np.float64)) ** power)
    else:
        return
    if (sizes > _FLOAT16_ROOM).any():
        raise Refused("a partial result may overflow")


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

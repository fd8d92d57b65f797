"""Chooses values for a stripped weight: from its statistics, or else from its role and fan-in."""

from __future__ import annotations

import functools
import math

import ml_dtypes

from onnxforge.operators import Passes
from onnxforge.operators.roles import QUANTIZATION_ROLES, Role
from onnxforge.tensors import seeded
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.weights.analysis import Analysis, QuantParameter, Weight
from onnxforge.weights.learned import is_table_of_targets
from onnxforge.weights.prune_axis import is_block_packed, stored_parameter, summing_uses
from onnxforge.weights.saturation import svm_limits
from onnxforge.weights.statistics import Statistics, sample

Range = tuple[float, float]

_ROLE_RANGES: dict[Role, Range] = {
    Role.VARIANCE: (0.5, 1.5),
    Role.POWER: (0.5, 1.5),
    Role.NORMALISATION: (0.75, 1.25),
    Role.FACTOR: (0.75, 1.25),
    Role.SLOPE: (0.1, 0.3),
    Role.BIAS: (-0.1, 0.1),
    Role.OFFSET: (-0.1, 0.1),
    Role.EXPONENT: (-0.1, 0.1),
    Role.EMBEDDING: (-1.0, 1.0),
}
_POSITIVE_ROLES = Role.SCALE | Role.VARIANCE | Role.POWER
# Quantized weights span this many steps to each side of zero, or fewer if their type has fewer.
_STEPS = 64
# The scale of 8-bit weights with a fan-in of a few hundred, for when its weight is unknown.
_USUAL_SCALE = 2**-9
# Untrained layers give spikes of hundreds of times their usual output, and exp(89) overflows.
_GAIN_BEFORE_EXP = 1 / 32


class Ranges:
    """Gives the range of each weight. Scales and zero points must be restored before the rest."""

    def __init__(self, analysis: Analysis, gain: float = 1.0) -> None:
        """`gain` widens or narrows quantized matrices and kernels, and their scales."""
        self._analysis = analysis
        self._gain = gain
        self._svm_limits = svm_limits(analysis)
        self._scaled_by = {
            analysis.sources.get(use.route.scale.edge): (weight, use.route.quantization)
            for weight in analysis.weights
            for use in weight.uses
            if use.route.scale is not None
        }

    def of(self, weight: Weight, statistics: Statistics | None) -> Range:
        """The range to draw a weight from, within what its dtype can hold."""
        dtype = dtype_of(weight.stored.data_type)
        if dtype.kind == "bool":
            return 1, 1
        if dtype.kind in ("int", "uint"):
            zero_point = self._mean(next((use.route.zero_point for use in weight.uses), None))
            low, high = _integer_range(weight, dtype, statistics, zero_point)
            if self._gain != 1 and weight.role in (Role.MATRIX, Role.KERNEL):
                middle, reach = (low + high) / 2, self._gain * (high - low) / 2
                low, high = middle - reach, middle + reach
            if weight.role is Role.VARIANCE:
                low = max(low, (zero_point or 0) + 1)
            return _fit_integers((low, max(low, high)), dtype)
        role = weight.role
        if role is Role.ZERO_POINT:
            return 0, 0  # Float types have no other.
        bounds = _following(statistics) if statistics else self._float_range(weight)
        if role is Role.SCALE:
            bounds = bounds[0] * self._gain, bounds[1] * self._gain
        limit = self._svm_limits.get(weight)
        if is_damped(weight):
            limit = _GAIN_BEFORE_EXP * seeded.weight_bound(_fan_in(weight))
        if limit is not None:
            factor = limit / max(-bounds[0], bounds[1], limit)
            bounds = bounds[0] * factor, bounds[1] * factor
        return _fit_floats(bounds, dtype, positive=bool(weight.roles & _POSITIVE_ROLES))

    def _float_range(self, weight: Weight) -> Range:
        if weight.role is Role.SCALE:
            scale = self._scale(weight)
            return 0.75 * scale, 1.25 * scale
        low, high = _by_role(weight)
        for route in (use.route for use in weight.uses):
            if route.quantization is Passes.DEQUANTIZED:
                steps = _steps(dtype_of(weight.stored.data_type))
                return -steps, steps
            # Values far below the scale would all be quantized to zero.
            if (kept_scale := self._mean(route.scale)) and high < 2 * kept_scale:
                return -2 * kept_scale, 2 * kept_scale
        return low, high

    def _scale(self, scale: Weight) -> float:
        if scale not in self._scaled_by:
            return _USUAL_SCALE
        weight, quantization = self._scaled_by[scale]
        dtype = weight.stored.dtype
        is_stored_quantized = dtype is not None and quantization is Passes.DEQUANTIZED
        return _by_role(weight)[1] / (_steps(dtype) if dtype and is_stored_quantized else _STEPS)

    def _mean(self, parameter: QuantParameter | None) -> float | None:
        stored = stored_parameter(parameter, self._analysis)
        if stored is None:
            return None
        values = sample(stored.tensor).tolist()
        finite = all(map(math.isfinite, values))
        return math.fsum(value / len(values) for value in values) if finite else None


def comes_first(weight: Weight) -> bool:
    """Whether the ranges of other weights depend on this one's values."""
    is_packed_zero_point = any(use.position == 3 and is_block_packed(use) for use in weight.uses)
    return is_packed_zero_point or bool(weight.roles & QUANTIZATION_ROLES)


def is_damped(weight: Weight) -> bool:
    """Whether a weight is kept small, because its layer's output goes straight into Exp."""
    for use in weight.uses:
        is_plain_sum = use.summed_axis is not None and use.route.quantization is None
        if is_plain_sum and Role.EXPONENT in use.result_roles:
            return True
    return False


def _integer_range(
    weight: Weight, dtype: DType, statistics: Statistics | None, zero_point: float | None
) -> Range:
    if Role.STRUCTURE in weight.roles and dtype.bits >= 32:
        return 0, 0  # The one index that is in range for any tensor.
    middle = 2 ** (dtype.bits - 1) if dtype.kind == "uint" and dtype.bits <= 16 else 0
    if weight.role is Role.ZERO_POINT:
        # Some kernels need all channels to have one zero point.
        centre = round(statistics.mean) if statistics else middle
        return centre, centre
    if statistics:
        # The mean is rounded, and any distance from zero adds up over a layer's inputs.
        if zero_point is not None and abs(statistics.mean - zero_point) < statistics.std / 2:
            statistics = statistics._replace(mean=zero_point)
        return _following(statistics)
    if weight.role in (Role.CUSTOM, Role.OTHER) and dtype.bits >= 32:
        return 0, 1
    if dtype.bits > 32 and not weight.stored.has_several_axes and is_table_of_targets(weight):
        return 0, 1  # They may be the numbers of classes.
    around = middle if zero_point is None else zero_point
    return around - _steps(dtype), around + _steps(dtype)


def _following(statistics: Statistics) -> Range:
    mean, reach = statistics.mean, math.sqrt(3) * statistics.std
    if statistics.sign == 0:
        return mean - reach, mean + reach
    # Narrowing both ends keeps the mean, and stays clear of zero for whoever divides by it.
    size = abs(mean) or statistics.std / 4
    reach = min(reach, 0.875 * size)
    return statistics.sign * size - reach, statistics.sign * size + reach


def _by_role(weight: Weight) -> Range:
    # A factor with several long axes is a matrix that is scaled before it is used.
    is_matrix = weight.role is Role.FACTOR and weight.stored.has_several_axes
    if weight.role in _ROLE_RANGES and not is_matrix:
        return _ROLE_RANGES[weight.role]
    bound = seeded.weight_bound(_fan_in(weight))
    return -bound, bound


def _fan_in(weight: Weight) -> int:
    shape = weight.stored.shape
    if uses := summing_uses(weight):
        use = uses[-1]
        summed = use.route.axes[1:] if use.role is Role.KERNEL else [use.summed_axis or 0]
        return max(math.prod(shape[axis] for axis in summed), 1)
    if weight.role is Role.RECURRENT and shape:
        return max(shape[-1], 1)
    return seeded.fan_in(shape)


def _steps(dtype: DType) -> int:
    if dtype.kind == "float":
        return int(min(_float_limits(dtype)[1], _STEPS))
    return min(1 << max(dtype.bits - 2, 0), _STEPS)


@functools.cache
def _float_limits(dtype: DType) -> Range:
    """The smallest and the largest positive value of a float type."""
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return float(limits.smallest_subnormal), float(limits.max)


def _fit_integers(bounds: Range, dtype: DType) -> Range:
    least = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
    low, high = (round(min(max(bound, least), least + 2**dtype.bits - 1)) for bound in bounds)
    return low, high


@functools.lru_cache(maxsize=1024)  # Statistics are coarse, so ranges repeat.
def _fit_floats(bounds: Range, dtype: DType, *, positive: bool) -> Range:
    smallest, largest = _float_limits(dtype)
    if dtype.bits >= 16:
        largest /= 2  # The width of the range must be finite too.
    low, high = bounds
    if positive or dtype.name == "float8e8m0":
        high = max(abs(low), abs(high), smallest) if high > 0 or low < 0 else 1.0
        low = max(low, high / 16, smallest)
    elif 0 < (reach := max(-low, high)) < 2 * smallest:  # All would be rounded to zero.
        low, high = low / reach * 2 * smallest, high / reach * 2 * smallest
    low, high = (min(max(bound, -largest), largest) for bound in (low, high))
    return low, high

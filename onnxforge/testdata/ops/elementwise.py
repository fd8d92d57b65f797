"""Arithmetic, activations and casts."""

import math
from collections.abc import Callable

from onnx import TensorProto

from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import (
    POSITIVE,
    SMALL,
    ZERO,
    Requests,
    ValueRange,
    keeps_range,
    keeps_sign,
)

_WITHIN_ONE = ValueRange(-0.9, 0.9)


def _base(step: TraceStep) -> ValueRange:
    """Only whole, positive exponents take a base of any sign."""
    exponents = step.numbers(1)
    harmless = exponents is not None and all(item >= 0 and item % 1 == 0 for item in exponents)
    return ValueRange() if harmless else POSITIVE


def _converted(step: TraceStep) -> ValueRange:
    """A negative number has no defined unsigned form."""
    target = DTYPES.get(step.outputs[0].value.dtype) if step.outputs else None
    if target is None or target.kind not in ("int", "uint"):
        return POSITIVE if target is DTYPES[TensorProto.FLOAT8E8M0] else ValueRange()
    # What does not fit a narrow integer has no defined form either.
    high = 2 ** (target.bits - (target.kind == "int")) - 1 if target.bits < 8 else math.inf
    return ValueRange(
        0 if target.kind == "uint" or target.bits < 8 else -math.inf, high, rounded=True
    )


def _through_add(step: TraceStep, need: ValueRange) -> Requests:
    for index, other in ((0, 1), (1, 0)):
        offsets = step.numbers(other)
        if offsets:
            yield (
                step.inputs[index],
                need.between(need.low - min(offsets), need.high - max(offsets)),
            )
        else:
            yield step.inputs[index], need.between(max(need.low, 0), need.high / 2)


def _through_sub(step: TraceStep, need: ValueRange) -> Requests:
    first, second = step.numbers(0), step.numbers(1)
    if first:
        yield step.inputs[1], need.between(max(first) - need.high, min(first) - need.low)
        return
    taken = second or [0, 1 if need.high == math.inf else 0]
    yield step.inputs[0], need.between(need.low + max(taken), need.high + min(taken))
    yield step.inputs[1], ValueRange(min(taken), max(taken))


def _scaled(need: ValueRange, factor: float) -> ValueRange:
    """Return the need of what is multiplied by `factor`."""
    if factor == 0 or not math.isfinite(factor):
        return ValueRange()
    # A need for a positive number asks for no particular size.
    if need.high == math.inf and need.low <= POSITIVE.low:
        factor = math.copysign(1, factor)
    return need.between(*sorted((need.low / factor, need.high / factor)))


def _through_mul(step: TraceStep, need: ValueRange) -> Requests:
    if step.inputs[0] is step.inputs[1]:
        return
    for index, other in ((0, 1), (1, 0)):
        factors = step.numbers(other)
        if factors:
            yield step.inputs[index], _scaled(need, max(factors, key=abs))
        elif need.low >= 0 and need.high >= 0:
            yield step.inputs[index], need.between(need.low, math.sqrt(need.high))


def _through_div(step: TraceStep, need: ValueRange) -> Requests:
    divisor = min(step.numbers(1) or [1], key=abs)
    yield step.inputs[0], _scaled(need, 1 / divisor if divisor else 0)


def _through_neg(step: TraceStep, need: ValueRange) -> Requests:
    if len(step.inputs) == 1:
        yield step.inputs[0], _scaled(need, -1)


def _binary(
    through: Callable[[TraceStep, ValueRange], Requests],
) -> Callable[[TraceStep, ValueRange], Requests]:
    return lambda step, need: through(step, need) if len(step.inputs) == 2 else iter(())


define("Add", through=_binary(_through_add))
define("Sub", through=_binary(_through_sub))
define("Mul", through=_binary(_through_mul))
define("Div", ranges={1: POSITIVE}, through=_binary(_through_div))
define("Neg", through=_through_neg)
define("Max Mean Min", through=keeps_range())
define("Abs Ceil Floor Relu Round", through=keeps_range(1))
define("Sum", through=keeps_sign())
define("LeakyRelu Tanh", through=keeps_sign(1))
define("Mod", ranges={1: POSITIVE})
define("Pow", ranges={0: _base, 1: SMALL})
define("Log Reciprocal Sqrt", ranges={0: POSITIVE})
define("Acos Asin Atanh", ranges={0: _WITHIN_ONE})
define("Acosh", ranges={0: ValueRange(low=1.1)})
define("BitShift", ranges={0: ValueRange(low=0), 1: SMALL})
define("Clip", ranges={1: ValueRange(-0.9, 0), 2: ValueRange(0.1, 9)})
define("Dropout", ranges={1: ValueRange(0.1, 0.5), 2: ZERO})
define("Cast CastLike", ranges={0: _converted})

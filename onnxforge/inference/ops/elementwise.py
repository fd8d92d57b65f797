"""Operators that work item by item: arithmetic, comparisons, activations and casts."""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial

from onnx import TensorProto

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import FLAG, ElementType, words
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import itemwise, on_numbers, same_items
from onnxforge.inference.facts import FLOAT_TYPES, Item, ValueFacts, unequal
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import clash, input_shape, known_shapes, like_input, scalars
from onnxforge.inference.problems import ATTRIBUTE_VALUE, OPERAND_VALUE, Problem
from onnxforge.inference.rows import Shapes


def _all_alike(call: Call) -> Iterator[Problem]:
    """Sum, Mean, Min and Max do not broadcast before opset 8."""
    shapes = known_shapes(call)
    for index, shape in shapes[1:]:
        first, expected = shapes[0]
        if len(shape) != len(expected) or any(map(unequal, shape, expected)):
            yield clash(call, first, index, "their shapes must be equal; opset 8 broadcasts them")


def _onto_first(call: Call) -> Iterator[Problem]:
    """Before opset 7, B is one item, or lines up with A from `axis` on, or else at A's end."""
    first, second = call.input(0).shape, call.input(1).shape
    if first is None or second is None or not call.attributes.get("broadcast"):
        return
    start = call.attributes.get("axis", len(first) - len(second))
    pairs = zip(first[start:], second, strict=False)
    fits = len(first[start:]) >= len(second) and not any(n != 1 and unequal(m, n) for m, n in pairs)
    if not fits and any(isinstance(size, int) and size != 1 for size in second):
        yield clash(call, 0, 1, f"the second must match the first from axis {max(start, 0)} on")


def _broadcast(call: Call) -> Iterator[Problem]:
    if call.operator.since < 8 and call.operator.input(0).variadic:
        yield from _all_alike(call)
    if call.operator.since < 7:
        yield from _onto_first(call)
        return
    fixed: dict[int, tuple[int, int]] = {}
    for index, shape in known_shapes(call):
        for axis, size in enumerate(shape, -len(shape)):
            if isinstance(size, int) and size != 1:
                first, expected = fixed.setdefault(axis, (index, size))
                if size != expected:
                    text = f"the sizes on axis {axis}, {expected} and {size}, do not broadcast"
                    yield clash(call, first, index, f"{text}; they must be equal, or one must be 1")


def _check_division(call: Call) -> Iterator[Problem]:
    yield from _broadcast(call)
    divisor = call.input(1)
    has_zero = divisor.dtype not in FLOAT_TYPES and 0 in (divisor.contents or divisor.bounds or ())
    if has_zero and 0 not in (call.input(0).shape or ()):
        yield Problem(OPERAND_VALUE, f"{call.quote('B')}: integers cannot be divided by 0")


def _check_modulo(call: Call) -> Iterator[Problem]:
    yield from _check_division(call)
    is_float = call.input(0).dtype in (*FLOAT_TYPES, TensorProto.BFLOAT16)
    if is_float and call.operator.since < 28 and not call.attributes["fmod"]:
        text = "floats need fmod to be 1; opset 28 allows 0"
        yield Problem(ATTRIBUTE_VALUE, f"{call.describe(0)} and fmod is 0: {text}")


def _divide(dividend: float, divisor: float) -> float:
    if isinstance(dividend, float):
        return dividend / divisor
    # Integers divide towards zero.
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _modulo(dividend: float, divisor: float) -> float | None:
    """The remainder, where both of Mod's conventions for signs agree."""
    return dividend % divisor if dividend >= 0 and divisor > 0 else None


def _equal_symbols(first: Item, second: Item) -> bool | None:
    if first == second:
        return True
    # A symbol is a size, so it is never the -1 that exporters test for.
    return False if any(isinstance(item, int) and item < 0 for item in (first, second)) else None


def _where(condition: Item, then: Item, otherwise: Item) -> Item:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


def _identity(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    return outputs if call.input(0).kind == "unknown" else [call.input(0)]


# Before opset 7 these broadcast only when asked to, and only B.
_SAME_SHAPES = Shapes(when="opset < 7 and not broadcast", B="[*A]")
_broadcasting = partial(define, check=_broadcast)
_arithmetic = partial(_broadcasting, reads_contents="if all are known")
_unary = partial(define, shape=input_shape, recover=like_input)

_arithmetic("Add", _SAME_SHAPES, fold=on_numbers(operator.add, symbols.add))
_arithmetic("Sub", _SAME_SHAPES, fold=on_numbers(operator.sub, symbols.subtract))
_arithmetic("Mul", _SAME_SHAPES, fold=on_numbers(operator.mul, symbols.multiply))
define("Div", _SAME_SHAPES, check=_check_division, fold=on_numbers(_divide, symbols.divide))
_arithmetic("Min", fold=on_numbers(lambda *items: min(items)))
_arithmetic("Max", fold=on_numbers(lambda *items: max(items)))
_arithmetic("Equal", _SAME_SHAPES, fold=on_numbers(operator.eq, _equal_symbols))
_arithmetic("Less", _SAME_SHAPES, fold=on_numbers(operator.lt))
_arithmetic("Greater", _SAME_SHAPES, fold=on_numbers(operator.gt))
_broadcasting("LessOrEqual", fold=on_numbers(operator.le))
_broadcasting("GreaterOrEqual", fold=on_numbers(operator.ge))
_broadcasting("And", _SAME_SHAPES, fold=on_numbers(operator.and_))
_broadcasting("Or", _SAME_SHAPES, fold=on_numbers(operator.or_))
_broadcasting("Xor", _SAME_SHAPES, fold=on_numbers(operator.xor))
_broadcasting("Where", fold=itemwise(_where))
_broadcasting("Pow", Shapes(when="opset < 7 and not broadcast", Y="[*X]"), reads_contents="never")
_broadcasting("BitShift", attributes={"direction": words("LEFT RIGHT")})
_broadcasting("Mean Sum BitwiseAnd BitwiseOr BitwiseXor StringConcat")
define("Mod", attributes={"fmod": FLAG}, check=_check_modulo, fold=on_numbers(_modulo))
define("SwiGLU", Shapes(B="[*A]"))
define("GeGLU", Shapes(B="[*A]"), attributes={"approximate": words("none tanh")})

_unary("Abs", fold=on_numbers(abs, lambda symbol: symbol))
_unary("Neg", fold=on_numbers(operator.neg))
_unary("Sqrt", fold=on_numbers(math.sqrt))
_unary("Clip", scalars("min max"), reads_contents="never")
_unary("PRelu", Shapes(when="opset >= 7", slope="~[*X]"))
_unary("Dropout", scalars("ratio training_mode"))
_unary("Elu Exp HardSigmoid LeakyRelu Log Relu Selu Sigmoid Tanh")
define("Celu Erf HardSwish Mish Shrink Softplus Softsign Swish ThresholdedRelu", recover=like_input)
define("Gelu", attributes={"approximate": words("none tanh")}, recover=like_input)
define("Floor", shape=input_shape, fold=on_numbers(math.floor))
define("Ceil", shape=input_shape, fold=on_numbers(math.ceil))
define("Reciprocal", shape=input_shape)
define("Not", fold=on_numbers(operator.not_))

_ROUND_MODE = words("up down nearest")

define("Identity", outputs=_identity, recover=like_input)
define(
    "Cast",
    attributes={"to": ElementType(), "round_mode": _ROUND_MODE},
    shape=input_shape,
    fold=same_items,
    recover=ValueFacts.without_dtype,
)
define("CastLike", attributes={"round_mode": _ROUND_MODE}, fold=same_items)
define("BitCast", attributes={"to": ElementType()})

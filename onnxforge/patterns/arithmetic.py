"""Arithmetic that cancels or folds, chains of Cast, and nodes that repeat each other."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxforge.patterns.stencil import NUMBERS, Stencil, pattern

_SHAPE = (3, 4)


def _filled(p: Stencil, x: Any, value: float) -> Any:
    """Return a constant of one value, in a shape that may broadcast `x` to a larger one."""
    rank = len(x.shape)
    shapes = {"scalar": (), "one": (1,), "higher_rank": (1,) * (rank + 1), "wider": (2, *x.shape)}
    return p.constant(np.full(shapes[p.choose("constant", *shapes)], value).astype(p.dtype))


@pattern
def neutral_operand(p: Stencil) -> Any:
    """Adding 0, or multiplying by 1."""
    x = p.Abs(p.start(_SHAPE, NUMBERS, any_rank=True))
    op = p.choose("op", "Add", "Sub", "Mul", "Div", "Pow")
    neutral = _filled(p, x, (0 if op in ("Add", "Sub") else 1) + p.choose("off_by", 0, 1))
    y = p.node(op, neutral, p.Add(x, 1)) if p.flag("constant_first") else p.node(op, x, neutral)
    return p.Neg(p.share(y))


@pattern
def reciprocal_product(p: Stencil) -> Any:
    """A product with 1 / x."""
    x = p.start(_SHAPE, NUMBERS, any_rank=True)
    inverse = p.Div(_filled(p, x, p.choose("numerator", 1, 2)), p.data(p.along("divisor", x), 1, 3))
    return p.Mul(p.share(inverse), x)


@pattern
def constant_chain(p: Stencil) -> Any:
    """Two operations with constants, which can be folded into one."""
    x = p.start(_SHAPE, NUMBERS, any_rank=True)
    first = p.node(p.choose("first", "Mul", "Add", "Sub", "Div"), x, _filled(p, x, 3))
    second = p.weight(p.along("operand", x), 2, 3)
    return p.node(p.choose("second", "Mul", "Add", "Sub", "Div"), p.share(first), second)


@pattern
def inverse_pair(p: Stencil) -> Any:
    """A function and its inverse, which cancel for some inputs only."""
    x = p.start(_SHAPE, any_rank=True)
    pairs = {
        "neg": lambda: p.Neg(p.Neg(x)),
        "square_root": lambda: p.Sqrt(p.Pow(x, 2)),
        "powers": lambda: p.Pow(p.Pow(x, 2), 0.5),
        "exp_log": lambda: p.Log(p.Exp(x)),
        "abs_neg": lambda: p.Abs(p.Neg(x)),
        "add_sub": lambda: p.Sub(p.Add(x, wide := p.data((2, *x.shape))), wide),
    }
    return pairs[p.choose("pair", *pairs)]()


@pattern
def cast_chain(p: Stencil) -> Any:
    """A Cast to another dtype, and back."""
    x = p.start(_SHAPE, NUMBERS, any_rank=True)
    middle = p.choose("through", "float64", "float32", "float16", "int32", "int8", "bool")
    y = p.share(p.cast(p.Abs(x) if p.flag("computed") else x, middle))
    if (also := p.choose("then", None, "float16", "int64")) is not None:
        y = p.cast(y, also)
    y = p.cast(y, p.choose("to", None, "float32", "int64", "bool") or x.dtype)
    return p.Add(y, y) if y.dtype != bool and p.flag("read") else y


@pattern
def not_where(p: Stencil) -> Any:
    """Where on a negated condition."""
    x = p.start(_SHAPE, NUMBERS, any_rank=True)
    negated = p.share(p.Not(p.Greater(p.data(p.along("condition", x)), 0)))
    if p.flag("twice"):
        negated = p.Not(negated)
    y = p.Where(negated, x, p.data(x.shape))
    reader = p.choose("second_reader", None, "where", "cast", "as_value")
    if reader == "as_value":
        return [y, p.Where(p.Less(x, 1), negated, p.Less(x, 0))]
    if reader is not None:
        return [y, p.Where(negated, 1, x) if reader == "where" else p.cast(negated, x.dtype)]
    return y


@pattern
def identity(p: Stencil) -> Any:
    """A node that changes nothing, between two others."""
    x = p.start(_SHAPE, any_rank=True)
    inner = x if p.flag("of_input") else p.share(p.Abs(x))
    op = p.choose("op", "Identity", "Dropout", "Sum", "Concat", "Cast")
    if op == "Dropout" and p.flag("mask"):
        y, mask = p.Dropout(inner, outputs=2)
        return [p.Neg(y), p.Shape(mask)]
    if op == "Cast":
        y = p.cast(inner, x.dtype)
    else:
        y = p.node(op, inner, axis=0 if op == "Concat" else None)
    reader = p.choose("reader", "neg", "none", "twice")
    return y if reader == "none" else p.Neg(y) if reader == "neg" else [p.Mul(y, y), p.Identity(y)]


@pattern
def common_subexpression(p: Stencil) -> Any:
    """Two nodes that compute the same, or differ in one detail."""
    x = p.start((4, 4))
    other = p.data(x.shape)
    twins: dict[str, Callable[[int], Any]] = {
        "nothing": lambda _: p.Tanh(x),
        "attribute": lambda n: p.LeakyRelu(x, alpha=(0.25, 0.5)[n]),
        "default": lambda n: p.Softmax(x, axis=(None, 0)[n]),
        "order": lambda n: p.Sub(*(x, other)[:: 1 - 2 * n]),
        "omitted_input": lambda n: p.Clip(x, **{("min", "max")[n]: 1.0}),
        "constant_rank": lambda n: p.Add(x, p.constant(np.ones((1,) * 3 * n, p.dtype))),
        "tensor": lambda n: p.cast(
            p.ConstantOfShape(p.Shape(x), value=np.array([n], "f4")), x.dtype
        ),
        "output_count": lambda n: p.Dropout(x, outputs=2)[0] if n else p.Dropout(x),
    }
    twin = twins[p.choose("differing", *twins)]
    return p.Add(p.share(twin(0)), p.Mul(twin(1), other))


@pattern
def reduce_chain(p: Stencil) -> Any:
    """Two reductions, one after the other."""
    x = p.start((3, 3, 3), NUMBERS)
    op = p.choose("op", "ReduceSum", "ReduceMax", "ReduceL1", "ReduceSumSquare")
    first = p.share(p.node(op, x, axes=[p.choose("axis", 1, -1)], keepdims=p.choose("keep", 1, 0)))
    return p.node(p.choose("second", op, "ReduceMin"), first, axes=[-1], keepdims=0)

"""The expressions of the operand table: a small part of Python, over sizes that may be unknown.

A name is a size that an earlier row bound, an input (which stands for its shape), an attribute,
or `opset`, the version in which the operator last changed. Reading anything that is not known
raises `Undecided`, so a row can fail only on what is certain.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnxforge.inference.call import Call
from onnxforge.tensors.dtypes import describe_dtype

PartialSizes = Sequence[int | None]


class Undecided(Exception):
    """An expression depends on something that is not known before the model runs."""


class Fact(NamedTuple):
    """Something about a node that an expression read, and that a message should therefore show."""

    name: str
    #: Whether its value was read, rather than its shape.
    by_value: bool


class RowScope:
    """The names that the rows of one operator share while one node is checked."""

    def __init__(self, call: Call) -> None:
        self.call = call
        #: What has been read since the row began, in order.
        self.facts: dict[Fact, None] = {}
        self._bound: dict[str, tuple[Any, tuple[Fact, ...]]] = {}

    def bind(self, name: str, value: Any, facts: Sequence[Fact]) -> None:
        """Give a name its value, and remember where that came from."""
        self._bound[name] = value, tuple(facts)

    def peek(self, expression: ast.expr) -> Any:
        """The value of an expression, or None if it is not known."""
        try:
            return self.evaluate(expression)
        except Undecided:
            return None

    def evaluate(self, node: ast.expr) -> Any:
        """The value of an expression."""
        match node:
            case ast.Name(name):
                return _known(self._look_up(name))
            case ast.Constant(value):
                return value
            case ast.Tuple(items):
                return tuple(map(self.evaluate, items))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.evaluate(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _apply(_OPERATORS[type(op)], self.evaluate(left), self.evaluate(right))
            case ast.BoolOp(op, operands):
                return (all if isinstance(op, ast.And) else any)(map(self.evaluate, operands))
            case ast.IfExp(test, then, otherwise):
                return self.evaluate(then if self.evaluate(test) else otherwise)
            case ast.Subscript(sequence, index):
                return _apply(operator.getitem, self.evaluate(sequence), self.evaluate(index))
            case ast.Slice(lower, upper):
                return slice(lower and self.evaluate(lower), upper and self.evaluate(upper))
            case ast.Call(ast.Name("has"), [ast.Name(name)]):
                return self.call.has(name)
            case ast.Call(ast.Name("dtype"), [ast.Name(name)]):
                given = self.call.input(_known(self.call.positions.get(name)))
                return describe_dtype(_known(given.dtype or None))
            case ast.Call(ast.Name("items"), [ast.Name(name)]):
                self.facts[Fact(name, by_value=True)] = None
                return _numbers(_known(self.call.items(name)))
            case ast.Call(ast.Name(function), arguments):
                return _apply(FUNCTIONS[function], *map(self.evaluate, arguments))
        raise SyntaxError(f"the operand table cannot use {ast.unparse(node)}")

    def _look_up(self, name: str) -> Any:
        if name in self._bound:
            value, facts = self._bound[name]
            self.facts.update(dict.fromkeys(facts))
            return value
        if name in self.call.positions:
            self.facts[Fact(name, by_value=False)] = None
            shape = self.call.input(self.call.positions[name]).shape
            return None if shape is None else _numbers(shape)
        if name in self.call.given:
            self.facts[Fact(name, by_value=True)] = None
        return self.call.operator.since if name == "opset" else self.call.attributes.get(name)


@cache
def parse(text: str) -> ast.expr:
    """Parse an expression of the table when it is first needed."""
    return ast.parse(text, mode="eval").body


def broadcast(first: PartialSizes, second: PartialSizes) -> bool:
    """Whether two shapes may broadcast with each other."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return all(one == other or one in (1, None) or other in (1, None) for one, other in pairs)


def _known(value: Any) -> Any:
    if value is None:
        raise Undecided
    return value


def _numbers(items: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(None if isinstance(item, str) else item for item in items)


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return _known(function(*arguments))
    except (IndexError, ZeroDivisionError) as error:
        # Another row, or onnx, reports the missing axis or the zero.
        raise Undecided from error


def _windows(
    sizes: PartialSizes,
    kernel: PartialSizes,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: PartialSizes,
) -> tuple[int | None, ...]:
    """How many places a kernel has along each axis. An empty list stands for the default."""
    rank = len(sizes)
    counts: list[int | None] = []
    for axis, size in enumerate(sizes):
        taps = kernel[axis]
        if not size or taps is None:
            counts.append(None)
            continue
        padded = size + (_known(pads[axis]) + _known(pads[rank + axis]) if pads else 0)
        span = (taps - 1) * (dilations[axis] if dilations else 1) + 1
        counts.append((padded - span) // (strides[axis] if strides else 1) + 1)
    return tuple(counts)


def _at_most(first: PartialSizes, second: PartialSizes) -> bool:
    pairs = zip(first, second, strict=False)
    return all(one is None or other is None or one <= other for one, other in pairs)


def _distinct(axes: PartialSizes, rank: int) -> bool:
    known = [axis % rank for axis in axes if axis is not None]
    return len(set(known)) == len(known)


def _replace(sizes: PartialSizes, axis: int, size: int | None = None) -> tuple[int | None, ...]:
    """A shape with another size on one axis, or with any."""
    changed = list(sizes)
    changed[axis] = size
    return tuple(changed)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "max": max,
    "prod": lambda sizes: math.prod(map(_known, sizes)),
    "sum": lambda sizes: sum(map(_known, sizes)),
    "least": lambda sizes: min((size for size in sizes if size is not None), default=None),
    "at_most": _at_most,
    "broadcast": broadcast,
    "distinct": _distinct,
    "replace": _replace,
    "windows": _windows,
}

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
}

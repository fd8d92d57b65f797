"""Arithmetic on sizes that may be symbols: "seq" + "seq" is "2*seq".

A size is read as a polynomial with positive coefficients. Whatever falls outside that form, such
as "seq" - 1, becomes unknown.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce

from onnxforge.inference.facts import Dim
from onnxforge.inference.formulas import Formula, parse_formula

#: Coefficients by their sorted symbols: {("batch", "seq"): 2, (): 1} is "2*batch*seq+1".
_Polynomial = Mapping[tuple[str, ...], int]

_LONGEST_EXPRESSION = 120
# Far beyond any real size; a product of thousands of claimed sizes would take minutes.
_LARGEST_FACTOR = 2**256


def add(first: Dim, second: Dim) -> Dim:
    """The sum of two sizes."""
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    if first is None or second is None:
        return None
    return _write(_combine(_read(first), _read(second), 1), first, second)


def subtract(first: Dim, second: Dim) -> Dim:
    """The difference of two sizes."""
    if isinstance(first, int) and isinstance(second, int):
        return first - second
    if first is None or second is None:
        return None
    return _write(_combine(_read(first), _read(second), -1), first)


def multiply(first: Dim, second: Dim) -> Dim:
    """The product of two sizes."""
    if isinstance(first, int) and isinstance(second, int):
        return first * second if abs(first) < _LARGEST_FACTOR else None
    if first == 0 or second == 0:
        return 0
    if first is None or second is None:
        return None
    terms: Counter[tuple[str, ...]] = Counter()
    for symbols, coefficient in _read(first).items():
        for other_symbols, other_coefficient in _read(second).items():
            terms[tuple(sorted(symbols + other_symbols))] += coefficient * other_coefficient
    return _write(terms, first, second)


def divide(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient of two sizes, if it is whole whatever the symbols stand for."""
    if dividend is None or divisor is None or divisor == 0:
        return None
    if same(dividend, divisor):
        return 1
    (by_symbols, by), *others = _read(divisor).items()
    if others or not by:
        return None
    terms = {}
    for symbols, coefficient in _read(dividend).items():
        if coefficient % by or Counter(by_symbols) - Counter(symbols):
            return None
        terms[tuple((Counter(symbols) - Counter(by_symbols)).elements())] = coefficient // by
    return _write(terms, dividend)


def total(sizes: Iterable[Dim]) -> Dim:
    """The sum of some sizes."""
    return reduce(add, [0, *sizes])


def product(sizes: Iterable[Dim]) -> Dim:
    """The product of some sizes."""
    return reduce(multiply, [1, *sizes])


def same(first: int | str, second: int | str) -> bool:
    """Whether two sizes are equal, however they are spelled."""
    return _read(first) == _read(second)


def names_in(size: Dim) -> tuple[str, ...]:
    """The symbols that a size is made of."""
    if not isinstance(size, str):
        return ()
    formula = _formula(size)
    return (size,) if formula is None else formula.names


def substitute(size: Dim, sizes: Mapping[str, int]) -> Dim:
    """A size with numbers in place of some of its symbols."""
    if not isinstance(size, str) or size in sizes:
        return sizes[size] if isinstance(size, str) else size
    formula = _formula(size)
    if formula is None or sizes.keys().isdisjoint(formula.names):
        return size
    if (number := formula.evaluate(sizes)) is not None:
        return number if number < 2**63 else None
    if (size,) in (terms := _read(size)):
        return None
    return total(
        product([coefficient, *(sizes.get(symbol, symbol) for symbol in symbols)])
        for symbols, coefficient in terms.items()
    )


def contradicts(declared: str, actual: int | str) -> bool:
    """Whether a declared size cannot be the one that was worked out.

    Exporters declare "past + seq" also where there is no cache, and the size is "seq". So a symbol
    that only the declaration has may be zero.
    """
    declared_symbols, actual_symbols = (set().union(*_read(size)) for size in (declared, actual))
    return declared_symbols <= actual_symbols and differ(declared, actual)


def differ(first: Dim, second: Dim) -> bool:
    """Whether two sizes are unequal whatever positive numbers their symbols stand for."""
    if first is None or second is None or first == second:
        return False
    # A lone symbol may well be zero, as the length of an empty cache is.
    if 0 in (first, second) and str in (type(first), type(second)):
        return False
    gaps = _combine(_read(first), _read(second), -1).values()
    return len({gap > 0 for gap in gaps if gap}) == 1


def _combine(first: _Polynomial, second: _Polynomial, sign: int) -> _Polynomial:
    return {key: first.get(key, 0) + sign * second.get(key, 0) for key in {**first, **second}}


@lru_cache(maxsize=4096)
def _formula(size: str) -> Formula | None:
    return parse_formula(size) if len(size) <= _LONGEST_EXPRESSION else None


@lru_cache(maxsize=4096)
def _read(size: int | str) -> _Polynomial:
    if isinstance(size, int):
        return {(): size}
    formula = _formula(size)
    if formula is None:
        return {(size,): 1}
    terms: Counter[tuple[str, ...]] = Counter()
    for term in _operands(formula, operator.add):
        factors = _operands(term, operator.mul)
        if any(isinstance(factor, Formula) for factor in factors):
            return {(size,): 1}
        symbols = tuple(sorted(factor for factor in factors if isinstance(factor, str)))
        terms[symbols] += math.prod(factor for factor in factors if isinstance(factor, int))
    return terms


def _operands(
    part: Formula | int | str, operation: Callable[[int, int], int]
) -> list[Formula | int | str]:
    """What a chain of one operation joins."""
    if isinstance(part, Formula) and part.operation is operation:
        return _operands(part.left, operation) + _operands(part.right, operation)
    return [part]


def _write(polynomial: _Polynomial, *operands: int | str) -> Dim:
    terms = {symbols: coefficient for symbols, coefficient in polynomial.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    # A size that passes through unchanged keeps the spaces that the model gave it.
    for size in operands:
        if isinstance(size, str) and " " in size and _read(size) == terms:
            return size
    text = "+".join(
        "*".join(symbols if coefficient == 1 and symbols else (str(coefficient), *symbols))
        for symbols, coefficient in sorted(terms.items(), key=lambda term: (not term[0], term[0]))
    )
    # Text that would read back as something else, such as "2*past-1", says nothing.
    return text if _read(text) == terms else None

"""The kinds of operand row, and how a node is checked against them.

A row applies when its `when` is true. The rows of an operator run in order, share the names that
they bind, and stop at the first problem, since the later ones would only repeat it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from onnxforge.inference.call import Call, format_items
from onnxforge.inference.expressions import Fact, RowScope, Undecided, parse
from onnxforge.inference.facts import unequal
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    OPERAND_VALUE,
    SHAPE_MISMATCH,
    Problem,
)
from onnxforge.tensors.type_text import format_shape
from onnxforge.wording import listed

#: As a rule: a bad value of an attribute or of an input, whichever the row reads first. Several
#: arguments are attributes in early opsets and inputs later.
BAD_VALUE = "bad value"


class Shapes:
    """The shape that each named input must have.

    A pattern is a list of sizes, such as `[batch, 2 * hidden, *rest]`. A new name takes the size
    that it meets and `_` takes any. `|` separates alternatives, and `~` before a pattern admits
    every shape that broadcasts to it.
    """

    def __init__(self, *, when: str = "", **patterns: str) -> None:
        self.when = when
        self.patterns = patterns

    def check(self, scope: RowScope) -> Problem | None:
        """Match each input that the node has and whose rank is known."""
        for name, text in self.patterns.items():
            if name not in scope.call.positions:
                continue
            own = Fact(name, by_value=False)
            scope.facts = {}
            shape = scope.peek(parse(name))
            if shape is None:
                continue
            choices = [_ShapePattern(choice.strip(), scope) for choice in text.split("|")]
            fitting = [choice for choice in choices if choice.fits(shape)]
            if not fitting:
                return _problem(SHAPE_MISMATCH, scope, f"{name} must {_expected(choices)}")
            if len(fitting) == 1:
                for variable, size in fitting[0].bindings(shape):
                    scope.bind(variable, size, [own])
        return None


class Let:
    """Names for values that several rows need."""

    def __init__(self, *, when: str = "", **expressions: str) -> None:
        self.when = when
        self.expressions = expressions

    def check(self, scope: RowScope) -> None:
        """Bind each name whose value is known."""
        for name, text in self.expressions.items():
            scope.facts = {}
            if (value := scope.peek(parse(text))) is not None:
                scope.bind(name, value, list(scope.facts))


@dataclass(frozen=True)
class Holds:
    """A condition, and what to say if it is false. `{...}` in the text is an expression."""

    condition: str
    otherwise: str
    _: KW_ONLY
    when: str = ""
    rule: str = SHAPE_MISMATCH

    def check(self, scope: RowScope) -> Problem | None:
        """Evaluate the condition."""
        if scope.evaluate(parse(self.condition)):
            return None
        return _problem(self.rule, scope, _fill(self.otherwise, scope))


@dataclass(frozen=True)
class Within:
    """The range, both ends included, of the items of an attribute or a constant input."""

    name: str
    low: str
    high: str
    #: What an item is, as in "5 is not an axis".
    noun: str
    _: KW_ONLY
    when: str = ""
    rule: str = BAD_VALUE
    #: An attribute whose value is allowed as well.
    also: str = ""

    def check(self, scope: RowScope) -> Problem | None:
        """Look for a known item outside the range. An unknown upper end is no limit."""
        call = scope.call
        index = call.positions.get(self.name)
        items = call.items(self.name) or (None if index is None else call.input(index).bounds)
        if not items:
            return None
        scope.facts = {Fact(self.name, by_value=True): None}
        low = scope.evaluate(parse(self.low))
        high = scope.peek(parse(self.high)) if self.high else None
        for item in (item for item in items if item != call.attributes.get(self.also)):
            if isinstance(item, int | float) and (item < low or (high is not None and item > high)):
                text = f"{item} is not {_fill(self.noun, scope)}; {_describe_range(low, high)}"
                return _problem(self.rule, scope, text)
        return None


Row = Shapes | Let | Holds | Within


def check_rows(call: Call, rows: Iterable[Row]) -> Problem | None:
    """The first problem that the rows find."""
    scope = RowScope(call)
    for row in rows:
        try:
            if row.when and not scope.evaluate(parse(row.when)):
                continue
            scope.facts = {}
            if problem := row.check(scope):
                return problem
        except Undecided:
            continue
    return None


class _ShapePattern:
    """One alternative of a pattern, with the sizes that are known filled in."""

    def __init__(self, text: str, scope: RowScope) -> None:
        self.broadcasts = text.startswith("~")
        self.text = text.removeprefix("~")
        #: A size, or None for any, and the name that would take it.
        self._slots: list[tuple[int | None, str]] = []
        #: The index and name of the part that takes any number of axes.
        self._open: tuple[int, str] | None = None
        for term in parse(self.text).elts:  # type: ignore[attr-defined]
            if not isinstance(term, ast.Starred):
                size = scope.peek(term)
                self._slots.append((size, _variable(term) if size is None else ""))
            elif (sizes := scope.peek(term.value)) is not None:
                self._slots += [(size, "") for size in sizes]
            else:
                self._open = len(self._slots), _variable(term.value)

    def fits(self, shape: Sequence[int | None]) -> bool:
        sizes = [size for size, _ in self._aligned(shape)]
        if not self.broadcasts:
            return len(sizes) == len(shape) and not any(map(unequal, sizes, shape))
        pairs = zip(reversed(sizes), reversed(shape), strict=False)
        return len(shape) <= len(sizes) and not any(n != 1 and unequal(n, m) for m, n in pairs)

    def bindings(self, shape: Sequence[int | None]) -> list[tuple[str, Any]]:
        if self.broadcasts:
            return []
        pairs = zip(self._aligned(shape), shape, strict=True)
        found: list[tuple[str, Any]] = [(name, size) for (_, name), size in pairs]
        if self._open is not None:
            start, name = self._open
            found.append((name, tuple(shape[start : start + len(shape) - len(self._slots)])))
        return [(name, value) for name, value in found if name and value is not None]

    def filled(self) -> str:
        sizes: list[int | str | None] = [size for size, _ in self._slots]
        if self._open is not None:
            sizes.insert(self._open[0], "...")
        return format_shape(sizes)

    def worded(self) -> str:
        """The pattern for a message: as it is written, and with this node's sizes."""
        if self.text == "[]":
            return "a scalar"
        written = re.sub(r"(?<=[\[ ])\*\w+(?=[,\]])", "...", self.text)
        written = re.sub(r"\b_\b", "?", written)
        filled = self.filled()
        # A formula that reads other shapes would say less than its result.
        if re.search(r"\w[\[(]", written) or not re.search("[A-Za-z]", written):
            return filled
        return f"{written} = {filled}" if re.search(r"\d", filled) and self._adds() else written

    def _adds(self) -> bool:
        return re.findall(r"\d+", self.filled()) != re.findall(r"\d+", self.text)

    def _aligned(self, shape: Sequence[int | None]) -> list[tuple[int | None, str]]:
        if self._open is None:
            return self._slots
        start, spare = self._open[0], len(shape) - len(self._slots)
        return [*self._slots[:start], *[(None, "")] * spare, *self._slots[start:]]


def _variable(term: ast.expr) -> str:
    return term.id if isinstance(term, ast.Name) and term.id != "_" else ""


def _expected(choices: Sequence[_ShapePattern]) -> str:
    exact = [choice.worded() for choice in choices if not choice.broadcasts]
    loose = [choice.worded() for choice in choices if choice.broadcasts]
    parts = (("be", exact), ("broadcast to", loose))
    return ", or ".join(f"{verb} {listed(words, 'or')}" for verb, words in parts if words)


def _describe_range(low: float, high: float | None) -> str:
    if high is None:
        return f"it must be at least {low}"
    return f"it must lie in [{low}, {high}]" if low <= high else "there is none"


def _fill(text: str, scope: RowScope) -> str:
    def value(match: re.Match[str]) -> str:
        result = scope.peek(parse(match[1]))
        if isinstance(result, tuple):
            return format_items(result)
        return "?" if result is None else str(result)

    return re.sub(r"\{(.+?)\}", value, text)


def _problem(rule: str, scope: RowScope, text: str) -> Problem:
    call = scope.call
    if rule == BAD_VALUE:
        rule = OPERAND_VALUE if next(iter(scope.facts)).name in call.positions else ATTRIBUTE_VALUE
    facts = dict.fromkeys(
        call.quote(name) if by_value else call.describe(call.positions[name])
        for name, by_value in scope.facts
    )
    return Problem(rule, f"{listed(facts)}: {text}" if facts else text)

"""The parser of symbolic sizes that spell arithmetic, such as "past + 1" or "2*seq"."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_MAX_LENGTH = 200
_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)


@dataclass(frozen=True)
class Formula:
    """One operation, on numbers, names and further formulas."""

    operation: Callable[[int, int], int]
    left: "Formula | int | str"
    right: "Formula | int | str"

    @property
    def names(self) -> tuple[str, ...]:
        """The names in it, each once, from the outermost operation inwards."""
        parts: list[Formula | int | str] = [self]
        for part in parts:
            if isinstance(part, Formula):
                parts += [part.left, part.right]
        return tuple(dict.fromkeys(part for part in parts if isinstance(part, str)))

    def evaluate(self, sizes: Mapping[str, int]) -> int | None:
        """Return the size, or None if a name has none yet or the result is no size."""
        try:
            size = _evaluate(self, sizes)
        except (KeyError, ZeroDivisionError):
            return None
        return size if size >= 0 else None


def parse_formula(text: str) -> Formula | None:
    """Return the arithmetic that `text` spells, or None if it is a name. Nothing is executed."""
    if len(text) > _MAX_LENGTH or not re.fullmatch(r"[\w. ()*/+-]+", text, re.ASCII):
        return None
    # A name may hold dots or be a keyword, so Python's parser sees a placeholder for each.
    names = {f"at{match.start()}": match[0] for match in _NAME.finditer(text)}
    source = _NAME.sub(lambda match: f" at{match.start()} ", text)

    def convert(tree: ast.expr) -> Formula | int | str:
        match tree:
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return Formula(_ARITHMETIC[type(op)], convert(left), convert(right))
            case ast.Name(placeholder):
                return names[placeholder]
            case ast.Constant(int(number)):
                return number
        raise SyntaxError(text)

    try:
        formula = convert(ast.parse(source.strip(), mode="eval").body)
    except SyntaxError:
        return None
    return formula if isinstance(formula, Formula) else None


def _evaluate(part: Formula | int | str, sizes: Mapping[str, int]) -> int:
    if isinstance(part, Formula):
        return part.operation(_evaluate(part.left, sizes), _evaluate(part.right, sizes))
    return sizes[part] if isinstance(part, str) else part

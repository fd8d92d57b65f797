"""Rows that many operators share."""

from collections.abc import Sequence

from onnxforge.inference.problems import INDEX_OUT_OF_RANGE, INPUT_COUNT, MISSING_ATTRIBUTE
from onnxforge.inference.rows import Holds, Row, Shapes, Within

Table = dict[str, Sequence[Row]]

# The spec asks for a scalar, but exporters often write one element, and runtimes take it.
SCALAR = "[] | [1]"
AXES = "[count] | []"


def each(operators: str, *rows: Row) -> Table:
    """The same rows for several operators."""
    return dict.fromkeys(operators.split(), rows)


def scalars(names: str) -> Row:
    """These inputs are single numbers."""
    return Shapes(**dict.fromkeys(names.split(), SCALAR))


def axes_of(operand: str, name: str = "axis", *, when: str = "") -> Row:
    """An attribute or input names axes of an operand."""
    rank = f"len({operand})"
    return Within(name, f"-{rank}", f"{rank} - 1", f"an axis of {operand}", when=when)


def indices_into(size: str, name: str, noun: str) -> Row:
    """An input holds indices, which may count from the end."""
    return Within(name, f"-{size}", f"{size} - 1", noun, rule=INDEX_OUT_OF_RANGE)


def at_least(low: int, name: str, noun: str = "a size") -> Row:
    """The items of an attribute or input have a lower limit."""
    return Within(name, str(low), "", noun)


def rank_at_least(rank: int, operand: str) -> Row:
    """An input has this many axes or more."""
    return Holds(f"len({operand}) >= {rank}", f"{operand} must have rank {rank} or more")


def needs_input(name: str, reason: str, *, when: str) -> Row:
    """An input that the schema calls optional is required in some cases."""
    return Holds(f"has({name})", f"input {name} is required {reason}", when=when, rule=INPUT_COUNT)


def needs_attribute(name: str, reason: str, *, when: str) -> Row:
    """An attribute that the schema calls optional is required in some cases."""
    text = f"attribute '{name}' is required {reason}"
    return Holds(f"has({name})", text, when=when, rule=MISSING_ATTRIBUTE)

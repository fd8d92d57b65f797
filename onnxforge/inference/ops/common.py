"""Rows and small rules that several families share."""

from collections.abc import Callable

from onnxforge.inference.call import Call
from onnxforge.inference.facts import MAX_INDEX_ITEMS, Dim, Shape, ValueFacts, better_dim
from onnxforge.inference.problems import (
    INDEX_OUT_OF_RANGE,
    INPUT_COUNT,
    MISSING_ATTRIBUTE,
    SHAPE_MISMATCH,
    Problem,
)
from onnxforge.inference.rows import BAD_VALUE, Holds, Row, Shapes, Within

# The spec asks for a scalar, but exporters often write one element, and runtimes take it.
SCALAR = "[] | [1]"
AXES = "[count] | []"
SPLIT_SUM = "the parts add up to {sum(items(split))}, but axis {axis} has size {input[axis]}"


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


def distinct_axes(rank: str) -> Row:
    """An attribute or input called axes names no axis twice."""
    return Holds(f"distinct(items(axes), {rank})", "an axis is repeated", rule=BAD_VALUE)


def image(operand: str) -> list[Row]:
    """An input has a batch, channels and at least one spatial axis."""
    return [rank_at_least(3, operand), Shapes(**{operand: "[batch, channels, *spatial]"})]


def known_shapes(call: Call) -> list[tuple[int, Shape]]:
    """The index and shape of each input whose rank is known."""
    return [(index, value.shape) for index, value in call.operands() if value.shape is not None]


def broadcast_dim(first: Dim, second: Dim) -> Dim:
    """The size that two sizes broadcast to."""
    if first == 1 or second == 1:
        return second if first == 1 else first
    if isinstance(first, int) or isinstance(second, int) or first == second:
        return better_dim(first, second)
    return None


def clash(call: Call, first: int, second: int, text: str) -> Problem:
    """Say that the shapes of two inputs do not fit each other."""
    facts = " and ".join(map(call.describe, dict.fromkeys([first, second])))
    return Problem(SHAPE_MISMATCH, f"{facts}: {text}")


def input_shape(call: Call) -> Shape | None:
    """The first input's shape. onnx infers none for some versions, most from before opset 6."""
    return call.input(0).shape


def like_input(first: ValueFacts) -> ValueFacts:
    """Whatever its attributes, the operator gives the type and shape of its first input."""
    return first.without_contents()


def short_vector(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx makes one output axis per item, however many items the input claims to have."""
    length = value.shape[0] if value.shape else None
    is_long = isinstance(length, int) and length > MAX_INDEX_ITEMS
    return ValueFacts.tensor(value.dtype, [None]) if is_long else value


def as_scalar(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx refuses a vector of one item, but only if it sees the item, which it seldom does.

    Its own definition of AffineGrid relies on that, and runtimes take such a vector.
    """
    return value._replace(shape=()) if value.shape == (1,) else value


def open_size_in(*indices: int) -> Callable[[Call], bool]:
    """onnx takes a size of these inputs for 0 if it is no number."""

    def is_open(call: Call) -> bool:
        shapes = (value.shape for index, value in call.operands() if index in indices)
        return any(shape is None or not all(isinstance(n, int) for n in shape) for shape in shapes)

    return is_open

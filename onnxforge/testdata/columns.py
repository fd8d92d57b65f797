"""The columns of a table, and how operators pick them."""

from onnxforge.testdata.trace import TracedValue, TraceStep

Column = tuple[TracedValue, int | None]
"""A value, and an index along its last axis; None stands for all of it."""


def works_on_columns(step: TraceStep) -> bool:
    """Tell whether the node's axis is the last one of its first operand."""
    return step.integer("axis", 0) in (-1, len(step.operand(0).shape or ()) - 1)


def picked_columns(step: TraceStep, column: int | None) -> list[Column]:
    """Return where a column of the output comes from, if the second operand lists the sources."""
    picked = step.numbers(1) or []
    wanted = picked if column is None else picked[column:][:1]
    return [(step.inputs[0], int(index)) for index in wanted]

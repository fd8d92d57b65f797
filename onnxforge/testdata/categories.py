"""Fills the columns that a OneHotEncoder reads with its categories, since it may refuse any other.

A tabular model gives each column of one input its own categories, which no range can describe.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.testdata.trace import Step, Trace, Wire
from onnxforge.wording import as_text

_Column = tuple[Wire, int | None]
"""A value, and an index along its last axis; None stands for all of it."""

_RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})


def fill_categories(trace: Trace, drawn: Mapping[str, RuntimeValue]) -> None:
    """Overwrite those parts of the `drawn` inputs that reach an encoder."""
    tables = {trace.inputs[name]: v for name, v in drawn.items() if isinstance(v, np.ndarray)}
    for step in trace.steps:
        if step.operator == "ai.onnx.ml.OneHotEncoder" and step.inputs:
            for wire, column in _origins(step.inputs[0]):
                if wire in tables:
                    _fill(tables[wire], column, _categories(step))


def _categories(step: Step) -> Sequence[int | str]:
    words = [as_text(word) for attribute in step.node.attribute for word in attribute.strings]
    return step.integers("cats_int64s") or words


def _fill(table: NDArray[Any], column: int | None, categories: Sequence[int | str]) -> None:
    # A column that the input lacks, or a category that it cannot hold, is for the run to report.
    with suppress(IndexError, OverflowError, ValueError):
        part = table if column is None else table[..., column]
        items = list(map(str, categories)) if table.dtype == object else categories
        if items:
            part[...] = np.resize(np.array(items, table.dtype), part.shape)


def _origins(operand: Wire) -> list[_Column]:
    """Return every column that the items of `operand` are copied from."""
    found: dict[_Column, None] = {}
    pending: list[_Column] = [(operand, None)]
    while pending:
        wire, column = pending.pop()
        if (wire, column) not in found:
            found[wire, column] = None
            pending += [(source, column) for source in wire.sources]
            if wire.producer is not None and wire.producer.inputs:
                pending += _copied_from(wire.producer, column)
    return list(found)


def _copied_from(step: Step, column: int | None) -> Iterator[_Column]:
    data = step.inputs[0]
    last_axis = (-1, len(data.value.shape or ()) - 1)
    is_along_columns = step.integer("axis", 0) in last_axis
    if step.operator in ("Cast", "Identity") or (step.operator in _RESHAPES and column is None):
        yield data, column
    elif step.operator == "ai.onnx.ml.ArrayFeatureExtractor" or (
        step.operator == "Gather" and is_along_columns
    ):
        picked = step.numbers(1) or []
        yield from ((data, int(index)) for index in _at(picked, column))
    elif step.operator == "Concat" and is_along_columns:
        widths = [step.size(index, -1) or 1 for index in range(len(step.inputs))]
        if column is None:
            yield from ((part, None) for part in step.inputs)
            return
        column %= sum(widths)
        for part, width in zip(step.inputs, widths, strict=True):
            if 0 <= column < width:
                yield part, column
            column -= width


def _at(items: Sequence[int], index: int | None) -> Sequence[int]:
    return items if index is None else items[index:][:1]

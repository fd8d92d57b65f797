"""Fills the columns that a OneHotEncoder reads with its categories, since it may refuse any other.

A tabular model gives each column of one input its own categories, which no range can describe.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.operators import Passes, traits
from onnxforge.testdata.columns import Column
from onnxforge.testdata.ops import rules_for
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.testdata.trace import Trace, TracedValue, TraceStep


def fill_categories(trace: Trace, drawn: Mapping[str, RuntimeValue]) -> None:
    """Overwrite those parts of the `drawn` inputs that reach an encoder."""
    tables = {trace.inputs[name]: v for name, v in drawn.items() if isinstance(v, np.ndarray)}
    for step in trace.steps:
        if (categories := rules_for(step).categories) and step.inputs:
            for traced, column in _origins(step.inputs[0]):
                if traced in tables:
                    _fill(tables[traced], column, categories(step))


def _fill(table: NDArray[Any], column: int | None, categories: Sequence[int | str]) -> None:
    # A column that the input lacks, or a category that it cannot hold, is for the run to report.
    with suppress(IndexError, OverflowError, ValueError):
        part = table if column is None else table[..., column]
        items = list(map(str, categories)) if table.dtype == object else categories
        if items:
            part[...] = np.resize(np.array(items, table.dtype), part.shape)


def _origins(operand: TracedValue) -> list[Column]:
    """Return every column that the items of `operand` are copied from."""
    found: dict[Column, None] = {}
    pending: list[Column] = [(operand, None)]
    while pending:
        traced, column = pending.pop()
        if (traced, column) not in found:
            found[traced, column] = None
            pending += [(source, column) for source in traced.sources]
            if traced.producer is not None and traced.producer.inputs:
                pending += _copied_from(traced.producer, column)
    return list(found)


def _copied_from(step: TraceStep, column: int | None) -> Iterable[Column]:
    if step.key.is_standard("CastLike"):  # Not followed, so that such inputs keep their bytes.
        return []
    passes = traits(step.key).operand(0).passes
    # Under another shape the items are the same, but a single column may lie anywhere.
    if passes is Passes.IN_PLACE or (passes is Passes.IN_ORDER and column is None):
        return [(step.inputs[0], column)]
    columns = rules_for(step).columns
    return columns(step, column) if columns else []

"""Operators that select or place items by their indices."""

from dataclasses import replace

from onnxforge.testdata.columns import Column, picked_columns, works_on_columns
from onnxforge.testdata.operand_site import OperandSite
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import SMALL, ValueRange, below


def _gathered(step: TraceStep) -> ValueRange:
    return below(step.size(0, step.integer("axis", 0)))


def _scattered(step: TraceStep) -> ValueRange:
    return replace(_gathered(step), distinct=True)


def _index_tuples(step: TraceStep) -> ValueRange:
    first = step.integer("batch_dims", 0)
    sizes = tuple(step.size(0, first + item) or 1 for item in range(min(step.size(1, -1) or 1, 64)))
    return replace(below(min(sizes)), last_axis=sizes)


def _reversed_lengths(step: TraceStep) -> ValueRange:
    return ValueRange(1, step.size(0, step.integer("time_axis", 0)) or 1)


def _cache_offsets(step: TraceStep) -> ValueRange:
    axis = step.integer("axis", -2)
    return below((step.size(0, axis) or 1) - (step.size(1, axis) or 1) + 1)


def _kept_items(site: OperandSite) -> list[bool]:
    kept = site.wanted_size(site.step.integer("axis", 0), (site.count + 1) // 2)
    return [index < kept for index in range(site.count)]


def _gathered_columns(step: TraceStep, column: int | None) -> list[Column]:
    return picked_columns(step, column) if works_on_columns(step) else []


define("Gather", ranges={1: _gathered}, columns=_gathered_columns)
define("GatherElements", ranges={1: _gathered})
define("GatherND", ranges={1: _index_tuples})
define("Scatter ScatterElements", ranges={1: _scattered})
define("ScatterND", ranges={1: lambda step: replace(_index_tuples(step), distinct=True)})
define("TensorScatter", ranges={2: _cache_offsets})
define("Compress", choices={1: _kept_items})
define(
    "OneHot",
    ranges={0: lambda step: below(int((step.numbers(1) or [1])[0])), 1: SMALL},
    choices={
        1: lambda site: [site.wanted_size(site.step.integer("axis", -1), 10)],
        2: lambda site: [0, 1],
    },
)
define("Trilu", ranges={1: ValueRange(0, 1)})
define("ReverseSequence", ranges={1: _reversed_lengths})

"""Operators that cut, join, pad or repeat a tensor."""

from collections.abc import Iterator

from onnxforge.testdata.columns import Column, works_on_columns
from onnxforge.testdata.operand_site import OperandSite, every_item, split_sizes
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import SMALL, ZERO, ValueRange


def _slice_starts(site: OperandSite) -> list[int]:
    steps = site.step.numbers(4) or [1] * site.count
    ends = site.step.numbers(2) or [None] * site.count
    starts = []
    for axis, step, end in zip(site.axes(3), steps, ends, strict=False):
        stop = None if end is None else min(end + site.size(axis) * (end < 0), site.size(axis))
        if step < 0 or stop is None:
            starts.append(-1 if step < 0 else 0)
        else:
            starts.append(max(stop - step * site.wanted_size(axis, stop), 0))
    return starts


def _slice_ends(site: OperandSite) -> list[int]:
    steps = site.step.numbers(4) or [1] * site.count
    starts = site.step.numbers(1) or [0] * site.count
    ends = []
    for axis, step, start in zip(site.axes(3), steps, starts, strict=False):
        size = site.size(axis, 2**31 - 1)
        end = start + size * (start < 0) + step * site.wanted_size(axis, size)
        ends.append(-size - 1 if end < 0 else min(end, size))
    return ends


def _pads(site: OperandSite) -> list[int]:
    added = [site.growth(axis) for axis in site.axes(3, site.count // 2)]
    return [total // 2 for total in added] + [total - total // 2 for total in added]


def _repeats(site: OperandSite) -> list[int]:
    sizes = (site.size(axis) or 1 for axis in range(site.count))
    return [site.wanted_size(axis, 2 * size) // size for axis, size in enumerate(sizes)]


def _joined_columns(step: TraceStep, column: int | None) -> Iterator[Column]:
    if not works_on_columns(step):
        return
    if column is None:
        yield from ((part, None) for part in step.inputs)
        return
    widths = [step.size(index, -1) or 1 for index in range(len(step.inputs))]
    column %= sum(widths)
    for part, width in zip(step.inputs, widths, strict=True):
        if 0 <= column < width:
            yield part, column
        column -= width


define(
    "Slice",
    ranges={1: ZERO, 2: SMALL, 4: ValueRange(1, 1)},
    choices={3: lambda site: site.axes(3), 4: every_item(1), 1: _slice_starts, 2: _slice_ends},
)
define("Split", choices={1: split_sizes})
define("Concat", columns=_joined_columns)
define("Pad", ranges={1: ValueRange(0, 1)}, choices={3: lambda site: site.axes(3), 1: _pads})
define("Tile", ranges={1: SMALL}, choices={1: _repeats})

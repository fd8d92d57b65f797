"""Convolutions, pools and Col2Im."""

import math
from dataclasses import replace

from onnxforge.testdata.operand_site import OperandSite, same_shape
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import POSITIVE, ValueRange, below, keeps_range, keeps_sign


def _unpooled(step: TraceStep) -> ValueRange:
    sizes = (step.size(0, axis) or 1 for axis in range(len(step.operand(0).shape or ())))
    return replace(below(math.prod(sizes)), distinct=True)


def _block_shape(site: OperandSite) -> list[int]:
    """Return a block for Col2Im that holds a channel's share of a column, as square as can be."""
    items = site.size(1) // (site.wanted_size(1, 1) or 1)
    side = round(items ** (1 / (site.count or 1)))
    if side**site.count == items:
        return [side] * site.count
    return [1] * (site.count - 1) + [items]


define("Conv", through=keeps_sign())
define("QLinearConv", ranges={1: POSITIVE, 4: POSITIVE, 6: POSITIVE})
define("MaxUnpool", ranges={1: _unpooled}, choices={2: same_shape})
define("Col2Im", choices={1: same_shape, 2: _block_shape})
define("AveragePool GlobalAveragePool GlobalMaxPool MaxPool", through=keeps_range(1))

"""Reductions, running sums and TopK."""

from collections.abc import Sequence
from functools import partial

from onnxforge.testdata.operand_site import SMALL_SIZE, OperandSite, every_item, first_fitting_axes
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import POSITIVE, ValueRange, keeps_range, keeps_sign


def _reduced_axes(site: OperandSite) -> list[int]:
    def result(axes: Sequence[int]) -> list[int]:
        if site.step.integer("keepdims", 1):
            return [1 if axis in axes else size for axis, size in enumerate(site.data)]
        return [size for axis, size in enumerate(site.data) if axis not in axes]

    return first_fitting_axes(site, len(site.data), result)


def _top_count(site: OperandSite) -> list[int]:
    axis = site.step.integer("axis", -1)
    return [site.wanted_size(axis, min(site.size(axis), SMALL_SIZE))]


_reduction = partial(define, choices={1: _reduced_axes})

_reduction("ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare")
_reduction("ReduceMax ReduceMean ReduceMin", through=keeps_range(1))
_reduction("ReduceProd ReduceSum", through=keeps_sign(1))
_reduction("ReduceLogSum", ranges={0: POSITIVE})
define("CumSum", choices={1: every_item(0)}, through=keeps_sign(1))
define("CumProd", choices={1: every_item(0)})
define("TopK", ranges={1: ValueRange(1, 1)}, choices={1: _top_count})

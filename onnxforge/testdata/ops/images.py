"""Operators that resample images or work on regions."""

from functools import partial

from onnxforge.testdata.operand_site import SMALL_SIZE, OperandSite
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import SMALL, ValueRange, index_into, keeps_range


def _resized(site: OperandSite) -> list[int]:
    return [site.wanted_size(axis, site.size(axis)) for axis in site.axes()]


def _scales(site: OperandSite) -> list[float]:
    scales = []
    for axis in site.axes():
        size = site.size(axis) or 1
        wanted = site.wanted_size(axis, size)
        # The output's size is rounded down, so aim between it and the next.
        scales.append(wanted // size if wanted % size == 0 else (wanted + 0.25) / size)
    return scales


def _crop_region(site: OperandSite) -> list[int]:
    return [0] * (site.count // 2) + [1] * (site.count // 2)


def _grid_size(site: OperandSite) -> list[int]:
    spatial = (site.wanted_size(axis, SMALL_SIZE) for axis in range(1, site.count - 1))
    return [site.size(0), 1, *spatial]


_resize = partial(define, "Resize", ranges={2: ValueRange(1, 1), 3: SMALL}, through=keeps_range(1))

_resize(until=10, choices={1: _scales})
_resize(since=11, choices={1: _crop_region, 2: _scales, 3: _resized})
define("Upsample", choices={1: _scales})
define("CenterCropPad", choices={1: _resized})
define("AffineGrid", choices={1: _grid_size})
define("RoiAlign", ranges={1: ValueRange(0, 1), 2: index_into(0, 0)})
define("MaxRoiPool", ranges={1: ValueRange(0, 0.9)})
define("NonMaxSuppression", ranges={2: SMALL, 3: ValueRange(0.3, 0.7), 4: ValueRange(-1, 0)})

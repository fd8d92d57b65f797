"""Fourier transforms and their windows."""

from onnxforge.testdata.operand_site import OperandSite, declared_size, every_item
from onnxforge.testdata.operator_rules import define

_WINDOW = 8


def _signal_axis(site: OperandSite) -> list[int]:
    axes = range(len(site.data) - 2, 0, -1)
    return [next((axis for axis in axes if site.growth(axis)), -2)]


def _transform_length(site: OperandSite) -> list[int]:
    axis = int((site.step.numbers(2) or [site.step.integer("axis", 1)])[0])
    return [site.size(axis)]


def _frame_length(site: OperandSite) -> list[int]:
    bins = site.wanted_size(2, 0)
    declared = 2 * (bins - 1) if site.step.integer("onesided", 1) else bins
    return [site.step.size(2, 0) or (declared if declared > 0 else min(site.size(1), _WINDOW))]


def _frame_step(site: OperandSite) -> list[int]:
    length = (site.step.numbers(3) or _frame_length(site))[0]
    return [max((site.size(1) - length) // max(site.wanted_size(1, 2) - 1, 1), 1)]


define("DFT", choices={2: _signal_axis, 1: _transform_length})
define("STFT", choices={3: _frame_length, 1: _frame_step})
define("BlackmanWindow HammingWindow HannWindow", choices={0: declared_size(0, _WINDOW)})
define(
    "MelWeightMatrix",
    choices={
        0: declared_size(1, _WINDOW),
        1: lambda site: [2 * (site.wanted_size(0, _WINDOW + 1) - 1)],
        2: every_item(16000),
        3: every_item(0),
        4: every_item(4000),
    },
)

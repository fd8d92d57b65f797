"""Operators that make a tensor."""

from onnxforge.testdata.operand_site import SMALL_SIZE, OperandSite, every_item
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import POSITIVE, SMALL, ValueRange


def _output_shape(site: OperandSite) -> list[int]:
    return [site.wanted_size(axis, SMALL_SIZE) for axis in range(site.count)]


def _range_start(site: OperandSite) -> list[float]:
    limit, delta = site.step.numbers(1), site.step.numbers(2) or [1]
    return [limit[0] - delta[0] * site.wanted_size(0, 3)] if limit else [0]


def _range_limit(site: OperandSite) -> list[float]:
    start, delta = site.step.numbers(0) or [0], site.step.numbers(2) or [1]
    return [start[0] + delta[0] * site.wanted_size(0, 3)]


define("ConstantOfShape", ranges={0: SMALL}, choices={0: _output_shape})
define("Range", ranges={2: POSITIVE}, choices={2: every_item(1), 0: _range_start, 1: _range_limit})
define("Bernoulli", ranges={0: ValueRange(0, 1)})

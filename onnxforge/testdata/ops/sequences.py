"""Operators on sequences of tensors."""

from onnxforge.testdata.operand_site import OperandSite, split_sizes
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import ZERO


def _sequence_split(site: OperandSite) -> list[int]:
    return [1] if site.step.operand(1).shape == () else split_sizes(site)


define("SequenceAt SequenceErase", ranges={1: ZERO})
define("SequenceInsert", ranges={2: ZERO})
define("SplitToSequence", choices={1: _sequence_split})

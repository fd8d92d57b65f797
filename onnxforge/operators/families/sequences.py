"""Operators on sequences and optionals."""

from onnxforge.operators.families.common import MOVED, SETTING
from onnxforge.operators.registry import define

define("SplitToSequence", MOVED, rest=SETTING, reads_values=True)
define("SequenceAt SequenceErase ConcatFromSequence", MOVED, rest=SETTING)
define("Optional OptionalGetElement", MOVED, rest=SETTING)
define("SequenceConstruct", rest=MOVED)
define("SequenceInsert", MOVED, MOVED, SETTING)

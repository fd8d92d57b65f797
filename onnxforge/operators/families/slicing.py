"""Operators that cut, join, pad or repeat a tensor."""

from onnxforge.operators.families.common import MOVED, SETTING
from onnxforge.operators.registry import define

define("Slice Pad", MOVED, rest=SETTING, reads_values=True)
define("Split Tile", MOVED, rest=SETTING)
define("Concat", rest=MOVED)

"""Operators that select or place items by their indices."""

from onnxforge.operators.families.common import ALTERED, MOVED, SETTING, TABLE
from onnxforge.operators.registry import define

define("Gather GatherElements GatherND", TABLE, SETTING)
define("Scatter ScatterElements ScatterND", ALTERED, SETTING, ALTERED)
define("Compress ReverseSequence", MOVED, rest=SETTING)
define("Trilu", ALTERED, rest=SETTING)
define("OneHot", rest=SETTING, reads_values=True)
define("NonZero", rest=SETTING)

"""Operators that read or change a shape."""

from onnxforge.operators.families.common import IN_ORDER, MOVED, SETTING, UNREAD
from onnxforge.operators.registry import OperandTraits, Passes, define

define("Shape Size", UNREAD)
define("Reshape Flatten Squeeze Unsqueeze", IN_ORDER, rest=SETTING)
define("Transpose", OperandTraits(passes=Passes.TRANSPOSED))
define("Expand", MOVED, rest=SETTING)

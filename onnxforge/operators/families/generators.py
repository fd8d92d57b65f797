"""Operators that make a tensor."""

from onnxforge.operators.families.common import SETTING, UNREAD
from onnxforge.operators.registry import define

define("EyeLike RandomNormalLike RandomUniformLike", UNREAD)
define("ConstantOfShape", rest=SETTING)
define("Range", rest=SETTING, reads_values=True)

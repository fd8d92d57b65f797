"""Operators that work item by item."""

from onnxforge.operators.families.common import ALTERED, IN_PLACE, MOVED, POSITIVE, SETTING, UNREAD
from onnxforge.operators.registry import DATA, OperandTraits, Passes, define
from onnxforge.operators.roles import Role

_FACTOR = OperandTraits(Role.FACTOR, Passes.SHIFTED)
_OFFSET = OperandTraits(Role.OFFSET, Passes.SHIFTED)

define("Identity Cast", IN_PLACE)
define("CastLike", IN_PLACE, UNREAD)
define("BitCast", ALTERED, rest=SETTING)
define("Dropout", MOVED, rest=SETTING)
define("Where", SETTING, MOVED, MOVED)
define("Add Sum", rest=_OFFSET)
define("Sub", _OFFSET, OperandTraits(Role.OFFSET))
define("Mul", rest=_FACTOR)
define("Div", _FACTOR, POSITIVE)
define("Sqrt Log Reciprocal", POSITIVE)
define("Exp", OperandTraits(Role.EXPONENT))
define("Pow", DATA, OperandTraits(Role.POWER))
define("Mod", OperandTraits(Role.OTHER, Passes.SHIFTED), SETTING)
define("BitShift BitwiseAnd", OperandTraits(Role.CUSTOM, Passes.SHIFTED), SETTING)
define("Not And Or Xor", rest=SETTING)
define("Clip", DATA, rest=SETTING)
define("PRelu", DATA, OperandTraits(Role.SLOPE))

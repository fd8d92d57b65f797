"""Attention."""

from onnxforge.operators.families.common import SETTING
from onnxforge.operators.registry import DATA, OperandTraits, define
from onnxforge.operators.roles import Role

define("Attention", DATA, DATA, DATA, OperandTraits(Role.OFFSET), DATA, DATA, SETTING)

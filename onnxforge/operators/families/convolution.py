"""Operators that slide a window."""

from onnxforge.operators.families.common import BIAS, REORDERED_KERNEL, SCALE, SETTING, ZERO, kernel
from onnxforge.operators.registry import DATA, define

QLINEAR_CONV = (DATA, SCALE, ZERO, kernel(zero=5, scale=4), SCALE, ZERO, SCALE, ZERO, BIAS)

define("Conv", DATA, kernel(), BIAS)
define("ConvInteger", DATA, kernel(zero=3), ZERO, ZERO)
define("QLinearConv", *QLINEAR_CONV)
define("ConvTranspose CausalConvWithState", DATA, REORDERED_KERNEL, BIAS)
define("DeformConv", DATA, REORDERED_KERNEL, DATA, BIAS)
define("Col2Im MaxUnpool", DATA, rest=SETTING)

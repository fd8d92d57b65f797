"""Operators that resample images, rearrange their pixels or work on regions."""

from onnxforge.operators.families.common import ALTERED, MOVED, SETTING
from onnxforge.operators.registry import DATA, define

define("DepthToSpace SpaceToDepth", MOVED, rest=SETTING)
define("CenterCropPad", ALTERED, rest=SETTING, reads_values=True)
define("Resize Upsample", DATA, rest=SETTING, reads_values=True)
define("MaxRoiPool AffineGrid", DATA, rest=SETTING)
define("NonMaxSuppression RoiAlign", DATA, DATA, rest=SETTING)

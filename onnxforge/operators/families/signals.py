"""Fourier transforms and their windows."""

from onnxforge.operators.families.common import SETTING
from onnxforge.operators.registry import DATA, define

define("DFT STFT", DATA, rest=SETTING, reads_values=True)
define("MelWeightMatrix HannWindow HammingWindow BlackmanWindow", rest=SETTING, reads_values=True)

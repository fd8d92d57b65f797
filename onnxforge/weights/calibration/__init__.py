"""Chooses a sparsity pattern from sample inputs, and fits the weights that stay."""

from onnxforge.weights.calibration.calibrator import Calibrator

__all__ = ["Calibrator"]

"""Strips, restores and sparsifies the weights of any model, without holding them in memory."""

from onnxforge.weights.restoring import restore_weights
from onnxforge.weights.results import TensorReport, WeightsResult
from onnxforge.weights.sparsifying import sparse_weights, sparsify
from onnxforge.weights.stripping import strip_weights

__all__ = [
    "TensorReport",
    "WeightsResult",
    "restore_weights",
    "sparse_weights",
    "sparsify",
    "strip_weights",
]

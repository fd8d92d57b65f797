"""The reference: our own evaluator of models, which needs no runtime.

`evaluator.py` runs graphs and functions, `ops/` has the operators, and `onnx_kernel.py` leaves the
rest to onnx's evaluator. `departures.py` lists where onnxruntime departs from the spec.
"""

from onnxforge.backends.reference.backend import ReferenceBackend
from onnxforge.backends.reference.evaluator import Evaluator, NodeHook

__all__ = ["Evaluator", "NodeHook", "ReferenceBackend"]

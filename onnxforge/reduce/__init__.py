"""Makes a smaller model of a large one.

`reduction.py` is the command, and `shrinking.py` the same search without files. Both run the edits
of `passes/` through `search.py`, and `checks.py` tells whether a candidate still fails.
"""

from onnxforge.reduce.extraction import Extraction, extract
from onnxforge.reduce.reduction import Reduction, reduce_model

__all__ = ["Extraction", "Reduction", "extract", "reduce_model"]

"""The subgraphs that optimisers rewrite, each with the choices that make it a near miss.

The catalog draws each pattern as it is, and once for each other option of each choice. The fuzzer
makes several choices at random. The catalog's bytes are promised: add patterns, choices and
options, but change no first option, and no node of an existing form.
"""

from onnxforge.patterns import (  # noqa: F401 (they fill PATTERNS)
    activations,
    arithmetic,
    convolution,
    layout,
    matrices,
    normalization,
    quantization,
)
from onnxforge.patterns.stencil import PATTERNS, Canvas, RewritePattern, Stencil

__all__ = ["PATTERNS", "Canvas", "RewritePattern", "Stencil"]

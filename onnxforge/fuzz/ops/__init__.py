"""The proposers, by family. Importing this package files them."""

from onnxforge.fuzz.ops import (  # noqa: F401
    control_flow,
    convolution,
    elementwise,
    images,
    indexing,
    matrices,
    quantization,
    reductions,
    reshaping,
    sequences,
    signals,
    text,
)

"""Our operators, written from the spec, a file to a family. `kernels.py` says how to write one."""

from onnxforge.backends.reference.ops import (  # noqa: F401
    control_flow,
    convolution,
    elementwise,
    images,
    indexing,
    matrices,
    microsoft,
    ml_features,
    ml_models,
    normalization,
    quantization,
    random,
    recurrent,
    reductions,
    reshaping,
    resize,
    signals,
    text,
)

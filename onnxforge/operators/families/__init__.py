"""The traits of each operator, a file to a family. Importing them fills the registry."""

from onnxforge.operators.families import (  # noqa: F401
    attention,
    control_flow,
    convolution,
    elementwise,
    generators,
    images,
    indexing,
    matrices,
    microsoft,
    ml,
    normalization,
    quantization,
    recurrent,
    reductions,
    reshaping,
    sequences,
    signals,
    slicing,
    text,
    training,
)

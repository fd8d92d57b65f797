"""Makes inputs for a model and runs it. onnxruntime is imported in a child process only."""

from onnxforge.runtime.engine import (
    DEFAULT_TIME_LIMIT,
    MissingRuntimeError,
    OnnxRuntime,
    Outcome,
    Status,
    has_onnxruntime,
    require_onnxruntime,
)
from onnxforge.runtime.expected import Expected, expected_outputs
from onnxforge.runtime.inputs import InputSet, InputSpec, NoInputsError, input_sets
from onnxforge.runtime.trial import Trial, try_model
from onnxforge.runtime.values import (
    DataSet,
    Value,
    data_files,
    decode_value,
    encode_value,
    mismatch,
)

__all__ = [
    "DEFAULT_TIME_LIMIT",
    "DataSet",
    "Expected",
    "InputSet",
    "InputSpec",
    "MissingRuntimeError",
    "NoInputsError",
    "OnnxRuntime",
    "Outcome",
    "Status",
    "Trial",
    "Value",
    "data_files",
    "decode_value",
    "encode_value",
    "expected_outputs",
    "has_onnxruntime",
    "input_sets",
    "mismatch",
    "require_onnxruntime",
    "try_model",
]

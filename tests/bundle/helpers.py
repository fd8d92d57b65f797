"""What the tests of bundles share."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

NUMPY_DTYPES = [
    helper.tensor_dtype_to_np_dtype(number)
    for number in TensorProto.DataType.values()
    if number not in (TensorProto.UNDEFINED, TensorProto.STRING)
]


def assert_same(actual, expected):
    """Assert that two nested values have the same types, order and bits."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert repr(list(actual)) == repr(list(expected))
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind in "OT":
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tolist() == expected.tolist()
    elif isinstance(expected, str | bytes):
        assert list(actual) == list(expected)
    elif isinstance(expected, np.ndarray | np.generic | float):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    else:
        assert actual == expected


def as_onnx_reads(tensor):
    """Return a tensor's values. onnx 1.21 fails on a 2-bit scalar, so that is read as a vector."""
    vector = TensorProto()
    vector.CopyFrom(tensor)
    vector.dims[:] = tensor.dims or [1]
    return numpy_helper.to_array(vector).reshape(tensor.dims)


def output_names(model):
    return [output.name for output in model.graph.output]


def run_in_onnxruntime(model):
    import onnxruntime

    source = model if isinstance(model, str) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, {})


def without_metadata(model):
    """Return the model as a tool that knows only the names would have written it."""
    del model.metadata_props[:]
    return model

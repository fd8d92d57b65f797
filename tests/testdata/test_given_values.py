"""A given value is rounded at most."""

import numpy as np
import pytest
from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.inference import ValueFacts
from onnxforge.testdata.given_values import given_value


@pytest.mark.parametrize(
    ("dtype", "given", "values"),
    [
        (TensorProto.FLOAT16, [0.1], [0.0999755859375]),
        (TensorProto.FLOAT, np.array([2 + 0j]), [2]),
        (TensorProto.DOUBLE, [2**70], [2.0**70]),
        (TensorProto.UINT64, [2**63 + 1, 1], [2**63 + 1, 1]),
        (TensorProto.COMPLEX64, [1 + 2j], [1 + 2j]),
        (TensorProto.STRING, ["a\0", b"b"], ["a\0", b"b"]),
    ],
)
def test_a_value_that_fits_is_kept(dtype, given, values):
    assert given_value(given, ValueFacts.tensor(dtype, None)).tolist() == values


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        (TensorProto.INT64, [1j]),
        (TensorProto.BFLOAT16, np.array([1j])),
        (TensorProto.FLOAT, np.array([np.complex64(1j)], object)),
        (TensorProto.FLOAT, [1, None]),
        (TensorProto.FLOAT, ["a"]),
        (TensorProto.UINT8, [300]),
        (TensorProto.INT4, np.array([8])),
        (TensorProto.BOOL, [2]),
        (TensorProto.STRING, [1]),
    ],
)
def test_a_value_that_would_change_is_refused(dtype, given):
    with pytest.raises(ForgeError, match="cannot hold the value"):
        given_value(given, ValueFacts.tensor(dtype, None))

"""The files that hold values, and how a result is compared with them."""

import numpy as np
import pytest
from onnx import SequenceProto, TensorProto, helper, numpy_helper

from onnxforge.errors import ForgeError
from onnxforge.testdata.runtime_values import decode_value, encode_value, mismatch

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
ONES = np.ones(4, np.float32)


def test_a_sequence_is_stored_as_onnx_reads_it():
    kind = helper.make_sequence_type_proto(FLOATS)
    content = encode_value("items", [ONES, 2 * ONES], kind)
    for items in (
        numpy_helper.to_list(SequenceProto.FromString(content)),
        decode_value(content, kind),
    ):
        assert np.array_equal(items, [ONES, 2 * ONES])


def test_a_file_that_is_cut_short_is_refused():
    with pytest.raises(ForgeError, match="whole TensorProto"):
        decode_value(encode_value("x", ONES, FLOATS)[:-3], FLOATS)


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        (ONES, ONES + 1e-6, None),
        (ONES * np.nan, ONES * np.nan, None),
        (ONES, np.float32([1, 1, 1, 1.5]), "1 of 4 values differ, by up to 0.5"),
        (ONES, ONES[:2], "it is float32[2], not float32[4]"),
        (np.int64([10**9]), np.int64([10**9 + 1]), "1 of 1 values differ"),
        ([ONES, ONES], [ONES, -ONES], "in item 1, 4 of 4 values differ, by up to 2"),
    ],
)
def test_only_floats_have_a_tolerance(expected, actual, words):
    assert mismatch(expected, actual) == words

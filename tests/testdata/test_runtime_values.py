"""The files that hold values, and how a result is compared with them."""

import numpy as np
import pytest
from onnx import SequenceProto, TensorProto, helper, numpy_helper

from onnxforge.errors import ForgeError
from onnxforge.testdata.runtime_values import decode_value, encode_value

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

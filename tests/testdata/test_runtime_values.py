"""Expected outputs, their files, and how a result is compared with them."""

import numpy as np
import pytest
from onnx import SequenceProto, TensorProto, helper, numpy_helper

from onnxforge.backends.expected import expected_outputs
from onnxforge.errors import ForgeError
from onnxforge.model import load_model
from onnxforge.testdata.runtime_values import decode_value, encode_value, mismatch
from tests.validation.helpers import model

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
ONES = np.ones(4, np.float32)


def test_the_reference_evaluator_computes_the_outputs(runtime):
    source = load_model(model("g (float[3] x) => (float[3] y) { y = Exp(x) }"))
    expected = expected_outputs(source, runtime=runtime)
    (run,) = expected.data_sets
    assert expected.engine == "reference"
    np.testing.assert_allclose(run.outputs["y"], np.exp(run.inputs["x"]), rtol=1e-6)


def test_onnxruntime_computes_what_the_evaluator_cannot(runtime):
    text = "g (float[3] x) => (float[3] y) { y = com.microsoft.QuickGelu <alpha = 1.0> (x) }"
    source = load_model(model(text, opsets='"": 21, "com.microsoft": 1'))
    expected = expected_outputs(source, runtime=runtime)
    (run,) = expected.data_sets
    x = run.inputs["x"]
    assert expected.engine == "onnxruntime"
    np.testing.assert_allclose(run.outputs["y"], x / (1 + np.exp(-x)), rtol=1e-4)


def test_a_random_model_has_no_expected_outputs(runtime):
    source = load_model(model("g (float[3] x) => (float[3] y) { y = RandomNormalLike(x) }"))
    expected = expected_outputs(source, runtime=runtime)
    assert expected.data_sets == () and "RandomNormalLike" in expected.reason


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

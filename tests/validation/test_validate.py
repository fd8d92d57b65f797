import pytest

from onnxforge import inference
from onnxforge.errors import ForgeError
from onnxforge.validation import RULES, validate
from tests.validation.helpers import errors, model

TWO_FAULTS = """g (float[2] x, float[3] w) => (float[2] y, float[2] z) {
    [a] y = Add(x, w)  [b] z = Mul(x, w) }"""


@pytest.mark.parametrize(
    ("expect", "mismatch"),
    [
        (["shape-mismatch@a", "shape-mismatch@b"], []),
        (["shape-mismatch", "shape-mismatch@a"], []),
        (["shape-mismatch"], ["unexpected shape-mismatch@b"]),
        (
            ["shape-mismatch@a", "shape-mismatch@c"],
            ["expected shape-mismatch@c, which was not found", "unexpected shape-mismatch@b"],
        ),
        (
            ["shape-mismatch", "shape-mismatch", "cyclic-graph"],
            ["expected cyclic-graph, which was not found"],
        ),
    ],
)
def test_each_expectation_takes_exactly_one_error(expect, mismatch):
    report = validate(model(TWO_FAULTS), expect=expect)
    assert report.mismatch.describe() == mismatch
    assert (report.valid, report.passed) == (False, not mismatch)


def test_an_error_without_a_node_is_expected_at_its_tensor():
    proto = model("g (float[] x) => (float[2] y) { y = Neg(x) }")
    assert validate(proto, expect=["missing-shape@x"]).passed
    assert not validate(proto, expect=["missing-shape@y"]).passed


def test_an_ignored_rule_is_neither_found_nor_expected():
    report = validate(model(TWO_FAULTS), ignore=["shape-mismatch"], expect=["shape-mismatch"])
    assert (report.valid, report.passed) == (True, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": ["shape-mismach@a"]}, "Did you mean 'shape-mismatch'"),
        ({"ignore": ["unsorted"]}, "Did you mean 'unsorted-nodes'"),
        ({"expect": ["dead-node"]}, "cannot be expected"),
        ({"input_shapes": {"xx": [2]}}, "Did you mean 'x'"),
        ({"input_shapes": {"x": [5]}}, r"'x' is float32\[2\]"),
        ({"time_limit": 0}, "above zero"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(ForgeError, match=message):
        validate(model(TWO_FAULTS), **options)


def test_a_fixed_input_shape_counts_in_the_static_checks():
    text = "g (float[n] x, float[3] w) => (float[3] y) { [a] y = Add(x, w) }"
    assert errors(text) == errors(text, input_shapes={"x": [3]}) == []
    assert errors(text, input_shapes={"x": [2]}) == ["shape-mismatch@a"]


def test_a_path_bytes_and_a_proto_give_the_same_findings_and_stay_as_they_are(tmp_path):
    proto = model(TWO_FAULTS)
    data = proto.SerializeToString()
    path = tmp_path / "m.onnx"
    path.write_bytes(data)
    assert validate(proto).findings == validate(data).findings == validate(path).findings
    assert proto.SerializeToString() == path.read_bytes() == data


def test_a_missing_file_is_no_verdict(tmp_path):
    with pytest.raises(ForgeError, match=r"gone\.onnx"):
        validate(tmp_path / "gone.onnx")


def test_every_problem_of_inference_has_a_rule():
    assert all(RULES[name].static_error for name in inference.RULES)


def test_running_is_judged_apart_from_the_spec():
    unsorted = model("g (float[2] x) => (float[2] y) { y = Neg(t)  t = Abs(x) }")
    report = validate(unsorted, run=True)
    assert (report.valid, report.runs, report.passed) == (False, True, False)
    assert validate(unsorted).runs is None

"""The validator beside onnx's own cases and its full checker."""

import random
import warnings

import numpy as np
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnxruntime import InferenceSession

from onnxforge.validation import validate
from tests.validation.helpers import RICH, errors, model, onnx_accepts
from tests.validation.mutation import mutate


def test_no_operator_case_of_onnx_has_an_error():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
        cases = collect_testcases(None)
    assert len(cases) > 1500
    assert {case.name: found for case in cases if (found := errors(case.model))} == {}


@pytest.mark.parametrize("name", RICH)
def test_no_mutant_passes_that_the_full_checker_refuses(name):
    original = model(RICH[name])
    refused = 0
    for seed in range(300):
        mutant = mutate(original, random.Random(seed), times=1 + seed % 2)
        if validate(mutant).valid:
            assert onnx_accepts(mutant), f"seed {seed}"
        else:
            refused += 1
    assert 100 < refused < 300


def with_repeated_metadata(text):
    proto = model(text)
    for value in "ab":
        proto.metadata_props.add(key="licence", value=value)
    return proto


def test_what_only_the_checker_knows_is_reported_in_its_words():
    (finding,) = validate(with_repeated_metadata(RICH["shapes"])).findings
    assert finding.rule == "checker-rejected"
    assert "metadata_props" in finding.message


def test_an_ignored_error_does_not_keep_the_checker_from_looking():
    text = "g (float[] x) => (float[2] y) { y = Neg(x) }"
    assert errors(text, ignore=["missing-shape"]) == []
    assert errors(with_repeated_metadata(text), ignore=["missing-shape"]) == ["checker-rejected"]


def test_an_ignored_error_that_would_stop_the_checker_leaves_a_note():
    text = "g (float[2] x) => (float[2] y) { y = Neg(t)  t = Abs(x) }"
    report = validate(model(text), ignore=["unsorted-nodes"])
    assert report.passed
    assert [finding.rule for finding in report.findings] == ["check-skipped"]


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2,2,2,2] x) => (float[2,2,2,2] y) { y = MeanVarianceNormalization(x) }",
        'g (float[2] x, int64[n] k) => (float[?] y) { y = Resize(x, "", "", k) }',
        "g (string[b,n] x) => (string[1,?] y) { y = StringNormalizer(x) }",
        """g (float[2] x) => (float[4] y) <int64[2] pads = {1, 1}, int32[1] axes = {0}> {
            y = Pad(x, pads, "", axes) }""",
        """g (float[1,2,n,8] q) => (float[1,2,n,8] y, float[1,2,6,6] scores) {
            y, "", "", scores = Attention(q, q, q) }""",
    ],
    ids=["default", "length", "rows", "int32", "symbol"],
)
def test_a_sound_node_that_onnx_misjudges_is_no_error(text):
    assert errors(model(text, ir=11, opsets='"": 23')) == []


POOL = "<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)"


@pytest.mark.parametrize(
    ("node", "contested", "plain", "size"),
    [
        (f"MaxPool {POOL}", 5, 4, 3),
        (f"AveragePool {POOL}", 5, 4, 3),
        ('Resize(x, "", scales)', 10, 11, 7),
    ],
)
def test_a_size_is_no_error_if_onnxruntime_computes_it_where_onnx_does_not(
    node, contested, plain, size
):
    def shrinking(given, declared):
        return model(f"""g (float[1,1,{given}] x) => (float[1,1,{declared}] y) {{
            scales = Constant <value = float[3] {{1, 1, 0.7}}> ()  [n] y = {node} }}""")

    session = InferenceSession(shrinking(contested, "?").SerializeToString())
    assert session.run(None, {"x": np.ones((1, 1, contested), np.float32)})[0].shape[2] == size
    assert errors(shrinking(contested, size)) == []
    assert errors(shrinking(plain, size + 1)) == ["declared-shape-mismatch@n"]


def test_a_node_that_onnx_judges_rightly_leaves_its_verdict_standing():
    text = """g (float[2] x, int64[1] k, int64 n) => (float[?] y, float[2] z) {
        y = Resize(x, "", "", k)
        z = Loop(n, "", x) <body = b (i, untyped, a) => (on, c) {
            on = Identity(untyped)  c = Neg(a) }> }"""
    assert errors(text) == ["checker-rejected"]

"""`diff --run`."""

import numpy as np
import onnx
import pytest

from onnxforge import diff_models

# In float16, `square` overflows past 256. The mask differs too, but Softmax hides that.
NORM = """
<ir_version: 8, opset_import: ["": 17]>
g ({T}[2,4] x) => ({T}[2,4] y) {{
  least = Constant<value = float {{{mask}}}>()
  bias = CastLike(least, x)
  masked = Mul(bias, x)
  gate = Softmax(masked)
  [squaring] square = Mul(x, x)
  root = Sqrt(square)
  y = Add(root, gate)
}}"""


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, dtype, mask in (("full", "float", -1000), ("half", "float16", -100)):
        onnx.save(onnx.parser.parse_model(NORM.format(T=dtype, mask=mask)), f"{name}.onnx")
    return ["diff", "full.onnx", "half.onnx", "--run", "--inputs", "in.npz"]


def test_it_names_the_tensor_in_which_float16_first_goes_wrong(forge, pair):
    np.savez("in.npz", x=np.float32([[1, 2, 3, 4], [5, 6, 7, 300]]))
    outcome = forge(*pair, "--runtime", "reference", "--json")
    assert outcome.status == 1
    assert (outcome.json["first_tensor"], outcome.json["first_node"]) == ("square", "squaring")
    assert "(inf, not 90000.0)" in outcome.json["differences"][-1]


def test_the_rounding_of_float16_is_no_difference_unless_asked(forge, pair):
    np.savez("in.npz", x=np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]) + 0.1)
    outcome = forge(*pair)
    assert (outcome.status, outcome.stdout) == (0, "")
    assert "The outputs match. The largest error is" in outcome.stderr
    assert forge(*pair, "--rtol", 1e-6, "--atol", 0).status == 1


def parsed(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {body}')


def test_tiny_outputs_are_compared_at_their_own_scale_and_names_may_change():
    old = parsed("(float[8] x) => (float[8] y)", "<float s = {1e-9}> { y = Mul(x, s) }")
    new = parsed("(float[8] a) => (float[8] b)", "<float s = {2e-9}> { b = Mul(a, s) }")
    result = diff_models(old, new, run=True, runtime="reference")
    assert (result.same, result.first_tensor) == (False, "y")
    assert "outputs are paired by their order: 'y' with 'b'" in result.warnings


def test_a_difference_in_either_branch_is_found():
    body = """{{ y = If(c) <then_branch = a () => (float[8] p) {{ p = {}(x) }},
                            else_branch = b () => (float[8] q) {{ q = {}(x) }}> }}"""
    old, *others = (
        parsed("(bool c, float[8] x) => (float[8] y)", body.format(*operators))
        for operators in (("Neg", "Neg"), ("Exp", "Neg"), ("Neg", "Exp"))
    )
    assert not any(diff_models(old, new, run=True, runtime="reference").same for new in others)


@pytest.mark.parametrize(
    ("arrays", "leave_out", "message"),
    [
        ({"x": np.ones(4)}, None, "in.npz: the input 'x' is float32[2,4]"),
        ({"x": np.full((2, 4), 1e6)}, None, "float16 cannot hold the value"),
        ({"x": np.ones((2, 4))}, "--run", "need --run"),
    ],
)
def test_bad_input_gets_one_message(forge, pair, arrays, leave_out, message):
    np.savez("in.npz", **arrays)
    outcome = forge(*(word for word in pair if word != leave_out), "--runtime", "reference")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr


@pytest.mark.parametrize(("x", "warned"), [([], True), ([np.nan], True), ([np.nan, 1], False)])
def test_a_match_of_nothing_but_nan_gets_a_warning(x, warned):
    old, new = (
        parsed("(float[N] x) => (float[N] y)", f"{{y = {op}(x)}}") for op in ("Abs", "Relu")
    )
    result = diff_models(old, new, run=True, runtime="reference", inputs={"x": np.float32(x)})
    assert result.same and any("shows little" in text for text in result.warnings) == warned

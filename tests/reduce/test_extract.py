"""`extract` gives a valid part that computes what the whole model does there."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnxforge import build, extract, validate
from onnxforge.errors import ForgeError
from onnxforge.model import Model

NESTED = """
<ir_version: 8, opset_import: ["": 17, "local": 1]>
g (bool c, int64 n, float[batch,2] x) => (float[batch,2] y) <float[2] w = {10, 20}> {
  [shift] a = Add(x, w)
  b = If(c) <
    then_branch = first () => (float[batch,2] out) {
      t = Neg(a)
      out = Loop(n, "", t) <body = turn (int64 i, bool go, v) => (bool more, next) <float w = {3}> {
        more = Identity(go)
        scaled = Mul(v, w)
        next = Add(scaled, a)
      }>
    },
    else_branch = second () => (float[batch,2] out) {
      t = Abs(a)
      later = Sqrt(t)
      out = Mul(later, w)
    }>
  later = local.Twice(b)
  y = Relu(later)
}
<domain: "local", opset_import: ["": 17]>
Twice (p) => (q) { within = Identity(p)  q = Add(p, within) }
"""
X = np.array([[6, 5]], np.float32)


@pytest.fixture
def nested(tmp_path):
    onnx.save(onnx.parser.parse_model(NESTED), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("starts", "ends", "inputs", "expected"),
    [
        ([], ["a"], ["x"], [[16, 25]]),
        (["b"], [], ["b"], [[12, 10]]),
        ([], ["then_branch/t"], ["x"], [[-16, -25]]),
        (["else_branch/t"], ["else_branch/later"], ["t"], np.sqrt(X)),
        ([], ["next"], ["x", "v"], [[34, 40]]),
        (["scaled", "a"], ["next"], ["scaled", "a"], [[12, 10]]),
        (["else_branch/later"], ["y"], ["later"], [[120, 200]]),
    ],
)
def test_a_part_is_valid_and_computes_its_tensors(forge, nested, starts, ends, inputs, expected):
    out = nested.with_name("part.onnx")
    flags = [f"--from={name}" for name in starts] + [f"--to={name}" for name in ends]
    outcome = forge("extract", nested, "-o", out, "--json", *flags)
    assert [port["name"] for port in outcome.json["inputs"]] == inputs
    carried = "float32[?,?]"  # A Loop may change the sizes of what it carries.
    for port in outcome.json["inputs"]:
        assert port["type"] == (carried if port["name"] in ("v", "scaled") else "float32[batch,2]")
    onnx.checker.check_model(out, full_check=True)
    assert validate(out).findings == ()
    [result] = ReferenceEvaluator(onnx.load(out)).run(None, dict.fromkeys(inputs, X))
    np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--from or --to"),
        (["--to", "scaeld"], "no tensor 'scaeld'. Did you mean 'scaled'?"),
        (["--to", "shift"], "is a node, not a tensor. It gives 'a'"),
        (["--to", "t"], "name one of 'main/If#1/then_branch/t', 'main/If#1/else_branch/t'"),
        (["--from", "a", "--to", "scaled"], "no output of the part is computed from 'a'"),
        (["--to", "within"], "lies in the function local.Twice"),
        (["--from", "else_branch/t", "--to", "next"], "no one graph sees all"),
        (["--from", "scaled", "--to", "next", "--to", "y"], "a result of the node that runs"),
    ],
)
def test_bad_names_get_one_message_and_nothing_is_written(forge, nested, flags, message):
    outcome = forge("extract", nested, "-o", nested.with_name("part.onnx"), *flags)
    assert outcome.status == 2
    assert message in outcome.stderr
    assert list(nested.parent.iterdir()) == [nested]


def test_a_type_that_inference_lacks_comes_from_a_run():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[2,3] x) => (float[2,3] y) { h = com.microsoft.Inverse(s)  y = Identity(x) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2, dtype="f4"), "s"))
    assert extract(model, to_tensors="h").outputs["h"] in ("float32[?,?]", "float32[2,2]")


def test_weights_are_streamed_and_only_those_of_the_part_are_written(tmp_path, monkeypatch):
    whole = build("arch/bert", tmp_path).recipes[0].path / "model.onnx"
    last = [node for node in onnx.load(whole).graph.node if node.op_type == "MatMul"][-1]
    monkeypatch.setattr(Model, "to_proto", None)
    extract(whole, tmp_path / "part.onnx", from_tensors=last.input[0], to_tensors=last.output[0])
    part = onnx.load(tmp_path / "part.onnx").graph
    assert [node.name for node in part.node] == [last.name]
    assert [tensor.name for tensor in part.initializer] == [last.input[1]]


def test_a_sequence_leaves_a_branch_without_identity_at_opset_13():
    model = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["": 13]>
    g (bool c, float[2] x) => (seq(float[2]) s, int64 n) {
      s = If(c) <
        then_branch = a () => (seq(float[2]) p) { h = Neg(x)  p = SequenceConstruct(h, h) },
        else_branch = b () => (seq(float[2]) q) { q = SequenceConstruct(x) }>
      n = SequenceLength(s)
    }""")
    for ends in (["n"], ["s"], ["s", "n"], ["p", "n"]):
        part = extract(model, from_tensors="h", to_tensors=ends).model
        onnx.checker.check_model(part, full_check=True)
        results = ReferenceEvaluator(part).run(ends, {"h": np.float32([1, 2])})
        expected = [2 if name == "n" else [[1, 2], [1, 2]] for name in ends]
        assert [np.array(result).tolist() for result in results] == expected
    with pytest.raises(ForgeError, match="one sequence"):
        extract(model, to_tensors=["p", "s"])

"""`fix`: each repair gives a model that onnx accepts, with the results that the original meant."""

import hashlib

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxforge
from onnxforge import fix, validate
from tests.validation.helpers import RICH, model, onnx_accepts

X = np.array([-1, 2], np.float32)
SIGNATURE = "g (float[2] x) => (float[2] y)"
UNSORTED = f"{SIGNATURE} {{ [last] y = Neg(t)  t = Relu(x) }}"


def branching(branch, **header):
    text = f"""{SIGNATURE} {{
        t = Relu(x)  c = Constant <value = bool {{1}}> ()
        y = If(c) <then_branch = {branch},
                   else_branch = e () => (float[2] q) {{ q = Neg(x) }}> }}"""
    return model(text, **header)


SAFE = {
    "unsorted-nodes": (model(UNSORTED), [0, -2]),
    "missing-shape": (model("g (float[2] x) => (float[] y) { y = Neg(x) }"), [1, -2]),
    "missing-type": (model("g (float[2] x) => (y) { y = Neg(x) }"), [1, -2]),
    "declared-shape-mismatch": (model("g (float[2] x) => (float[1,3] y) { y = Neg(x) }"), [1, -2]),
    "declared-type-mismatch": (model("g (float[2] x) => (int64[2] y) { y = Neg(x) }"), [1, -2]),
    "negative-dimension": (model("g (float[-1] x) => (float[2] y) { y = Neg(x) }"), [1, -2]),
    "duplicate-node-name": (model(f"{SIGNATURE} {{ [a] t = Relu(x)  [a] y = Neg(t) }}"), [0, -2]),
    "duplicate-input": (model("g (float[2] x, float[2] x) => (float[2] y) {y = Neg(x)}"), [1, -2]),
    "missing-opset-import": (model(f"{SIGNATURE} {{ y = Neg(x) }}", opsets='"a": 1'), [1, -2]),
    "redundant-opset-import": (model(f"{SIGNATURE} {{y=Relu(x)}}", opsets='"": 7, "": 14'), [0, 2]),
    "unsupported-ir-version": (model(f"{SIGNATURE} {{ y = Neg(x) }}", ir=0), [1, -2]),
    "spelt-out-domain": (model(f"{SIGNATURE} {{ y = ai.onnx.Neg(x) }}"), [1, -2]),
    "dead-node": (model(f"{SIGNATURE} {{ a = Abs(x)  b = Abs(a)  y = Neg(x) }}"), [1, -2]),
    "unused-initializer": (model(f"{SIGNATURE} <float w = {{1}}> {{ y = Neg(x) }}"), [1, -2]),
    "initializer-not-input": (
        model(f"{SIGNATURE} <float w = {{3}}> {{ y = Mul(x, w) }}", ir=3, opsets='"": 8'),
        [-3, 6],
    ),
    "duplicate-function": (
        model(f"{SIGNATURE} {{ y = local.F(x) }}" + " def F (a) => (b) { b = Neg(a) }" * 2),
        [1, -2],
    ),
    "shadowed-name": (branching("b () => (float[2] p) { t = Neg(x)  p = Abs(t) }"), [1, 2]),
    "undefined-output": (branching("b () => (float[2] t) { }"), [0, 2]),
    "ir-version-too-low": (
        branching("b (float w = {3}) => (float[2] p) { p = Mul(t, w) }", ir=3, opsets='"": 13'),
        [0, 6],
    ),
}
UNSAFE = {
    "duplicate-producer": (f"{SIGNATURE} {{ y = Relu(x)  y = Neg(y) }}", [0, -2]),
    "duplicate-initializer": (
        f"{SIGNATURE} <float w={{1}}, float w={{3}}> {{y=Mul(x,w)}}",
        [-3, 6],
    ),
    "duplicate-attribute": (f"{SIGNATURE} {{ y = LeakyRelu<alpha=0.5, alpha=2.0>(x) }}", [-2, 2]),
    "wrong-attribute-type": (f"{SIGNATURE} {{ y = LeakyRelu<alpha=2>(x) }}", [-2, 2]),
    "unused-input": ("g (float[2] x, float z) => (float[2] y) { y = Neg(x) }", [1, -2]),
}


def check_repaired(result, rule, expected):
    assert rule in {repair.rule for repair in result.repairs}
    assert result.valid
    assert onnx_accepts(result.model)
    assert [value.name for value in result.model.graph.input] == ["x"]
    assert ReferenceEvaluator(result.model).run(["y"], {"x": X})[0].tolist() == expected
    assert not fix(result.model, unsafe=True).repairs


@pytest.mark.parametrize("rule", SAFE)
def test_a_safe_repair_keeps_the_result(rule):
    broken, expected = SAFE[rule]
    assert all(f.fixable for f in validate(broken).findings if f.rule == rule)
    check_repaired(fix(broken), rule, expected)


@pytest.mark.parametrize("rule", UNSAFE)
def test_a_repair_that_could_change_something_needs_unsafe(rule):
    text, expected = UNSAFE[rule]
    cautious = fix(model(text))
    assert cautious.model == model(text)
    assert [(f.rule, f.fixable) for f in cautious.findings] == [(rule, False)]
    check_repaired(fix(model(text), unsafe=True), rule, expected)


def test_an_opset_is_not_guessed_where_it_decides_the_result():
    softmax = model("g (float[2,2,2] x) => (float[2,2,2] y) { y = Softmax(x) }", opsets='"a": 1')
    assert not fix(softmax).repairs
    assert fix(softmax, unsafe=True).valid


def test_the_inputs_of_a_custom_operators_subgraph_keep_their_names():
    search = "y = a.Search <step = s (float[2] x) => (float[2] z) { z = Neg(x) }> (x)"
    result = fix(model(f"{SIGNATURE} {{ {search} }}", opsets='"": 21, "a": 1'))
    assert not result.repairs
    assert "shadowing-input" in {finding.rule for finding in result.findings}


def test_a_missing_opset_is_one_that_the_nodes_fit():
    old = model("g (float[2] x) => (float[1,2] y) { y = Unsqueeze<axes=[0]>(x) }", opsets='"a": 1')
    assert fix(old).model.opset_import[-1].version == 12


def test_a_long_chain_of_stale_shapes_is_corrected_and_its_symbols_stay():
    def chain(width):
        declared = ", ".join(f"float[batch,{width}] t{i}" for i in range(1, 300))
        nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(300))
        return model(
            f"g (float[batch,4] t0) => (float[batch,{width}] t300) <{declared}> {{{nodes}}}"
        )

    assert fix(chain(3)).model == chain(4)


def test_no_formula_of_ours_is_written_as_a_size():
    doubled = model("g (float[n,m] x) => (float[] y) { y = Concat<axis=0>(x, x) }")
    first, second = fix(doubled).model.graph.output[0].type.tensor_type.shape.dim
    assert (first.WhichOneof("value"), second.dim_param) == (None, "m")


def test_only_keeps_to_its_rule_and_leaves_no_reader_without_its_value():
    dead = model(f"{SIGNATURE} <float w = {{1}}> {{ a = Abs(w)  b = Abs(x)  y = Neg(x) }}")
    result = fix(dead, only="unused-initializer")
    assert [node.output[0] for node in result.model.graph.node] == ["b", "y"]


@pytest.mark.parametrize("name", RICH)
def test_a_sound_model_keeps_its_bytes(name, tmp_path):
    content = model(RICH[name]).SerializeToString()
    assert not fix(content, tmp_path / "out.onnx", unsafe=True).repairs
    assert (tmp_path / "out.onnx").read_bytes() == content


def test_every_invalid_model_is_written_and_what_is_fixable_goes(tmp_path):
    out = tmp_path / "out.onnx"
    onnxforge.build("invalid/*", tmp_path)
    for path in set(tmp_path.glob("invalid/*.onnx")) - {tmp_path / "invalid/not-a-model.onnx"}:
        before = validate(path).errors
        result = fix(path, out)
        assert result.valid == validate(out).valid, path.name
        assert {e.rule for e in before if e.fixable}.isdisjoint(f.rule for f in result.findings)
        assert not fix(out).repairs


@pytest.fixture
def external(tmp_path):
    proto = model("g (float[400] x) => (float[400] y) { y = Neg(t)  t = Add(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.arange(400, dtype="f"), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "m.onnx"


def test_external_data_goes_along_and_stays_where_it_is_in_place(external, tmp_path):
    for out in (tmp_path / "other/out.onnx", external):
        weight = fix(external, out).model.graph.initializer[0]
        assert weight.raw_data == onnx.load(out).graph.initializer[0].raw_data
        assert numpy_helper.to_array(weight)[399] == 399
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "other", "w.bin"]


@pytest.mark.parametrize("of", ["file", "tensor", "something else"])
def test_checksums_stay_as_right_or_wrong_as_they_were(external, tmp_path, of):
    values = (tmp_path / "w.bin").read_bytes()
    (tmp_path / "w.bin").write_bytes(values + b"unused")
    hashed = {"file": values + b"unused", "tensor": values}.get(of, b"")
    proto = onnx.load(external, load_external_data=False)
    stated = hashlib.sha1(hashed).hexdigest()
    proto.graph.initializer[0].external_data.add(key="checksum", value=stated)
    external.write_bytes(proto.SerializeToString())
    fix(external, out := tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").read_bytes() == values
    entries = onnx.load(out, load_external_data=False).graph.initializer[0].external_data
    expected = hashlib.sha1(values).hexdigest() if hashed else stated
    assert [entry.value for entry in entries if entry.key == "checksum"] == [expected]


def test_the_command_checks_repairs_and_reports(forge, tmp_path):
    path, out = tmp_path / "m.onnx", tmp_path / "out.onnx"
    onnx.save(model(UNSORTED), path)
    assert forge("fix", path).status == 2
    assert forge("fix", path, "--check", "-o", out).status == 1
    assert not out.exists()
    done = forge("fix", path, "-o", out, "--json")
    repair = {"rule": "unsorted-nodes", "node": "last", "message": "sorted the nodes"}
    assert (done.status, done.json["repairs"], done.json["findings"]) == (0, [repair], [])
    assert forge("fix", out, "--check").status == 0
    assert forge("fix", path, "-o", out, "--only", "dead-node").status == 1
    assert out.read_bytes() == path.read_bytes()

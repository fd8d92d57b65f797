import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from onnxforge import NotApplicableError, inject_fault, validate

TEXT = """
<ir_version: 8, opset_import: ["" : 13]>
chain (float[2,4] x) => (float[2,4] y) {
    [first] a = MatMul(x, w)
    [second] b = Softmax<axis = 1>(a)
    [third] c = MatMul(b, w)
    [fourth] y = Add(c, x)
}
"""


def chain():
    model = onnx.parser.parse_model(TEXT)
    weight = numpy_helper.from_array(np.arange(16, dtype=np.float32).reshape(4, 4), "w")
    model.graph.initializer.append(weight)
    return model


@pytest.fixture
def source(tmp_path):
    onnx.save(chain(), tmp_path / "chain.onnx")
    return tmp_path / "chain.onnx"


def test_at_chooses_the_site_and_nothing_else_changes():
    model = chain()
    twin = inject_fault(model, "unknown-operator", at="third")
    assert model == chain()
    model.graph.node[2].op_type = "NoSuchOperator"
    assert twin.model == model
    assert [str(expectation) for expectation in twin.expect] == ["unknown-operator@third"]


def test_the_seed_chooses_among_all_sites_and_always_alike():
    def sites():
        return [
            inject_fault(chain(), "undefined-input", seed=seed).error.node for seed in range(24)
        ]

    assert set(sites()) == {"first", "second", "third", "fourth"}
    assert sites() == sites()


def test_a_fault_goes_into_a_subgraph_and_a_function():
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 13, "local" : 1]>
    nested (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { [inner] a = Neg(x) },
                   else_branch = e () => (float[2] b) { b = local.Twice(x) }>
    }
    <domain: "local", opset_import: ["" : 13]>
    Twice (v) => (r) { [sum] r = Add(v, v) }
    """)
    for node in ("inner", "sum"):
        twin = inject_fault(model, "unknown-attribute", at=node)
        assert twin.error.node == node
        with pytest.raises(onnx.checker.ValidationError, match="no_such_attribute"):
            onnx.checker.check_model(twin.model)


@pytest.mark.parametrize("external", [False, True])
def test_all_writes_twins_that_validate_passes_by_their_index(forge, tmp_path, external):
    source = tmp_path / "my model.onnx"
    onnx.save(chain(), source, save_as_external_data=external, size_threshold=0)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    report = forge("break", source, "--all", "-o", tmp_path / "twins", "--json").json
    assert len(report["twins"]) >= 35
    assert {"branch-mismatch", "recursive-function"} < {item["fault"] for item in report["skipped"]}
    index = json.loads((tmp_path / "twins/onnxforge.json").read_text())["models"]
    for twin in report["twins"]:
        assert index[f"my model.{twin['fault']}"]["expect"] == twin["expect"]
        assert [error.rule for error in validate(twin["path"]).errors] == [twin["fault"]]
    assert forge("validate", tmp_path / "twins").status == 0
    assert {path: path.read_bytes() for path in before} == before


def test_a_fault_that_does_not_apply_says_what_it_needs(forge, source, tmp_path):
    done = forge("break", source, "--fault", "recursive-function", "-o", tmp_path / "twin.onnx")
    assert done.status == 1
    assert "does not apply: it needs a local function" in done.stderr
    assert list(tmp_path.iterdir()) == [source]
    with pytest.raises(NotApplicableError, match="at 'first'"):
        inject_fault(source, "duplicate-attribute", at="first")


def test_an_invalid_model_is_refused_with_its_errors(forge, source, tmp_path):
    inject_fault(source, "undefined-input", source, at="second")
    done = forge("break", source, "--all", "-o", tmp_path / "twins")
    assert done.status == 1
    assert "invalid already" in done.stderr
    assert "error[undefined-input]" in done.stderr
    assert not (tmp_path / "twins").exists()


@pytest.mark.parametrize("content", [b"", b"<html>", chain().SerializeToString()[:-9]])
def test_a_file_that_is_no_model_is_refused(forge, source, tmp_path, content):
    source.write_bytes(content)
    done = forge("break", source, "--all", "-o", tmp_path / "twins")
    assert (done.status, done.stdout) == (2, "")
    assert str(source) in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "unsorted"], "unsorted-nodes"),
        (["--fault", "cyclic-graph", "--at", "secnod"], "'second'"),
        (["--fault", "cyclic-graph", "--all"], "one of"),
        ([], "one of"),
    ],
)
def test_a_wrong_command_line_is_exit_2(forge, source, tmp_path, arguments, message):
    done = forge("break", source, *arguments, "-o", tmp_path / "twin.onnx")
    assert done.status == 2
    assert message in done.stderr


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_a_twin_in_a_text_format_has_its_error_or_is_not_written(forge, source, tmp_path, suffix):
    written = 0
    for fault in forge("break", "--list", "--json").json["faults"]:
        path = tmp_path / f"{fault['name']}{suffix}"
        done = forge("break", source, "--fault", fault["name"], "-o", path)
        assert (done.status == 0) == path.exists(), done.stderr
        if path.exists():
            written += 1
            assert [error.rule for error in validate(path).errors] == [fault["rule"]]
    assert written >= 20


def test_a_fault_of_the_whole_model_takes_no_site():
    with pytest.raises(NotApplicableError, match="concerns the whole model"):
        inject_fault(chain(), "unsupported-opset", at="first")


def test_an_unnamed_node_of_an_opset_without_integer_constants_gets_a_bad_index():
    model = onnx.parser.parse_model("""
    <ir_version: 3, opset_import: ["" : 7]>
    old (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }
    """)
    twin = inject_fault(model, "index-out-of-range", at="Gather#0")
    onnx.checker.check_model(twin.model, full_check=True)
    session = onnxruntime.InferenceSession(twin.content)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"x": np.ones(3, np.float32), "i": np.zeros(1, np.int64)})


def test_an_import_that_no_node_uses_is_not_doubled_since_nobody_would_notice():
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 13, "custom" : 1]>
    g (float[3] x) => (float[3] y) { y = custom.Op(x) }
    """)
    with pytest.raises(NotApplicableError, match="a node of the default domain"):
        inject_fault(model, "duplicate-opset-import")


@pytest.mark.parametrize(
    "source_of_a",
    [
        "local.Pass(x)",
        """If(c) <then_branch = t () => (p) { p = Neg(x) },
                  else_branch = e () => (q) { q = Abs(x) }>""",
    ],
    ids=["call", "If"],
)
def test_a_shape_mismatch_goes_behind_a_call_and_an_if(source_of_a):
    model = onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["" : 13, "local" : 1]>
    behind (bool c, float[2,4] x, float[4,3] w) => (float[2,3] y) {{
        a = {source_of_a}
        [product] y = MatMul(a, w)
    }}
    <domain: "local", opset_import: ["" : 13]>
    Pass (p) => (q) {{ q = Relu(p) }}
    """)
    onnx.checker.check_model(model, full_check=True)
    twin = inject_fault(model, "shape-mismatch", at="product")
    assert [str(expectation) for expectation in twin.expect] == ["shape-mismatch@product"]
    with pytest.raises(onnx.shape_inference.InferenceError, match="Incompatible dimensions"):
        onnx.checker.check_model(twin.model, full_check=True)

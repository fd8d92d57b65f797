"""`--op`, `--exclude`, and a binary model as a target."""

import fnmatch
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxforge
from onnxforge.system.globs import Globs

NESTED = """
<ir_version: 8, opset_import: ["": 17, "local": 1]>
nested (bool c, float[2] x) => (float[2] y) {
  y = If(c) <then_branch = a () => (float[2] p) { p = local.F(x) },
             else_branch = b () => (float[2] q) { q = Neg(x) }>
}
<domain: "local", opset_import: ["": 17]>
F (v) => (w) { w = Erf(v) }
"""


def names(outcome):
    return [item["name"] for item in outcome.json["recipes"]]


@given(st.lists(st.text("ab*?[]!", max_size=5), max_size=3), st.text("ab[]", max_size=4))
def test_globs_match_as_fnmatch_does(patterns, name):
    expected = any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    assert Globs(patterns).matches(name) == expected


@pytest.mark.parametrize("operator", ["Erf", "Neg", "local.*", "F", "I?"])
def test_an_operator_is_found_in_subgraphs_and_functions(forge, operator):
    Path("nested.onnxtxt").write_text(NESTED)
    targets = ["nested.onnxtxt", "weights/matmul", "ops/relu", "--op", operator, "--json"]
    assert names(forge("list", *targets)) == ["nested"]
    assert names(forge("build", *targets, "-o", "out")) == ["nested"]


def test_several_operators_mean_any_of_them():
    targets = ["weights/conv", "weights/matmul", "ops/relu"]
    listed = onnxforge.list_recipes(targets, operators=["Relu", "Conv"])
    assert [item.name for item in listed] == ["weights/conv", "ops/relu"]


def test_exclude_takes_names_globs_and_folders(forge):
    targets = ["weights/conv", "weights/matmul", "weights/sparse.matmul", "dtypes/bool.input"]
    excluded = ["--exclude", "dtypes", "--exclude", "*.matmul", "--exclude", "weights/conv"]
    assert names(forge("build", *targets, *excluded, "-o", "out", "--json")) == ["weights/matmul"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--op", "matmul"], "Did you mean 'MatMul'?"), (["--exclude", "*"], "leaves out everything")],
)
def test_a_filter_that_leaves_nothing_is_refused(forge, flags, message):
    outcome = forge("build", "weights/matmul", "-o", "out", "--prune", *flags)
    assert outcome.status == 2
    assert message in outcome.stderr
    assert not Path("out").exists()


def test_a_binary_model_is_a_target_with_its_external_data(forge):
    model = onnxforge.build("weights/matmul").model
    weight = model.graph.initializer[0].raw_data
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert forge("build", "m.onnx", "-o", "out", "--test-data").status == 0
    assert onnx.load("out/m/model.onnx").graph.initializer[0].raw_data == weight
    assert Path("out/m/test_data_set_0/output_0.pb").is_file()


def test_a_build_never_replaces_or_prunes_its_own_target(forge):
    forge("build", "weights/matmul", "-o", "out")
    for flags in (["-o", "out", "--prune"], ["-o", "out/weights", "--ir-version", "9"]):
        outcome = forge("build", "out/weights/matmul.onnx", *flags)
        assert outcome.status == 2
        assert "this very file" in outcome.stderr
    assert forge("build", "weights/matmul", "-o", "out", "--check").status == 0


@pytest.mark.parametrize(("content", "cause"), [(None, "cannot read"), (b"hi", "not an ONNX")])
def test_a_binary_target_that_is_no_model_is_bad_usage(forge, content, cause):
    if content:
        Path("m.onnx").write_bytes(content)
    outcome = forge("build", "m.onnx", "-o", "out")
    assert outcome.status == 2
    assert cause in outcome.stderr

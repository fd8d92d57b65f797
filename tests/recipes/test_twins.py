"""Recipes whose model is a twin from `inject_fault`, or refers to data files of its own."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxforge
from tests.recipes.helpers import LINEAR, assert_index_is_true, index, snapshot, write_recipes

TWIN = """
@recipe(opset=13)
def twin(ctx: Context, fault: str = "not-a-model"):
    return inject_fault(ctx.model(linear), fault)

stamped = twin.derive("stamped", lambda model: setattr(model, "doc_string", "stamped"))
"""

LINKED = """
@recipe(expect={expect})
def linked(ctx: Context):
    model = ctx.model(linear)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="own.bin")
    if {size}:
        ctx.write("own.bin", np.ones({size}, np.float32).tobytes())
    return {returned}
"""


def rules(name):
    return [error["rule"] for error in index()[name]["expect"]]


@pytest.mark.parametrize(
    ("fault", "data_files"),
    [
        ("not-a-model", 0),
        ("missing-external-data", 0),
        ("truncated-external-data", 1),
        ("external-data-outside-folder", 0),
        ("malformed-external-data", 0),
        ("unsupported-ir-version", 0),
        ("unsupported-opset", 0),
        ("malformed-tensor", 0),
    ],
)
@pytest.mark.parametrize(
    "flags", [[], ["--opset", 13, "--ir-version", 8, "--external-data-size-threshold", 1]]
)
def test_a_twin_is_built_with_its_own_expectation(forge, fault, data_files, flags):
    write_recipes(LINEAR, TWIN)
    build = ("build", "models.py::twin", "-o", "out", "--set", f"fault={fault}", *flags)
    assert forge(*build).status == 0

    assert rules("twin") == [fault]
    assert_index_is_true()
    assert flags or len(snapshot()) == 2 + data_files
    assert forge("validate", "out/twin.onnx", "--expect", fault).status == 0
    assert forge(*build, "--check").status == 0
    assert forge("list", "models.py::twin").status == 0


@pytest.mark.parametrize("fault", ["missing-external-data", "truncated-external-data"])
def test_a_fault_in_external_data_survives_deriving(forge, fault):
    write_recipes(LINEAR, TWIN)
    assert forge("build", "models.py::stamped", "-o", "out", "--set", f"fault={fault}").status == 0
    assert onnx.load("out/stamped.onnx", load_external_data=False).doc_string == "stamped"
    assert forge("validate", "out/stamped.onnx", "--expect", fault).status == 0


def test_in_memory_a_twin_comes_with_its_files():
    cut = onnxforge.build("invalid/not-a-model")
    assert (list(cut.models), list(cut.files)) == ([], ["not-a-model.onnx"])

    short = onnxforge.build("invalid/truncated-external-data")
    location = short.model.graph.initializer[0].external_data[0].value
    assert len(short.files[location]) == 4 * 4 * 4 - 1


@pytest.mark.parametrize("returned", ["model", "model.SerializeToString()"])
@pytest.mark.parametrize(
    ("size", "expect"),
    [(128, []), (127, ["truncated-external-data"]), (0, ["missing-external-data"])],
)
def test_a_ready_model_may_refer_to_a_file_that_its_recipe_writes(forge, size, expect, returned):
    write_recipes(LINEAR, LINKED.format(size=size, expect=expect, returned=returned))
    assert forge("build", "models.py::linked", "-o", "out").status == 0

    assert_index_is_true()
    assert forge("validate", "out").status == 0
    if not expect:
        assert set(snapshot()) == {"linked.onnx", "own.bin", "onnxforge.json"}
        weight = onnx.numpy_helper.to_array(onnx.load("out/linked.onnx").graph.initializer[0])
        assert (weight == np.ones((16, 8))).all()


def test_a_side_file_that_is_named_as_a_model_must_be_one(forge):
    write_recipes("@recipe\ndef side(ctx): ctx.write('m.onnx', b'junk')")
    outcome = forge("build", "models.py", "-o", "out")
    assert outcome.status == 1
    assert "not-a-model" in outcome.stderr
    assert not Path("out/m.onnx").exists()


def test_a_declared_error_is_not_overruled_by_the_twins_own(forge):
    declared = "wrong = twin.case('wrong', fault='cyclic-graph', expect='unsorted-nodes')"
    outcome = forge("build", f"{write_recipes(LINEAR, TWIN, declared)}::wrong", "-o", "out")
    assert outcome.status == 1
    assert "expected unsorted-nodes, which was not found" in outcome.stderr
    assert declared in outcome.stderr


def test_the_bytes_of_a_model_count_as_a_model(forge):
    raw = """
    raw = linear.derive("raw", lambda model: model.SerializeToString())
    sparse = raw.derive("sparse", sparsify)
    """
    assert forge("build", write_recipes(LINEAR, raw), "-o", "out", "--test-data").status == 0
    files = snapshot()
    for name in ("model.onnx", "test_data_set_0/output_0.pb"):
        assert files[f"raw/{name}"] == files[f"linear/{name}"] != files[f"sparse/{name}"]

"""ops/ gives onnx's own operator cases, and costs nothing unless it is asked for."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import tract
from onnx import numpy_helper

from onnxforge import build, catalog
from onnxforge.model.index import read_index


def modules_after(*targets):
    script = (
        "import sys, onnxforge\n"
        "for target in sys.argv[1:]: onnxforge.build(target)\n"
        "print(*(name for name in sys.modules if name.startswith('onnx.backend.test.case.node.')))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *targets], text=True)
    return [name.rpartition(".")[2] for name in output.split()]


def test_one_case_does_not_make_the_others():
    assert modules_after("weights/matmul", "dtypes/int4.input", "ops/add_bcast") == ["add"]


def test_every_case_of_the_installed_onnx_is_a_recipe():
    np.random.seed(7)
    names = [item.name for item in catalog.find("ops/*")]
    assert np.random.random() == np.random.RandomState(7).random()
    from onnx.backend.test.case.node import collect_testcases

    assert names == sorted(f"ops/{case.name[len('test_') :]}" for case in collect_testcases(None))


@pytest.mark.skipif(not onnx.defs.has("GroupedMatMul"), reason="this onnx lacks the case")
def test_an_input_that_onnx_leaves_uninitialized_is_zero(tmp_path):
    name = "ops/groupedmatmul_transB_empty_2_0"
    # In a new process, since onnx makes each case once, for whoever asks first.
    command = [sys.executable, "-m", "onnxforge", "build", name, "--test-data", "-o", tmp_path]
    subprocess.run(command, check=True)
    tensor = onnx.load_tensor(tmp_path / name / "test_data_set_0/input_0.pb")
    assert numpy_helper.to_array(tensor).tolist() == [[0, 0, 0]] * 2


def test_a_case_comes_with_data_that_numpy_and_tract_agree_with(tmp_path):
    build("ops/add_bcast", tmp_path, test_data=True)
    folder = tmp_path / "ops/add_bcast"
    x, y, total = (
        numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{name}.pb"))
        for name in ("input_0", "input_1", "output_0")
    )
    assert (x.shape, y.shape) == ((3, 4, 5), (5,))
    np.testing.assert_array_equal(total, x + y)
    runnable = tract.onnx().load(str(folder / "model.onnx")).into_model().into_runnable()
    np.testing.assert_array_equal(runnable.run([x, y])[0].to_numpy(), total)


def test_a_sequence_is_stored_as_a_sequence(tmp_path):
    build("ops/sequence_insert_at_back", tmp_path, test_data=True)
    data = (tmp_path / "ops/sequence_insert_at_back/test_data_set_0/output_0.pb").read_bytes()
    assert numpy_helper.to_list(onnx.SequenceProto.FromString(data))[-1].tolist() == [10, 11, 12]


def test_an_older_opset_leaves_out_the_cases_that_need_a_newer_one(tmp_path):
    result = build("ops/a[bd]*", tmp_path, opset=13)
    statuses = {recipe.name: recipe.status for recipe in result.recipes}
    assert (statuses["ops/abs"], statuses["ops/add"]) == ("built", "left-out")
    assert not (tmp_path / "ops/add.onnx").exists()


def test_a_case_that_onnx_gets_wrong_has_the_output_of_two_witnesses(forge, tmp_path):
    name = "ops/averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    assert forge("build", name, "--test-data", "-o", tmp_path).status == 0
    (case,) = read_index(tmp_path).models[name].cases
    assert case.oracle == ("reference", "onnxruntime")

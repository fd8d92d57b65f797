"""The cases in the index, and how `--check` treats them and the folders of release 0.1."""

import json
import shutil
from pathlib import Path

import pytest

from tests.recipes.helpers import LINEAR, index, snapshot, write_recipes

RELEASED = Path(__file__).with_name("built_by_0_1")


@pytest.fixture
def build(forge):
    return lambda *words: forge("build", *words, "-o", "out", "--test-data")


def test_a_folder_of_0_1_drifts_only_where_an_output_is_wrong(build):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    before = snapshot()

    outcome = build("models.py::clipped", "models.py::noise", "--check", "--json")
    assert outcome.status == 0
    clipped, noise = json.loads(outcome.stdout)["recipes"]
    assert "a new build would add clipped/test_data_set_1/input_0.pb" in clipped["notes"]
    assert "a new build would add noise/test_data_set_0/output_0.pb" in noise["notes"]

    outcome = build("models.py", "--check")
    assert outcome.status == 1
    (line,) = outcome.stdout.splitlines()
    assert line.startswith("softmax/test_data_set_0/output_0.pb: 4 of 4 values differ")
    assert snapshot() == before

    Path("out/clipped/test_data_set_0/output_0.pb").unlink()
    assert "missing" in build("models.py::clipped", "--check").stdout
    assert build("models.py").status == build("models.py", "--check").status == 0
    assert index()["noise"]["cases"][0]["random"] is True


def test_a_random_model_builds_to_the_same_bytes(build):
    shutil.copy(RELEASED / "models.py", ".")
    build("models.py::noise")
    first = snapshot()
    shutil.rmtree("out")
    build("models.py::noise")
    assert snapshot() == first


def test_each_model_file_has_a_case(build):
    write_recipes(LINEAR)
    build("models.py", "invalid/shape-mismatch", "basic/empty")
    (case,) = index()["linear"]["cases"]
    assert 0 < case.pop("atol") <= 1e-5
    assert case.pop("opset") >= 13
    assert case == {
        "model": "linear/model.onnx",
        "data": ["linear/test_data_set_0", "linear/test_data_set_1"],
        "rtol": 1e-4,
        "random": False,
        "oracle": ["reference", "onnxruntime"],
        "operators": ["MatMul"],
        "dtypes": ["float32"],
    }
    for name in ("invalid/shape-mismatch", "basic/empty"):
        assert index()[name]["cases"][0]["data"] == []


@pytest.mark.parametrize(("factor", "status"), [(2.5, 0), (100, 1)])
def test_a_tolerance_may_be_a_step_off_and_the_oracle_another(build, factor, status):
    write_recipes(LINEAR)
    build("models.py")
    models = index()
    models["linear"]["cases"][0]["atol"] *= factor
    models["linear"]["cases"][0]["oracle"] = ["reference"]
    Path("out/onnxforge.json").write_text(json.dumps({"format": 1, "models": models}))
    assert build("models.py", "--check").status == status


def test_a_recipe_keeps_its_own_data_json(build):
    write_recipes(LINEAR.replace("g: Graph", "g: Graph, ctx") + "    ctx.write('data.json', [1])")
    assert build("models.py").status == 0
    assert json.loads(snapshot()["linear/data.json"]) == [1]

"""The fixtures and the mark, in pytest runs of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.recipes.helpers import LINEAR, write_recipes

LOGGED = LINEAR + (
    "    if k == 3: raise UnsupportedError('not three')\n"
    "    with open('builds.log', 'a') as log: print(np.dtype(dtype), k, file=log)\n"
)

TESTS = """
import onnx, pytest, numpy as np
from onnxforge import ForgeError, UnsupportedError
from models import linear

twin = linear.case("twin", k=5)

@pytest.mark.parametrize("repeat", range(4))
def test_paths(forge_model, repeat):
    path = forge_model("models.py::linear")
    assert path == forge_model("models.py::linear", k="16")
    assert path != forge_model("models.py::linear", dtype=np.float16)
    assert list(onnx.load(forge_model(twin)).graph.initializer[0].dims) == [5, 8]
    with open("paths.log", "a") as log:
        print(path, file=log)

def test_options(forge_model):
    path = forge_model("weights/conv", opset=11, test_data=True)
    assert onnx.load(path).opset_import[0].version == 11
    assert (path.parent / "test_data_set_0/output_0.pb").exists()
    assert (forge_model("arch/bert", layers=1) / "config.json").exists()

def test_refusals(forge_model):
    with pytest.raises(UnsupportedError, match="not three"):
        forge_model("models.py::linear", k=3)
    with pytest.raises(ForgeError, match="Did you mean 'dtype'"):
        forge_model("models.py::linear", dtpye="float16")

@pytest.mark.forge_models("models.py", matrix={"k": [2, 3]})
def test_each(forge_case):
    assert onnx.load(forge_case.path).graph.name == ("" if forge_case.expect else "linear")
    assert [e.rule for e in forge_case.expect] == ["empty-graph-name"] * (forge_case.name == "bad")
"""

BAD = "bad = linear.derive('bad', lambda m: m.graph.ClearField('name'), expect='empty-graph-name')"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("pytest.ini").touch()


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-p", "onnxforge", "-v", *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_under_xdist_each_model_is_built_once_and_removed_afterwards():
    write_recipes(LOGGED, BAD)
    Path("test_models.py").write_text(TESTS)

    output = run_pytest("-p", "xdist", "-n", "2")

    assert "8 passed, 2 skipped" in output, output
    assert "SKIPPED test_models.py::test_each[linear-k=3]" in output
    builds = sorted(Path("builds.log").read_text().splitlines())
    assert builds == ["float16 16", "float32 16", "float32 2", "float32 2", "float32 5"]
    (path,) = set(Path("paths.log").read_text().splitlines())
    assert not Path(path).parents[2].exists()


def test_loading_the_plugin_imports_nothing_heavy():
    Path("test_light.py").write_text(
        "import sys\n"
        "def test(forge_model):\n"
        "    assert not {'numpy', 'onnx', 'typer', 'rich'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest()


def test_the_cache_is_filled_by_one_run_and_used_by_the_next():
    Path("test_cached.py").write_text(
        "def test(forge_model):\n"
        "    assert forge_model('models.py::linear').stat().st_size\n"
        "    assert forge_model('weights/conv').stat().st_size\n"
    )
    write_recipes(LOGGED)
    assert "1 passed" in run_pytest("--forge-cache", "cache")
    (record,) = Path("cache").glob("*/record.json")
    written = record.stat().st_mtime_ns
    assert "1 passed" in run_pytest("-o", "forge_cache=cache")
    assert record.stat().st_mtime_ns == written
    assert Path("builds.log").read_text() == "float32 16\n" * 2
    assert len(os.listdir("cache")) == 1


def test_a_mistake_gets_its_message_and_none_of_our_frames():
    marks = {
        "'wieghts/*'": "Did you mean 'weights/*'",
        "": "needs a target",
        "['weights/conv']": "a Recipe, not list",
        "'weights/matmul', matrix={'dtype': 'float16'}": "a list of values for 'dtype'",
    }
    for number, mark in enumerate(marks):
        Path(f"test_mark{number}.py").write_text(
            f"import pytest\n@pytest.mark.forge_models({mark})\ndef test(forge_case): ...\n"
        )
    Path("test_call.py").write_text("def test(forge_model): forge_model('weights/cnov')")
    output = run_pytest("--continue-on-collection-errors")
    assert [words for words in marks.values() if words not in output] == []
    assert "Did you mean 'weights/conv'" in output
    assert "targets.py" not in output


def test_marks_that_select_different_models_of_one_name_add_up():
    Path("test_both.py").write_text(
        "import pytest\n"
        "@pytest.mark.forge_models('weights/conv', test_data=True)\n"
        "@pytest.mark.forge_models('weights/conv')\n"
        "@pytest.mark.forge_models('weights/con?')\n"
        "def test(forge_case): ...\n"
    )
    assert "2 tests collected" in run_pytest("--collect-only")

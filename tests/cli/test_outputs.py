"""What `-o` may not name."""

import numpy as np
import onnx
import pytest

from onnxforge import pack

# unpack writes this suffix too, and other tools do keep external data in such a file.
DATA = "weights.safetensors"

READERS = [
    ["validate", "m.onnx"],
    ["validate", "."],
    ["unpack", "m.onnx"],
    ["break", "m.onnx", "--fault", "not-a-model"],
    ["break", "m.onnx", "--fault", "empty-graph-name"],
    ["extract", "m.onnx", "--from", "t_dict._x___array"],
    ["strip-weights", "m.onnx"],
    ["restore-weights", "m.onnx"],
    ["sparsify", "m.onnx"],
]


@pytest.fixture(autouse=True)
def bundle_with_a_data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pack({"x": np.ones((64, 64), np.float32)}, path="other.onnx")
    onnx.save(onnx.load("other.onnx"), "m.onnx", save_as_external_data=True, location=DATA)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("command", READERS, ids=" ".join)
def test_the_data_file_of_an_input_is_never_replaced(forge, command, tmp_path):
    before = contents(tmp_path)
    outcome = forge(*command, "-o", DATA)
    assert outcome.status == 2
    assert f"{DATA}: m.onnx needs this file" in outcome.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", [*READERS, ["pack", "x.npy"]], ids=" ".join)
def test_a_name_that_ends_in_a_slash_is_no_file(forge, command, tmp_path):
    np.save("x.npy", np.ones(2))
    before = contents(tmp_path)
    outcome = forge(*command, "-o", "new/")
    assert outcome.status == 2
    assert "new/: it names a folder" in outcome.stderr
    assert contents(tmp_path) == before


def test_the_folder_of_all_twins_may_end_in_a_slash(forge, tmp_path):
    assert forge("break", "other.onnx", "--all", "-o", "new/").status == 0
    assert (tmp_path / "new" / "onnxforge.json").is_file()

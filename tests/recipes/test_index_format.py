"""An index that release 0.1 wrote keeps opening. Never regenerate `index_format_1.json`."""

import json
from pathlib import Path

import pytest

from onnxforge.model.index import read_index
from tests.recipes.helpers import index, snapshot

STORED = Path(__file__).with_name("index_format_1.json").read_bytes()


@pytest.fixture(autouse=True)
def old_folder(in_an_empty_folder):
    Path("out").mkdir()
    Path("out/onnxforge.json").write_bytes(STORED)


def test_its_files_and_expected_errors_are_read():
    found = read_index(Path("out"))
    assert {path: list(map(str, e.expect)) for e in found.models.values() for path in e.files} == {
        "relu/model.onnx": [],
        "relu/test_data_set_0/input_0.pb": [],
        "relu/test_data_set_0/output_0.pb": [],
        "sub/größe.onnx": [],
        "sub/größe.onnx.data": [],
        "two_errors.onnx": ["empty-graph-name", "shape-mismatch@bad"],
    }
    assert found.models["relu"].stale == ("relu.onnx",)


def test_it_is_written_back_byte_for_byte():
    assert read_index(Path("out")).to_bytes() == STORED


def test_a_build_adds_to_it_and_prunes_by_it(forge):
    for name in ("relu.onnx", "two_errors.onnx", "mine.onnx"):
        Path("out", name).touch()

    assert forge("build", "weights/conv", "-o", "out").status == 0
    assert json.loads(STORED)["models"].items() < index().items()

    assert forge("build", "weights/conv", "-o", "out", "--prune").status == 0
    assert set(snapshot()) == {"weights/conv.onnx", "mine.onnx", "onnxforge.json"}

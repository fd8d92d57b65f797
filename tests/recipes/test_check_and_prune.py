"""`build --check` and `build --prune`."""

import json
import os
from pathlib import Path

import pytest

from tests.recipes.helpers import (
    LINEAR,
    RELU,
    assert_index_is_true,
    index,
    snapshot,
    stamps,
    write_recipes,
)

NOTES = """
@recipe
def notes(ctx: Context, colour: str = "red"):
    ctx.write("notes.txt", f"first\\n{colour}\\n")
"""


@pytest.fixture
def build(forge):
    """Build models.py into a folder that is up to date at first."""
    write_recipes(LINEAR, RELU, NOTES)
    assert forge("build", "models.py", "-o", "out").status == 0
    return lambda *flags: forge("build", "models.py", "-o", "out", *flags)


def edit_index(change):
    document = json.loads(Path("out/onnxforge.json").read_bytes())
    change(document["models"])
    Path("out/onnxforge.json").write_text(json.dumps(document))


def test_a_current_folder_passes(build):
    outcome = build("--check", "--prune", "-j", 2)
    assert (outcome.status, outcome.stdout) == (0, "")


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        (["--seed", 1], "linear.onnx: weight b: 128 of 128 values differ"),
        (["--ir-version", 10], "relu.onnx: IR version 7, now 10"),
        (["--set", "colour=blue"], "notes.txt: line 2 was 'red', now 'blue'"),
        (["--test-data"], "relu/model.onnx: the file is missing"),
    ],
)
def test_drift_is_said_in_words_and_nothing_is_written(build, flags, line):
    before = stamps()
    outcome = build("--check", *flags)
    assert outcome.status == 1
    assert any(said.startswith(line) for said in outcome.stdout.splitlines())
    assert stamps() == before


def test_a_change_in_external_data_is_named_by_its_weight(build):
    external = ["--external-data-size-threshold", "1"]
    build(*external)
    with open("out/linear.onnx.data", "r+b") as file:
        file.write(bytes(4))
    [line] = build("--check", *external).stdout.splitlines()
    assert line.startswith("linear.onnx: weight b: 1 of 128 values differs, ")


def test_a_file_that_is_no_model_any_more_is_drift(build):
    Path("out/relu.onnx").write_bytes(b"")
    outcome = build("--check")
    assert outcome.status == 1
    assert "relu.onnx: not an ONNX model" in outcome.stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda models: models.pop("relu"), "not listed"),
        (lambda models: models["relu"]["files"].update({"relu.onnx": "0"}), "another hash"),
        (lambda models: models["relu"]["expect"].append({"rule": "x"}), "expects x, now no error"),
    ],
)
def test_a_wrong_index_is_drift_and_a_build_mends_it(build, change, words):
    before = snapshot()
    edit_index(change)
    outcome = build("--check")
    assert outcome.status == 1
    assert words in outcome.stdout
    build()
    assert snapshot() == before


def test_checking_a_missing_folder_does_not_make_it(forge):
    assert forge("build", "weights/conv", "-o", "out", "--check").status == 1
    assert not os.listdir()


def test_prune_removes_what_is_no_longer_made_and_no_file_of_the_users(build):
    build("--test-data")
    Path("out/mine.onnx").write_text("mine")
    Path("out/relu/mine.txt").write_text("mine")
    write_recipes(LINEAR)

    before = snapshot()
    report = build("--check", "--prune")
    assert report.status == 1
    assert "relu/model.onnx: no target makes it any more" in report.stdout
    assert snapshot() == before

    assert build("--prune").status == 0
    assert set(snapshot()) == {"linear.onnx", "mine.onnx", "relu/mine.txt", "onnxforge.json"}
    assert set(index()) == {"linear"}
    assert not Path("out/linear").exists()


def test_files_that_a_recipe_stopped_making_wait_for_prune(build):
    assert "2 files that these recipes no longer make" in build("--test-data").stderr
    assert "relu.onnx" in snapshot()
    assert "relu.onnx" not in index()["relu"]["files"]
    assert build("--test-data", "--check").status == 0
    build("--test-data", "--prune")
    assert_index_is_true()


def test_prune_stays_inside_the_folder(build, tmp_path):
    Path("elsewhere").mkdir()
    Path("elsewhere/keep").write_text("keep")
    Path("out/link").symlink_to(tmp_path / "elsewhere")
    Path("out/file-link").symlink_to(tmp_path / "elsewhere/keep")
    paths = ["../elsewhere/keep", str(tmp_path / "elsewhere/keep"), "link/keep", "file-link"]
    paths += ["./relu.onnx", "onnxforge.json", "", ".", "a\0b", "\ud800"]
    edit_index(lambda models: models.update(old={"files": dict.fromkeys(paths, "0")}))

    outcome = build("--prune")

    assert outcome.status == 0
    assert "'link/keep', which is not a file inside the folder" in outcome.stderr
    assert Path("elsewhere/keep").read_text() == "keep"
    assert not os.path.lexists("out/file-link")
    Path("out/link").unlink()
    assert_index_is_true()


def test_checking_a_file_in_place_of_a_folder_cannot_be_tried(forge):
    assert forge("build", write_recipes(RELU), "-o", "models.py", "--check").status == 2

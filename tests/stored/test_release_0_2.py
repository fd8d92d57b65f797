"""What release 0.2.0 stored opens, whole. `by_0_2/write.sh` says how it was written."""

import json
import shutil
from pathlib import Path

import pytest

FAULTY = ("--runtime", "runtime.py::load")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("by_0_2"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def statuses(outcome):
    (runtime,) = outcome.json["runtimes"]
    return {case["name"]: case["status"] for case in runtime["cases"]}


def test_a_built_folder_has_not_drifted(forge):
    assert forge("build", "models.py", "-o", "out/built", "--test-data", "--check").status == 0


def test_every_kind_of_folder_holds_its_cases(forge):
    folders = ("out/built", "out/random", "out/reduced", "out/findings")
    outcome = forge("test", *folders, "--runtime", "reference", "--format", "json")
    assert list(statuses(outcome).values()) == ["pass"] * 5


def test_a_baseline_excuses_its_case(forge):
    baseline = ("--baseline", "out/baseline.txt")
    outcome = forge("test", "out/built", *FAULTY, *baseline, "--format", "json")
    assert (outcome.status, statuses(outcome)) == (0, {"gate": "wrong", "negated": "pass"})


def test_a_reduced_case_still_fails_and_is_known_as_ours(forge):
    shutil.copytree("out/reduced", "copy")
    assert forge("reduce", "copy", *FAULTY, "-o", "out/reduced", "--json").json["nodes"] == 1


def test_a_finding_gets_no_second_folder(forge):
    drawn = ("--op", "Relu", "--dtype", "float32", "--count", 3, "--seed", 1, "-j", 1)
    assert forge("fuzz", *FAULTY, *drawn, "-o", "out/findings").status == 1
    assert [folder.name for folder in Path("out/findings").iterdir()] == ["wrong-relu"]


def test_a_scrubbed_model_restores_and_its_name_map_explains_it(forge):
    assert forge("restore-weights", "out/scrubbed.onnx", "-o", "restored.onnx").status == 0
    assert forge("validate", "restored.onnx", "--run").status == 0
    names = json.loads(Path("out/names.json").read_text("utf-8"))["names"]
    shown = forge("show", "restored.onnx", "--json").json
    assert [names[value["name"]] for value in shown["inputs"] + shown["outputs"]] == ["x", "y"]

"""`onnxforge test` from end to end: statuses, targets and interruptions."""

import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import onnxforge
from tests.processes import Child
from tests.suite.helpers import EXPECTED, RUNTIME, statuses, write_case, write_cases

RECIPES = """
import numpy as np
from onnxforge import Graph, recipe

@recipe(opset=17)
def scaled(g: Graph, size: int = 2):
    g.output("y", g.Neg(g.input("x", np.float32, [size])))

@recipe(opset=17)
def broken(g: Graph):
    raise ValueError("planted")
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_fault_costs_one_case(forge, jobs):
    write_cases("Abs", "Ceil", "Floor", "Neg", "Sign")
    write_case("cases/z/last", "Relu")
    write_case("cases/bare", "Abs")
    shutil.rmtree("cases/bare/test_data_set_0")

    outcome = forge("test", "cases", *RUNTIME, "-j", jobs, "--json")

    assert statuses(outcome) == {
        "abs": "pass",
        "bare": "skipped",
        "ceil": "unsupported",
        "floor": "error",
        "neg": "wrong",
        "sign": "crash",
        "z/last": "pass",
    }
    (runtime,) = outcome.json["runtimes"]
    assert (outcome.status, outcome.json["passed"], runtime["version"]) == (1, False, "1.2")
    wrong = runtime["cases"][4]
    assert (wrong["stage"], wrong["max_error"], wrong["operators"]) == ("compare", 0.25, ["Neg"])


def test_a_hang_is_a_timeout(forge):
    write_cases("Exp")
    outcome = forge("test", "cases", *RUNTIME, "--time-limit", 0.2, "--json")
    assert (outcome.status, statuses(outcome)) == (1, {"exp": "timeout"})


def test_unsupported_and_accepted_fail_only_when_strict(forge):
    write_cases("Abs", "Ceil")
    Path("lax.py").write_text("def load(path):\n    return lambda inputs: []\n")
    for arguments, status in [
        (("cases", *RUNTIME), "unsupported"),
        (("invalid/unsorted-nodes", "--runtime", "lax.py::load"), "accepted"),
    ]:
        outcome = forge("test", *arguments, "--json")
        assert outcome.status == 0 and status in statuses(outcome).values()
        assert forge("test", *arguments, "--strict").status == 1


def test_tolerances_come_from_the_flags_or_else_the_case(forge):
    write_cases("Neg")
    assert forge("test", "cases", *RUNTIME, "--atol", 0.3).status == 0
    Path("cases/neg/data.json").write_text('{"rtol": 0, "atol": 0.3}')
    assert forge("test", "cases", *RUNTIME).status == 0
    assert forge("test", "cases", *RUNTIME, "--atol", 0.2).status == 1
    assert forge("test", "cases", *RUNTIME, "--atol", -1).status == 2


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_reports_what_was_done_and_leaves_the_baseline(jobs):
    write_cases("Abs", "Exp")
    write_case("cases/b", "Exp" if jobs == 1 else "Abs")
    flags = ("-j", jobs, "-o", "report.json", "--baseline", "known.txt", "--update-baseline")
    child = Child("test", "cases", *RUNTIME, *flags)
    while not Path("hanging").exists() and child.process.is_alive():
        time.sleep(0.01)
    os.killpg(child.process.pid, signal.SIGINT)

    assert child.wait() == 130
    report = json.loads(Path("report.json").read_text())
    assert report["interrupted"] and not report["passed"]
    assert {case["status"] for case in report["runtimes"][0]["cases"]} == {"pass"}
    assert not Path("known.txt").exists()


def test_nothing_to_run_is_never_a_pass(forge):
    Path("ops").mkdir()
    write_cases("Abs")
    forge("build", "weights/matmul", "-o", "bare")
    for arguments, words in [
        (["ops"], "give 'ops/*'"),
        (["./absent"], "no such file or folder"),
        (["cases", "bare"], "bare: every case is skipped"),
        (["cases", "--case", "abz"], "Did you mean 'abs'?"),
        (["cases", "--op", "Abz"], "Did you mean 'Abs'?"),
        (["cases", "--exclude", "*"], "leaves out everything"),
        (["cases", "--opset", 13], "every target is a folder"),
    ]:
        outcome = forge("test", *arguments, *RUNTIME, "-q")
        assert outcome.status == 2 and words in outcome.stderr, arguments


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("model.onnx", None),
        ("model.onnx", b"\xff\xff"),
        ("test_data_set_0/input_0.pb", None),
        ("test_data_set_0/output_0.pb", b"\xff\xff"),
        ("data.json", b"{"),
    ],
)
def test_a_damaged_case_is_not_blamed_on_the_runtime(forge, file, content):
    write_cases("Abs", "Relu")
    path = Path("cases/abs", file)
    path.unlink() if content is None else path.write_bytes(content)
    outcome = forge("test", "cases", *RUNTIME, "--json")
    assert (outcome.status, statuses(outcome)) == (2, {"abs": "skipped", "relu": "pass"})
    assert outcome.stderr.startswith("error: abs: ")


def test_a_case_without_expected_outputs_does_not_pass(forge):
    write_cases("Neg")
    Path("cases/neg/test_data_set_0/output_0.pb").unlink()
    outcome = forge("test", "cases", *RUNTIME, "--json")
    assert (outcome.status, statuses(outcome)) == (2, {"neg": "skipped"})


def test_a_random_case_of_anyone_is_checked_by_shape_and_dtype(forge):
    write_case("draw", "RandomUniformLike", np.float32([7, 8, 9]))
    assert forge("test", "draw").status == 0
    write_case("draw", "RandomUniformLike", np.float32([7, 8]))
    assert forge("test", "draw").status == 1


def test_an_invalid_model_does_not_pass_by_being_absent(forge):
    forge("build", "invalid/unsorted-nodes", "-o", "models")
    Path("models/invalid/unsorted-nodes.onnx").unlink()
    assert forge("test", "models", *RUNTIME).status == 2


def test_a_folder_of_release_0_1_is_read_by_its_files(forge):
    write_case("old/one", "Abs")
    write_case("old/two/decoder", "Neg")
    write_case("old/two/encoder", "Abs")
    for stem in ("decoder", "encoder"):
        Path(f"old/two/{stem}/model.onnx").rename(f"old/two/{stem}.onnx")
    files = [path.relative_to("old") for path in Path("old").rglob("*.*")]
    models = {
        name: {"files": {file.as_posix(): "" for file in files if file.parts[0] == name}}
        for name in ("one", "two")
    }
    Path("old/onnxforge.json").write_text(json.dumps({"format": 1, "models": models}))
    write_case("old/added", "Relu")

    both = {"two/decoder": "wrong", "two/encoder": "pass"}
    assert statuses(forge("test", "old", *RUNTIME, "--json")) == {
        "added": "pass",
        "one": "pass",
        **both,
    }
    assert statuses(forge("test", "old/two", *RUNTIME, "--json")) == both
    Path("old/one/test_data_set_0/output_0.pb").unlink()
    assert "but is not there" in forge("test", "old", *RUNTIME).stderr


def test_targets_that_overlap_or_share_names(forge):
    write_case("a/case", "Abs")
    write_case("b/case", "Neg")
    Path("a/circle").symlink_to(".")
    outcome = forge("test", "a", "b", "a/case", *RUNTIME, "--json")
    assert statuses(outcome) == {"a/case": "pass", "b/case": "wrong"}


def test_recipes_are_built_on_the_way(forge):
    Path("models.py").write_text(RECIPES)
    outcome = forge("test", "models.py", *RUNTIME, "--set", "size=5", "--seed", 7)
    assert outcome.status == 2 and "error: broken: " in outcome.stderr
    assert "5 of 5" in outcome.stdout
    assert "test models.py::scaled --set size=5 --seed 7 --runtime planted" in outcome.stdout
    assert sorted(os.listdir()) == ["models.py", "planted.py"]


def test_from_python_with_several_runtimes():
    write_cases("Abs", "Neg")

    def always_abs(path):
        return lambda inputs: [np.array(EXPECTED["Abs"])]

    result = onnxforge.test(Path("cases"), [always_abs, "reference"], operators="N*")

    assert not result.passed
    assert {each.name: each.counts for each in result.runtimes} == {
        "always_abs": {"wrong": 1},
        "reference": {"pass": 1},
    }


def test_a_full_disk_is_not_blamed_on_the_program():
    write_cases("Abs")

    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    child = Child("test", "cases", "--exec", "false {model}", prepare=no_room)
    assert child.wait() == 2
    assert "cannot write temporary files: file too large" in child.output

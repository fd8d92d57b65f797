"""Kills, Ctrl-C, full disks, read-only folders and rival builds, each with real processes."""

import itertools
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.processes import Child
from tests.recipes.helpers import (
    LINEAR,
    RELU,
    assert_index_is_true,
    index,
    snapshot,
    write_recipes,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

EXTERNAL = LINEAR.replace("opset=13", "opset=13, external_data=True")
BUILD = ("build", "models.py", "-o", "out")

# A recipe that says when it has started, and then waits for leave to finish.
GATE = """
import os, time

@recipe
def zz_gate(ctx: Context):
    open(f"started-{os.getpid()}", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
    ctx.write("gate.txt", "open")
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def started():
    return [int(path.name.split("-")[1]) for path in Path().glob("started-*")]


def signal_at_step(step, number):
    """Have the process signal itself just before its `step`-th change to the file system."""
    steps = itertools.count()

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & os.O_CREAT
        changes = writes or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
        if changes and next(steps) == step:
            os.kill(os.getpid(), number)

    return lambda: sys.addaudithook(hook)


@pytest.fixture
def old_and_new(forge):
    """The folder `old`, and what `BUILD --prune` makes of it: files change, come and go."""
    forge("build", write_recipes(EXTERNAL, RELU), "-o", "old", "--set", "k=4")
    forge("build", write_recipes(EXTERNAL, "more = linear.case('sub/more')"), "-o", "new")
    return snapshot("old"), snapshot("new")


def each_interruption(number):
    """Interrupt the build at each step in turn, and yield its exit status."""
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        child = Child(*BUILD, "--prune", prepare=signal_at_step(step, number))
        if child.wait() == 0:
            assert step > 10
            return
        assert "Traceback" not in child.output
        yield child.process.exitcode


def test_a_kill_at_any_step_leaves_whole_files_and_the_next_build_puts_all_right(
    forge, old_and_new
):
    old, new = old_and_new
    for status in each_interruption(signal.SIGKILL):
        assert status == -signal.SIGKILL
        left = {path: data for path, data in snapshot().items() if ".onnxforge" not in path}
        # A model may be missing for the moment, but never lies beside data that is not its own.
        assert left.keys() >= old.keys() & new.keys() - {"linear.onnx"}
        if "linear.onnx" in left:
            source = old if left["linear.onnx"] == old["linear.onnx"] else new
            assert left["linear.onnx.data"] == source["linear.onnx.data"]
        for path in left.keys() - {"onnxforge.json"}:
            assert left[path] in (old.get(path), new.get(path))
        assert "linear" in index()

        assert forge(*BUILD, "--prune").status == 0
        assert snapshot() == new


def test_after_a_kill_even_a_build_of_something_else_puts_the_index_right(forge, old_and_new):
    for _ in each_interruption(signal.SIGKILL):
        assert forge("build", "weights/conv", "-o", "out").status == 0
        assert_index_is_true()


def test_ctrl_c_at_any_step_leaves_the_old_folder_or_the_new_one(old_and_new):
    for status in each_interruption(signal.SIGINT):
        assert status == 130
        assert snapshot() in old_and_new


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_build(forge, number):
    write_recipes(LINEAR, GATE)
    child = Child(*BUILD, "-j", 2)
    wait_until(started)
    # Ctrl-C reaches the whole group; a kill reaches the parent alone.
    (os.killpg if number == signal.SIGINT else os.kill)(child.process.pid, number)
    assert child.wait() in (130, -signal.SIGKILL)
    assert "Traceback" not in child.output

    def leftovers_are_cleared():
        """They stay for as long as a worker lives and holds their lock."""
        forge("build", "models.py::linear", "-o", "out")
        return not list(Path("out").glob(".*"))

    wait_until(leftovers_are_cleared)
    assert_index_is_true()


def test_ctrl_c_leaves_no_copy_of_a_model_that_was_being_run(monkeypatch):
    endless = """<ir_version: 8, opset_import: ["": 18]>
    g (float x) => (float y) <bool yes = {1}, int64 many = {1000000000000}> {
        y = Loop(many, yes, x) <body = b (int64 i, bool go, float a) => (bool on, float c) {
            on = Identity(go)  c = Neg(a) }> }"""
    Path("endless.onnxtxt").write_text(endless)
    Path("temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temp").absolute()))
    child = Child("build", "endless.onnxtxt", "invalid/unsorted", "-o", "out", "--test-data", "-j2")
    wait_until(lambda: list(Path("temp").rglob("model.onnx")))
    os.killpg(child.process.pid, signal.SIGINT)
    assert child.wait() == 130
    assert not list(Path("temp").iterdir())


@pytest.mark.parametrize("jobs", [1, 2])
def test_running_out_of_space_changes_nothing(forge, jobs):
    forge("build", write_recipes(EXTERNAL, RELU), "-o", "out")
    before = snapshot()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    child = Child(*BUILD, "--set", "k=4096", "-j", jobs, prepare=limit_file_size)

    assert child.wait() == 2
    assert "linear.onnx.data: cannot write" in child.output
    assert snapshot() == before


def test_running_out_of_space_for_the_index_changes_nothing(forge):
    write_recipes(LINEAR, "cases = [linear.case(f'case{k}') for k in range(30)]")
    forge(*BUILD)
    before = snapshot()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    child = Child("build", "models.py::linear", "-o", "out", "--seed", 1, prepare=limit_file_size)

    assert child.wait() == 2
    assert "onnxforge.json: cannot write" in child.output
    assert snapshot() == before


@pytest.mark.parametrize("read_only", ["out", "out/weights"])
def test_a_read_only_folder_is_reported_and_unchanged(forge, read_only):
    def give_up_root():
        if os.getuid() == 0:
            os.setuid(65534)

    with tempfile.TemporaryDirectory() as home:  # Unlike tmp_path, another user can reach it.
        out = Path(home, "out")
        build = ("build", "dtypes/float.input", "weights/conv", "-o", out)
        forge(*build)
        before = snapshot(out)
        for folder in (home, out, out / "dtypes"):
            os.chmod(folder, 0o777)
        Path(home, read_only).chmod(0o555)

        child = Child(*build, "--opset", 14, prepare=give_up_root)
        assert child.wait() == 2
        assert "permission denied" in child.output
        assert snapshot(out) == before
        assert Child(*build, "--check", prepare=give_up_root).wait() == 0


def test_builds_at_the_same_time_add_up(forge):
    write_recipes(LINEAR, GATE, "cases = [linear.case(f'{i}/{k}') for i in 'abc' for k in 'xyz']")
    children = [
        Child("build", f"models.py::{i}/*", "models.py::zz_gate", "-o", "out") for i in "abc"
    ]
    wait_until(lambda: len(started()) == 3)
    Path("go").touch()

    assert [child.wait() for child in children] == [0, 0, 0]
    assert len(index()) == 10
    assert_index_is_true()


def test_a_file_that_a_rival_replaces_during_a_build_is_built_again(forge):
    write_recipes(EXTERNAL, GATE)
    forge("build", "models.py::linear", "-o", "out")
    before = snapshot()
    slow = Child(*BUILD)
    wait_until(started)

    assert forge("build", "models.py::linear", "-o", "out", "--seed", 1).status == 0
    Path("go").touch()

    assert slow.wait() == 0
    assert snapshot()["linear.onnx.data"] == before["linear.onnx.data"]
    assert_index_is_true()

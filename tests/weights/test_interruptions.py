"""With -o naming the input, whatever stops a real process leaves the old model or the new one."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx
import pytest

from onnxforge import ExternalData, strip_weights
from tests.processes import Child
from tests.weights.helpers import model, node, normal, save_external

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def contents(path):
    """The tensors of a model as onnx reads them, which it refuses to do if data is missing."""
    return [(tensor.doc_string, tensor.raw_data) for tensor in onnx.load(path).graph.initializer]


class Job:
    """A command that rewrites a model in place, in a folder that another user can reach."""

    def __init__(self, home, command, external, forge):
        self.folder, self._pristine = home / "work", home / "pristine"
        self.path = self.folder / "m.onnx"
        self.arguments = (command, self.path, "-o", self.path)
        self.folder.mkdir()
        nodes = [node("MatMul", "x w", "a"), node("MatMul", "a v")]
        source = model(nodes, {"w": normal("w", 8, 256), "v": normal("v", 256, 8)})
        if command == "restore-weights":
            beside = ExternalData() if external else None
            strip_weights(source, self.path, exclude="v", external_data=beside)
        else:
            (save_external if external else onnx.save)(source, self.path)
        shutil.copytree(self.folder, self._pristine)
        self.old, self._files = contents(self.path), self.files()
        assert forge(*self.arguments).status == 0
        self.new = contents(self.path)
        assert self.new != self.old

    def files(self):
        return {file.name: file.read_bytes() for file in self.folder.iterdir()}

    def is_untouched(self):
        return self.files() == self._files

    def start_afresh(self, prepare):
        shutil.rmtree(self.folder)
        shutil.copytree(self._pristine, self.folder)
        return Child(*self.arguments, prepare=prepare)


@pytest.fixture(params=["strip-weights", "restore-weights", "sparsify"])
def command(request):
    return request.param


@pytest.fixture(params=["inline", "external"])
def job(request, command, forge):
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        yield Job(Path(home), command, request.param == "external", forge)


def at_step(job, step, interrupt):
    """Interrupt this process just before it opens, renames or removes a file for the nth time."""
    steps = itertools.count()

    def watch(event, arguments):
        is_step = event in ("open", "os.rename", "os.remove")
        if is_step and str(job.folder) in str(arguments[0]) and next(steps) == step:
            interrupt()

    sys.addaudithook(watch)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("interrupt", "status"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL),
        (lambda: signal.raise_signal(signal.SIGINT), 130),
        (no_space, 2),
    ],
    ids=["kill", "Ctrl-C", "disk error"],
)
def test_an_interruption_at_any_step_leaves_a_whole_model(job, forge, interrupt, status):
    for step in itertools.count():
        child = job.start_afresh(partial(at_step, job, step, interrupt))
        if (ended := child.wait()) == 0:
            break
        assert ended == status, child.output
        assert contents(job.path) in (job.old, job.new)
        assert forge(*job.arguments).status == 0
        assert contents(job.path) == job.new
        assert not any(job.folder.glob(".*"))
    assert step > 4
    assert contents(job.path) == job.new


def limit_file_size(on_reaching=signal.SIG_IGN):
    signal.signal(signal.SIGXFSZ, on_reaching)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def test_a_disk_that_fills_up_changes_nothing(job):
    child = job.start_afresh(limit_file_size)
    assert child.wait() == 2
    assert "cannot write" in child.output
    assert job.is_untouched()


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_model(job):
    child = job.start_afresh(partial(limit_file_size, signal.SIG_DFL))
    assert child.wait() == -signal.SIGXFSZ
    assert contents(job.path) == job.old


def test_a_read_only_folder_is_reported_and_unchanged(job):
    def lose_the_right_to_write():
        for file in job.folder.iterdir():
            file.chmod(0o644)
        job.folder.chmod(0o555)
        if os.getuid() == 0:
            os.setuid(65534)

    child = job.start_afresh(lose_the_right_to_write)
    assert child.wait() == 2
    assert "cannot write: permission denied" in child.output
    assert job.is_untouched()

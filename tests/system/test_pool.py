"""Workers are replaced when they are lost, and none is left behind."""

import itertools
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import closing, nullcontext

import pytest

from onnxforge.errors import ForgeError
from onnxforge.system.pool import run_tasks
from onnxforge.system.worker import CrashError, TimeLimitError, Worker

# Each process holds the given descriptor open for as long as it lives.
NESTED = """
import ctypes, os, sys
from contextlib import nullcontext
from onnxforge.system.worker import Worker

def hold_the_interpreter(_):
    os.write(int(sys.argv[1]), b"!")
    ctypes.PyDLL(None).sleep(100)

inner = Worker(lambda: nullcontext(hold_the_interpreter), isolated=True)
Worker(lambda: nullcontext(inner.call)).call(0)
"""


def square(task):
    if task == "exit":
        os._exit(3)
    if task == "hang":
        time.sleep(600)
    if task == "refuse":
        raise ForgeError("refused")
    return task**2


def run(tasks, **options):
    return run_tasks(lambda: nullcontext(square), tasks, 2, lambda _, e: repr(e), **options)


def is_closed_soon(reading):
    with open(reading, "rb", buffering=0) as pipe:
        return bool(select.select([pipe], [], [], 30)[0]) and pipe.read(1) == b""


def test_a_lost_worker_costs_one_task():
    answers = dict(run([2, "exit", "hang", 3, "exit", 4], time_limit=1))
    lost = {"exit": "CrashError('exit status 3')", "hang": "TimeLimitError()"}
    assert answers == {2: 4, 3: 9, 4: 16, **lost}


def test_tasks_may_be_endless_and_no_worker_outlives_the_run():
    reading, writing = os.pipe()
    with closing(run(itertools.chain(["hang"], itertools.count()))) as answers:
        assert list(itertools.islice(answers, 3)) == [(0, 0), (1, 1), (2, 4)]
    os.close(writing)
    assert is_closed_soon(reading)


def test_a_forge_error_ends_the_run():
    with pytest.raises(ForgeError, match="refused"):
        list(run(["hang", "refuse"]))


@pytest.mark.parametrize(("ending", "error"), [("hang", TimeLimitError), ("exit", CrashError)])
def test_what_an_isolated_worker_started_stops_with_it(ending, error):
    def start_another(task):
        return square(task if os.fork() else "hang")

    reading, writing = os.pipe()
    with pytest.raises(error):
        Worker(lambda: nullcontext(start_another), isolated=True).call(ending, seconds=1)
    os.close(writing)
    assert is_closed_soon(reading)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread watches the parent")
def test_a_workers_own_worker_ends_when_the_first_parent_is_killed():
    reading, writing = os.pipe()
    with subprocess.Popen([sys.executable, "-c", NESTED, str(writing)], pass_fds=[writing]) as top:
        os.close(writing)
        assert os.read(reading, 1) == b"!"
        top.send_signal(signal.SIGKILL)
    assert is_closed_soon(reading)

"""Whatever a runtime does costs one result, which names the stage."""

import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from onnxforge.backends import runner as runner_module
from onnxforge.backends.runner import Runner


def misbehave(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGABRT)
    elif how == "hang":
        time.sleep(600)
    elif how == "raise":
        raise ValueError("no")
    elif how == "exit":
        sys.exit(3)
    elif how == "lack":
        raise NotImplementedError("Celu")
    os.write(1, b"noise" * 100_000)
    print("noise", file=sys.stderr)


class Planted:
    """A runtime that misbehaves as the model's name or its input says."""

    name = "planted"
    module = requirement = None

    def version(self):
        return "1.0"

    def load(self, path, options):
        misbehave(Path(path).name)
        return partial(self._run, options)

    def _run(self, options, inputs):
        misbehave(inputs["how"])
        return [options["colour"], os.getpid()]


@pytest.fixture
def runner():
    with Runner(Planted(), {"colour": "red"}) as planted:
        yield planted


@pytest.mark.parametrize("stage", ["load", "run"])
@pytest.mark.parametrize(
    ("how", "status", "cause"),
    [
        ("crash", "crash", "SIGABRT"),
        ("hang", "timeout", "0.2 s"),
        ("raise", "error", "ValueError: no"),
        ("exit", "error", "SystemExit: 3"),
        ("lack", "unsupported", "NotImplementedError: Celu"),
    ],
)
def test_a_failure_is_a_result_and_the_next_run_works(runner, stage, how, status, cause):
    assert runner.load("sound").ok
    runner.time_limit = 0.2 if how == "hang" else 60
    result = runner.load(how) if stage == "load" else runner.run({"how": how})
    assert (result.status, result.stage, result.cause) == (status, stage, cause)

    runner.time_limit = 60
    assert stage == "run" or runner.load("sound").ok
    assert runner.run({"how": ""}).outputs[0] == "red"


@pytest.mark.parametrize("fork", [True, False])
def test_one_quiet_worker_serves_many_models(runner, capfd, monkeypatch, fork):
    monkeypatch.setattr(runner_module, "_is_safe_to_fork", lambda _: fork)
    pids = {runner.load(f"m{i}").ok and runner.run({"how": ""}).outputs[1] for i in range(3)}
    assert len(pids) == 1 and pids.isdisjoint({False, os.getpid()})
    assert capfd.readouterr() == ("", "")

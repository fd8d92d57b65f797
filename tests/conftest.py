"""Fixtures and settings that all tests share."""

import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import settings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def forge(capsys, monkeypatch):
    """Run a command line in this process."""
    from onnxforge.cli.app import run

    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run_command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def runtime():
    """onnxruntime in a worker process, shared by all tests."""
    from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
    from onnxforge.backends.runner import Runner

    with Runner(OnnxRuntimeBackend()) as shared:
        yield shared


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if a test skips")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        reporter.write_line("\nA test skipped, which --no-skips forbids.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

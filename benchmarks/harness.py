"""Measures whole processes, and describes the figures that a benchmark reports."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

MIB = 2**20
GIB = 2**30

# A child starts with its parent's peak memory, so a small process stands between us and it.
_LAUNCHER = """
import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(json.dumps([os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime,
                  time.perf_counter() - start, usage.ru_maxrss]))
"""


@dataclass(frozen=True)
class Usage:
    """What one process and its children took."""

    cpu: float
    wall: float
    peak_mib: float

    def __str__(self) -> str:
        alike = math.isclose(self.wall, self.cpu, rel_tol=0.1)
        wall = "" if alike else f" ({self.wall:.2f} s wall)"
        return f"{self.cpu:.2f} s{wall}, {self.peak_mib:,.0f} MiB"


@dataclass(frozen=True)
class Figure:
    """One row of the benchmark page. The cells are printed with `str`."""

    job: str
    ours: object
    beside: object = ""
    """The peer or the floor, by name, from the same run."""
    result: str = ""
    """Such as "21 times as fast"."""
    target: str = ""
    met: bool | None = None
    """Whether the target holds, or None if there is none."""


def tool(name: str, *arguments: str | Path) -> Command:
    """Return the command line of a program in this environment, such as polygraphy."""
    return [Path(sys.executable).with_name(name), *arguments]


def forge(*arguments: str | Path) -> Command:
    """Return an onnxforge command line."""
    return tool("onnxforge", *arguments)


def python(code: str, *arguments: str | Path) -> Command:
    """Return the command line that runs `code`."""
    return [sys.executable, "-c", code, *arguments]


def measure(
    command: Command,
    *,
    repeat: int = 3,
    status: int | None = 0,
    before: Callable[[], object] | None = None,
    env: Mapping[str, str] | None = None,
) -> Usage:
    """Run a command `repeat` times, and return its least times and its highest peak of memory.

    `before` prepares each run, outside the measurement. Any exit status but `status` is an error,
    unless that is None.
    """
    runs = []
    for _ in range(repeat):
        if before is not None:
            before()
        runs.append(_run_once(command, status, env or {}))
    return Usage(
        min(run.cpu for run in runs),
        min(run.wall for run in runs),
        max(run.peak_mib for run in runs),
    )


def _run_once(command: Command, expected_status: int | None, env: Mapping[str, str]) -> Usage:
    launched = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *command],
        capture_output=True,
        text=True,
        errors="replace",
        # onnxforge keeps numpy's idle threads from starting, so its peers get the same.
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", **env},
    )
    if launched.returncode:
        raise RuntimeError(f"{command} did not start:\n{launched.stderr}")
    status, cpu, wall, peak = json.loads(launched.stdout)
    if expected_status not in (status, None):
        raise RuntimeError(f"{command} exited with {status}:\n{launched.stderr}")
    return Usage(cpu, wall, peak / (MIB if sys.platform == "darwin" else 1024))

"""What `test` tells its caller."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

STATUSES = ("crash", "timeout", "wrong", "error", "accepted", "unsupported", "skipped", "pass")
"""From the worst to the best. Reports sort by this, and a baseline compares by it."""


@dataclass(frozen=True)
class CaseScore:
    """How one case came out in one runtime."""

    name: str
    status: str
    """One of "pass", "wrong", "error", "crash", "timeout", "unsupported", "accepted", "skipped"."""
    stage: str | None = None
    """Where it was decided, such as "load", "run" or "compare"."""
    message: str = ""
    max_error: float | None = None
    """The largest absolute error, if outputs were compared and it is finite."""
    seconds: float = 0.0
    operators: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    opset: int | None = None
    arguments: tuple[str, ...] = ()
    """The words after `onnxforge test` that choose this case alone. They are not quoted."""
    model: Path | None = None
    """The model's file, unless it was built on the way."""
    baseline: str | None = None
    """The status that the baseline gives it, if there is a baseline."""
    failed: bool = False
    """Whether it fails the run: by its status, or with a baseline by being worse than that."""

    @property
    def worsened(self) -> bool:
        """Whether it did worse than the baseline says."""
        return self.baseline is not None and is_worse(self.status, self.baseline)

    @property
    def improved(self) -> bool:
        """Whether it ran, and did better than the baseline says."""
        if self.baseline is None or self.status == "skipped":
            return False
        return is_worse(self.baseline, self.status)

    def to_json(self) -> dict[str, object]:
        """The case as `test --json` gives it."""
        return {
            "name": self.name,
            "status": self.status,
            "stage": self.stage,
            "max_error": self.max_error,
            "message": self.message,
            "failed": self.failed,
            "baseline": self.baseline,
            "operators": list(self.operators),
            "dtypes": list(self.dtypes),
            "opset": self.opset,
            "seconds": round(self.seconds, 4),
        }


@dataclass(frozen=True)
class RuntimeScore:
    """How all cases came out in one runtime."""

    name: str
    version: str
    cases: tuple[CaseScore, ...]

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each status that occurs, the worst first."""
        counts = Counter(case.status for case in self.cases)
        return {status: counts[status] for status in STATUSES if counts[status]}

    def to_json(self) -> dict[str, object]:
        """The runtime as `test --json` gives it."""
        return {
            "name": self.name,
            "version": self.version,
            "counts": self.counts,
            "cases": [case.to_json() for case in self.cases],
        }


@dataclass(frozen=True)
class SuiteResult:
    """How each runtime did."""

    runtimes: tuple[RuntimeScore, ...]
    problems: tuple[str, ...] = ()
    """What could not be tried: a recipe that failed, or a target whose cases were all skipped."""
    warnings: tuple[str, ...] = ()
    interrupted: bool = False

    @property
    def passed(self) -> bool:
        """Whether everything was tried, and no case failed."""
        failed = any(case.failed for runtime in self.runtimes for case in runtime.cases)
        return not (failed or self.problems or self.interrupted)

    def to_json(self) -> dict[str, object]:
        """The result as `test --json` gives it."""
        return {
            "passed": self.passed,
            "interrupted": self.interrupted,
            "problems": list(self.problems),
            "warnings": list(self.warnings),
            "runtimes": [runtime.to_json() for runtime in self.runtimes],
        }


def is_worse(status: str, other: str) -> bool:
    """Tell whether `status` is worse than `other`."""
    return STATUSES.index(status) < STATUSES.index(other)

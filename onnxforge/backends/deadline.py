"""The end of `--max-time`, which also cuts short the run of a model."""

import math
import time
from collections.abc import Callable

from onnxforge.backends.runner import Runner
from onnxforge.backends.verdict import Verdict
from onnxforge.errors import ForgeError

_LEAST_SECONDS = 0.01


class OutOfTimeError(Exception):
    """A deadline has passed."""


def check_max_time(seconds: float | None) -> None:
    """Refuse a `--max-time` that nothing could meet."""
    if seconds is not None and not seconds > 0:
        raise ForgeError(f"--max-time must be more than 0 seconds, not {seconds:g}")


class Deadline:
    """A moment `seconds` from now, or by default never. It holds in forked workers too."""

    def __init__(self, seconds: float | None = None) -> None:
        self._end = time.monotonic() + (math.inf if seconds is None else seconds)

    @property
    def left(self) -> float:
        """The seconds until then, which are negative afterwards."""
        return self._end - time.monotonic()

    @property
    def has_passed(self) -> bool:
        """Whether the time is up."""
        return self.left <= 0

    def check(self) -> None:
        """Raise `OutOfTimeError` if the time is up."""
        if self.has_passed:
            raise OutOfTimeError

    def verdict_in_time(self, runner: Runner, judge: Callable[[], Verdict]) -> Verdict:
        """Call `judge` with the runner's limit cut to the time left. Our timeout is no verdict."""
        self.check()
        limit = runner.time_limit
        shortened = runner.time_limit = min(limit, max(self.left, _LEAST_SECONDS))
        try:
            verdict = judge()
        finally:
            runner.time_limit = limit
        if verdict.status == "timeout" and shortened < limit:
            raise OutOfTimeError
        return verdict

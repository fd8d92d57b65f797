"""A child process that does what may crash or never end, and is started again when it does."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxforge.errors import file_errors

# The child sees the modules that we see, and not those that lie in the working folder.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; import runpy; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


class RequestError(Exception):
    """The request raised an exception in the child, which lives on."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class CrashError(Exception):
    """The child died. The message says how, such as "SIGSEGV"."""


class TimeLimitError(Exception):
    """The child gave no answer in time, and was stopped."""


class Child:
    """Sends requests to `worker`. The process starts with the first of them."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        """Whether a process is there, with what earlier requests left in it."""
        return self._process is not None

    def request(self, method: str, *arguments: Any, seconds: float) -> Any:
        """Return the result of one of the worker's methods."""
        process = self._process = self._process or _start()
        assert process.stdin is not None and process.stdout is not None
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
        timer.start()
        try:
            pickle.dump((method, arguments), process.stdin, protocol=5)
            process.stdin.flush()
            failure, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            status = process.wait()
            self.stop()
            raise (TimeLimitError() if expired.is_set() else CrashError(_ending(status))) from error
        except BaseException:
            # After an interruption, the next answer would belong to this request.
            self.stop()
            raise
        finally:
            timer.cancel()
            timer.join()
        if expired.is_set():
            self.stop()
            raise TimeLimitError
        if failure is not None:
            raise RequestError(failure, result)
        return result

    def stop(self) -> None:
        """End the process, if there is one."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            # Closing flushes what a dead child can no longer read.
            with suppress(OSError), process:
                pass


def _start() -> subprocess.Popen[bytes]:
    worker = Path(__file__).parents[1] / "backends" / "worker.py"
    with file_errors("start", sys.executable):
        return subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, str(worker), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ},
        )


def _ending(status: int) -> str:
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"exit status {status}"

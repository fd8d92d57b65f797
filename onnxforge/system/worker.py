"""A process that does what may crash or never end, and is started again when it does.

Requests and answers are pickles on a channel of their own, which no printing can reach.
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from multiprocessing import connection
from typing import Any, NoReturn

from onnxforge import progress
from onnxforge.errors import ForgeError, file_errors
from onnxforge.system import memory
from onnxforge.wording import describe_size

WorkerSession = Callable[[], AbstractContextManager[Callable[[Any], Any]]]
"""Entered once in each process. It gives the function that answers a request."""

POLL_SECONDS = 0.5

_MEMORY_POLL_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1
# A new interpreter sees the modules that we see, and not those that lie in the working folder.
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as w; w._main(sys.argv[1])"


class WorkerLostError(Exception):
    """A worker gave no answer, and its process is gone."""


class CrashError(WorkerLostError):
    """The process died. The message says how, such as "SIGSEGV" or "exit status 3"."""

    def __init__(self, status: int) -> None:
        self.status = status
        self.signal = next((item.name for item in signal.Signals if item == -status), None)
        super().__init__(self.signal or f"exit status {status}")


class TimeLimitError(WorkerLostError):
    """The process gave no answer in time, and was stopped."""


class MemoryLimitError(WorkerLostError):
    """The process and its programs held too much memory, and were stopped."""


class Worker:
    """Answers one request at a time. The process starts with the first, and ends with ours."""

    def __init__(
        self, session: WorkerSession, *, isolated: bool = False, memory_limit: float | None = None
    ) -> None:
        """An `isolated` worker prints nothing, and the programs that it starts stop with it.

        Together they may hold `memory_limit` bytes, by default most of what is free.
        """
        self._memory_limit = memory_limit
        self._next_memory_check = 0.0
        self._first_held = 0
        self._session = session
        self._isolated = isolated
        self._deadline: float | None = None  # None while no answer is due.
        self.process: _ForkedProcess | subprocess.Popen[bytes] | None = None
        self.channel: Any = None

    def start(self, *, fork: bool = True) -> None:
        """Start the process: a copy of ours, or a new interpreter, for a session that pickles."""
        self.channel, theirs = connection.Pipe()
        # Linux ties the signal for a parent's death to the thread that started the process.
        by_main_thread = threading.current_thread() is threading.main_thread()
        setup = (self._session, self._isolated, os.getpid(), by_main_thread)
        with theirs, file_errors("start", sys.executable):
            if fork:
                self.process = _ForkedProcess(lambda: _serve(theirs, *setup))
            else:
                self.channel.send(setup)
                self.process = _new_interpreter(theirs.fileno())

    def call(self, request: object, seconds: float = math.inf) -> Any:
        """Return the answer to a request. See `receive` for what is raised."""
        try:
            self.send(request, seconds)
            return self.receive()
        finally:
            if self._deadline is not None:
                self.stop()  # After an interruption, the next answer would belong to this request.

    def send(self, request: object, seconds: float = math.inf) -> None:
        """Hand over a request, whose answer is due within `seconds`."""
        message = pickle.dumps(request, protocol=5)
        if self.process is None:
            self.start()
        self._deadline = time.monotonic() + seconds
        with suppress(ConnectionError):  # `receive` says how the process died.
            self.channel.send_bytes(message)

    @property
    def is_lost(self) -> bool:
        """Whether the process has died, or is past its time limit."""
        assert self.process is not None and self._deadline is not None
        return self.process.poll() is not None or time.monotonic() > self._deadline

    def receive(self) -> Any:
        """Wait for the answer. Raise `WorkerLostError`, or the `ForgeError` that it raised."""
        assert self.process is not None and self._deadline is not None
        # A process that it started may keep the channel open after it has died.
        pause = _MEMORY_POLL_SECONDS if self._isolated else POLL_SECONDS
        while not self._has_answer(max(0, min(pause, self._deadline - time.monotonic()))):
            if self.is_lost and not self.channel.poll():
                is_alive = self.process.poll() is None
                status = self.stop()
                raise TimeLimitError if is_alive else CrashError(status)
            if self._isolated:
                self._check_memory(self.process.pid)
        try:
            answer = pickle.loads(self.channel.recv_bytes())
        except (EOFError, OSError) as error:
            raise CrashError(self.stop()) from error
        self._deadline = None
        if isinstance(answer, ForgeError):
            raise answer
        return answer

    @property
    def is_bloated(self) -> bool:
        """Whether it has grown halfway to its memory limit, which would cost the next request."""
        if self.process is None or time.monotonic() < self._next_memory_check:
            return False
        self._next_memory_check = time.monotonic() + _MEMORY_POLL_SECONDS
        held = memory.held_by_process(self.process.pid)
        self._first_held = self._first_held or held
        return 2 * held - self._first_held > (self._memory_limit or memory.default_limit(held))

    def _check_memory(self, group: int) -> None:
        held = memory.held_by_group(group)
        if held > (self._memory_limit or memory.default_limit(held)):
            self.stop()
            limit = self._memory_limit
            raise MemoryLimitError(
                f"out of memory: over {describe_size(int(limit))}" if limit else "out of memory"
            )

    def _has_answer(self, seconds: float) -> bool:
        if sys.platform != "linux":
            return bool(self.channel.poll(seconds))
        waiting = select.poll()  # The channel's own `poll` takes ten times as long.
        waiting.register(self.channel.fileno(), select.POLLIN)
        return bool(waiting.poll(1000 * seconds))

    def stop(self) -> int:
        """End the process, if there is one, and return its exit status."""
        process, self.process = self.process, None
        is_busy, self._deadline = self._deadline is not None, None
        if process is None:
            return 0
        with self.channel:
            if self._isolated and sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError):  # Its group is empty.
                    os.killpg(process.pid, signal.SIGKILL)
            if is_busy or self._isolated:
                process.kill()
            else:
                with suppress(ConnectionError):
                    self.channel.send_bytes(b"")  # It leaves its session, and exits.
            return process.wait()


class _ForkedProcess:
    """A copy of this process, with the methods of `subprocess.Popen` that a worker needs.

    multiprocessing's own would refuse to start within a worker of the caller's pool.
    """

    def __init__(self, main: Callable[[], NoReturn]) -> None:
        self._status: int | None = None
        _flush()  # What is still buffered would be printed by the copy as well.
        with warnings.catch_warnings():
            # Python warns of any other thread, also of numpy's, which are made to be forked.
            warnings.simplefilter("ignore", DeprecationWarning)
            # Ctrl-C must not unwind our stack in the copy.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                self.pid = os.fork()
                if self.pid == 0:
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if self.pid == 0:
            main()

    def poll(self, flags: int | None = None) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG if flags is None else flags)
            except ChildProcessError:  # Where SIGCHLD is ignored, the system keeps no status.
                pid, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def wait(self) -> int:
        return self.poll(0) or 0

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _new_interpreter(handle: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", _BOOTSTRAP, str(handle), *map(str, sys.path)]
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, close_fds=False)
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, pass_fds=[handle])


def _main(handle: str) -> NoReturn:
    """The program of a new interpreter."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    channel = getattr(connection, "PipeConnection", connection.Connection)(int(handle))
    _serve(channel, *channel.recv())


def _serve(
    channel: Any, session: WorkerSession, isolated: bool, parent: int, by_main_thread: bool
) -> NoReturn:
    status = 1
    try:
        _end_with(parent, by_main_thread)
        _leave_streams(isolated)
        gc.freeze()  # A search for cycles would copy every page that a fork shares.
        with progress.shown_by(None), session() as answer_to:
            while message := channel.recv_bytes():
                try:
                    answer = answer_to(pickle.loads(message))
                except ForgeError as error:
                    answer = error
                channel.send_bytes(pickle.dumps(answer, protocol=5))
        status = 0
    except (EOFError, ConnectionError):
        pass  # The parent is gone.
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def _end_with(parent: int, by_main_thread: bool) -> None:
    """A request may run for ever, and a parent that is killed cannot stop it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    if sys.platform == "linux" and by_main_thread:
        # Unlike a thread, this also works while compiled code holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        parent = os.getppid() if sys.platform == "win32" else parent  # A launcher lies between.
        threading.Thread(target=watch, daemon=True).start()


def _leave_streams(isolated: bool) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2) if isolated else (0,):
        os.dup2(nowhere, descriptor)
    if isolated:
        sys.stdout = sys.stderr = os.fdopen(nowhere, "w", errors="replace")
        faulthandler.disable()
        if sys.platform != "win32":
            import resource

            os.setpgid(0, 0)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is a result, not a file.


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # It may be missing or closed.
            stream.flush()

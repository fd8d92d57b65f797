"""Ctrl-C and polite kills: holds them back for a moment, or has a kill clean up first."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Let a short block finish before Ctrl-C or a polite kill takes effect."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _frame: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for pending in received:
            signal.raise_signal(pending)


class _Termination:
    """Handles SIGTERM as Ctrl-C, but only once: `timeout` sends it twice."""

    received = False

    def __call__(self, _number: int, _frame: FrameType | None) -> None:
        if not self.received:
            self.received = True
            raise KeyboardInterrupt


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Have SIGTERM stop the block as Ctrl-C does, and only then end the process."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    termination = _Termination()
    signal.signal(signal.SIGTERM, termination)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if termination.received:
            signal.raise_signal(signal.SIGTERM)


def _terminate_at_once() -> None:
    """A worker has nothing to save, and may be deep in compiled code."""
    if isinstance(signal.getsignal(signal.SIGTERM), _Termination):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_terminate_at_once)

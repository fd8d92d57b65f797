"""Keeps a user's code from ending our process in silence, with an exit status of its choice."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def abrupt_exit_raises() -> Iterator[None]:
    """Have `os._exit` raise SystemExit in this process. A child that the code forks may use it."""
    real_exit, process = os._exit, os.getpid()

    def guarded_exit(status: int) -> NoReturn:
        if os.getpid() != process:
            real_exit(status)
        raise SystemExit(f"os._exit({status}) was called")

    os._exit = guarded_exit
    try:
        yield
    finally:
        os._exit = real_exit

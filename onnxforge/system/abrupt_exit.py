"""Keeps a user's code from ending our process in silence, with an exit status of its choice."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NoReturn

_ExitHandler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FAILED = 1
_real_exit = os._exit


@contextmanager
def abrupt_exit_raises(culprit: str) -> Iterator[None]:
    """Have `os._exit` raise SystemExit in this process. A child that the code forks may use it.

    C's `exit` cannot be turned back, so it names the `culprit` and ends with a failure.
    """
    outer_exit, process = os._exit, os.getpid()

    def guarded_exit(status: int) -> NoReturn:
        if os.getpid() != process:
            outer_exit(status)
        raise SystemExit(f"os._exit({status}) was called")

    os._exit = guarded_exit
    try:
        with _c_exit_fails(culprit):
            yield
    finally:
        os._exit = outer_exit


@contextmanager
def _c_exit_fails(culprit: str) -> Iterator[None]:
    if (libc := _glibc()) is None:
        yield
        return
    process, is_over = os.getpid(), False

    def fail(_: object) -> None:
        if not is_over and os.getpid() == process:
            with suppress(OSError):
                os.write(2, f"error: compiled code ended the process in {culprit!r}\n".encode())
            _real_exit(_FAILED)

    # Unlike one of `atexit`, this handler can be taken back: by running it, under its own key.
    handler = _ExitHandler(fail)
    key = ctypes.cast(handler, ctypes.c_void_p)
    libc.__cxa_atexit(handler, None, key)
    try:
        yield
    finally:
        is_over = True
        libc.__cxa_finalize(key)


@cache
def _glibc() -> ctypes.CDLL | None:
    """Another C library may keep a handler, and call it when Python is gone."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return libc if hasattr(libc, "gnu_get_libc_version") else None

"""Runs numbered tasks in forked processes, so that recipes never have to be pickled."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

from onnxforge import progress
from onnxforge.errors import ForgeError

T = TypeVar("T")

_TICK_SECONDS = 0.5


def run_tasks(
    session: Callable[[], AbstractContextManager[Callable[[int], T]]],
    count: int,
    processes: int,
    on_crash: Callable[[int, str], T],
) -> Generator[tuple[int, T], None, None]:
    """Yield each number below `count` with its result, in the order in which they finish.

    Each process enters `session` once, which gives the function that does a task. A `ForgeError`
    from that function ends the run. Where processes cannot be forked, tasks run one by one.
    `processes` is 0 for one on each core.
    """
    processes = processes or os.cpu_count() or 1
    if min(processes, count) <= 1 or "fork" not in multiprocessing.get_all_start_methods():
        with session() as task:
            for number in range(count):
                yield number, task(number)
        return
    pool = _Pool(session, count, on_crash)
    try:
        yield from pool.run(min(processes, count))
    finally:
        pool.stop()


class _Pool(Generic[T]):
    def __init__(
        self,
        session: Callable[[], AbstractContextManager[Callable[[int], T]]],
        count: int,
        on_crash: Callable[[int, str], T],
    ) -> None:
        self._session = session
        self._on_crash = on_crash
        self._waiting = iter(range(count))
        self._workers: dict[Any, BaseProcess] = {}
        self._busy: dict[Any, int] = {}

    def run(self, processes: int) -> Iterator[tuple[int, T]]:
        for _ in range(processes):
            self._assign(self._start())
        with progress.task("Waiting", 0) as tick:
            while self._busy:
                for pipe in wait(list(self._busy), _TICK_SECONDS):
                    yield self._collect(pipe)
                tick(0)

    def stop(self) -> None:
        for pipe, worker in self._workers.items():
            if pipe in self._busy:
                worker.kill()
            worker.join()
            pipe.close()

    def _start(self) -> Connection:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        sys.stdout.flush()  # What is still buffered would be printed by the child as well.
        worker = context.Process(target=_serve, args=(self._session, theirs))
        worker.start()
        theirs.close()
        self._workers[ours] = worker
        self._busy[ours] = -1
        return ours

    def _assign(self, pipe: Connection) -> None:
        number = next(self._waiting, None)
        pipe.send(number)
        if number is None:
            del self._busy[pipe]
        else:
            self._busy[pipe] = number

    def _collect(self, pipe: Any) -> tuple[int, T]:
        number = self._busy[pipe]
        try:
            result = pipe.recv()
        except (EOFError, ConnectionError):
            del self._busy[pipe]
            self._workers[pipe].join()
            result = self._on_crash(number, _describe_exit(self._workers[pipe].exitcode or 0))
            pipe = self._start()
        if isinstance(result, ForgeError):
            raise result
        self._assign(pipe)
        return number, result


def _serve(
    session: Callable[[], AbstractContextManager[Callable[[int], object]]], pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with progress.shown_by(None), session() as task:
        while (number := pipe.recv()) is not None:
            try:
                pipe.send(task(number))
            except ForgeError as error:
                pipe.send(error)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"its process was ended by {signal.Signals(-code).name}"
    return f"its process exited with status {code}"

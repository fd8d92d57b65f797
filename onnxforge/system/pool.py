"""Spreads tasks over forked workers, so that what does the work never has to be pickled."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, ExitStack
from multiprocessing.connection import wait
from typing import TypeVar

from onnxforge import progress
from onnxforge.system.worker import POLL_SECONDS, Worker, WorkerLostError

_Work = TypeVar("_Work")
_Answer = TypeVar("_Answer")


def run_tasks(
    session: Callable[[], AbstractContextManager[Callable[[_Work], _Answer]]],
    tasks: Iterable[_Work],
    processes: int,
    on_loss: Callable[[_Work, WorkerLostError], _Answer],
    time_limit: float = math.inf,
) -> Generator[tuple[_Work, _Answer], None, None]:
    """Yield each task with its answer, in the order in which they finish.

    Each process enters `session` once, which gives the function that does a task. A `ForgeError`
    from that function ends the run. A task that kills its worker, or takes more than `time_limit`
    seconds, is answered by `on_loss`. Tasks and answers are pickled, and `tasks` may be endless.

    `processes` is 0 for one on each core. With one process and no time limit, or where processes
    cannot be forked, the tasks run in this process, and nothing stops them.
    """
    processes = processes or os.cpu_count() or 1
    if (processes <= 1 and time_limit == math.inf) or not hasattr(os, "fork"):
        with session() as answer_to:
            for task in tasks:
                yield task, answer_to(task)
        return
    waiting = iter(tasks)
    idle = [Worker(session) for _ in range(processes)]
    busy: dict[Worker, _Work] = {}
    with ExitStack() as stack, progress.task("Waiting", 0) as tick:
        for worker in idle:
            stack.callback(worker.stop)
        while True:
            for worker, task in zip(list(idle), waiting, strict=False):
                worker.send(task, time_limit)
                idle.remove(worker)
                busy[worker] = task
            if not busy:
                return
            ready = wait([worker.channel for worker in busy], min(POLL_SECONDS, time_limit))
            for worker in [each for each in busy if each.channel in ready or each.is_lost]:
                task = busy.pop(worker)
                try:
                    answer = worker.receive()
                except WorkerLostError as error:
                    answer = on_loss(task, error)
                idle.append(worker)
                yield task, answer
            tick(0)

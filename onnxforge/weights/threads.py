"""Computes the next pieces of a large tensor while the last ones are being written."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from onnxforge.model.payloads import Buffer

# Below this size, starting a thread costs more than it saves.
_WORTH_A_THREAD = 1 << 23
# Pieces that are handed over at once, since each handover wakes a thread.
_BATCH = 8


def computed_ahead(pieces: Iterator[Buffer], size: int) -> Iterator[Buffer]:
    """Yield `pieces`, which come to `size` bytes, working on them in a second thread."""
    _keep_freed_memory()
    if size < _WORTH_A_THREAD or _processors() < 2:
        yield from pieces
        return

    def next_batch() -> list[Buffer]:
        return list(itertools.islice(pieces, _BATCH))

    with ThreadPoolExecutor(max_workers=1) as worker:
        coming = worker.submit(next_batch)
        while batch := coming.result():
            coming = worker.submit(next_batch)
            yield from batch


@functools.cache
def _keep_freed_memory() -> None:
    """Stop the allocator from giving each piece back to the system, to fault it in again.

    glibc holds on to twice the largest block that was ever freed. This one is never touched.
    """
    np.empty(1 << 24, np.uint8)


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

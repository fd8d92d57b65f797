"""Prepares the allocator for work that makes and frees one block after another."""

import functools

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """Stop the allocator from giving each block back to the system, to fault it in again.

    glibc holds on to twice the largest block that was ever freed. This one is never touched.
    """
    np.empty(1 << 24, np.uint8)

"""The N:M kernel: which values of a block survive, given their magnitudes.

A block is a flat run of whole slabs. A slab is M consecutive positions of the pruned axis with
everything behind that axis, so the members of a group lie `stride` elements apart.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError

# Comparing all pairs of a group beats sorting it up to about this size.
_LARGEST_COMPARED_GROUP = 64
_LARGEST_GROUP = 65_536
# From this stride on, numpy spends more time within a slab than in getting to the next.
_LONG_STRIDE = 1024


@dataclass(frozen=True)
class SparsityPattern:
    """N:M sparsity: at most `kept` values in every `group` are not zero."""

    kept: int
    group: int

    @classmethod
    def parse(cls, text: str) -> SparsityPattern:
        """Read a pattern such as `2:4`."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*:\s*(\d{1,9})\s*", text, re.ASCII)
        if match is None or not 0 < int(match[1]) < int(match[2]) <= _LARGEST_GROUP:
            raise ForgeError(
                f"{text!r} is not a sparsity pattern. Write N:M, such as 2:4, to keep N values "
                f"of every M, with 0 < N < M <= {_LARGEST_GROUP}."
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.kept}:{self.group}"


TWO_OF_FOUR = SparsityPattern(2, 4)


def survivors(magnitudes: NDArray[Any], pattern: SparsityPattern, stride: int) -> NDArray[np.bool_]:
    """Mark the N largest of each group. Among equals, the later one survives."""
    if pattern.group > _LARGEST_COMPARED_GROUP:
        return _survivors_by_sorting(magnitudes, pattern, stride)
    # An element starts out beating all that come before it in its group, and each pair in which
    # the earlier one is larger moves a win.
    wins = _positions(pattern.group, stride, magnitudes.size).copy()
    compare = _compare_within_slabs if stride >= _LONG_STRIDE else _compare_across_slabs
    compare(magnitudes, wins, pattern.group, stride)
    return wins >= pattern.group - pattern.kept


def _compare_within_slabs(
    magnitudes: NDArray[Any], wins: NDArray[np.int8], group: int, stride: int
) -> None:
    """Shift each slab against itself, which compares only what must be."""
    slabs, tally = magnitudes.reshape(-1, group * stride), wins.reshape(-1, group * stride)
    for shift in range(stride, group * stride, stride):
        upset = (slabs[:, :-shift] > slabs[:, shift:]).view(np.int8)
        tally[:, :-shift] += upset
        tally[:, shift:] -= upset


def _compare_across_slabs(
    magnitudes: NDArray[Any], wins: NDArray[np.int8], group: int, stride: int
) -> None:
    """Shift the whole block against itself: twice the pairs, but in one contiguous run."""
    position = _positions(group, stride, magnitudes.size)
    for distance in range(1, group):
        shift = distance * stride
        upset = magnitudes[:-shift] > magnitudes[shift:]
        upset &= position[:-shift] < group - distance
        wins[:-shift] += upset.view(np.int8)
        wins[shift:] -= upset.view(np.int8)


def fits(nonzero: NDArray[np.bool_], pattern: SparsityPattern, stride: int) -> bool:
    """Whether no group has more than N values that are not zero."""
    if np.count_nonzero(nonzero) * pattern.group > nonzero.size * pattern.kept:
        return False
    groups = nonzero.view(np.uint8).reshape(-1, pattern.group, stride)
    if pattern.group > _LARGEST_COMPARED_GROUP:
        counts = groups.sum(axis=1)
    else:
        counts = functools.reduce(np.add, groups.transpose(1, 0, 2))
    return bool(counts.max() <= pattern.kept)


def too_many_nonzero(rows: NDArray[Any], pattern: SparsityPattern) -> NDArray[np.bool_]:
    """Mark the rows that cannot have the pattern, however their values are grouped."""
    counts = np.count_nonzero(rows, axis=1)
    return np.asarray(counts * pattern.group > rows.shape[1] * pattern.kept)


@functools.lru_cache(maxsize=8)
def _positions(group: int, stride: int, size: int) -> NDArray[np.int8]:
    """Each element's position within its group."""
    slab = np.arange(group, dtype=np.int8).repeat(stride)
    return np.tile(slab, size // slab.size)


def _survivors_by_sorting(
    magnitudes: NDArray[Any], pattern: SparsityPattern, stride: int
) -> NDArray[np.bool_]:
    groups = magnitudes.reshape(-1, pattern.group, stride)
    largest = np.argsort(groups, axis=1, kind="stable")[:, -pattern.kept :]
    keep = np.zeros(groups.shape, np.bool_)
    np.put_along_axis(keep, largest, True, axis=1)
    return keep.reshape(-1)

"""Seeds many PCG64 streams at once, which numpy takes longer to do than to draw a small tensor."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

# `SeedSequence.generate_state` hashes each word of its pool with two neighbours of this series.
# numpy promises that a seed keeps its stream, so they cannot change.
_HASHES = np.array([0x8B51F9DD * 0x58F38DED**n % 2**32 for n in range(9)], np.uint32)


class _State(ISeedSequence):
    """The four words that PCG64 asks a seed for."""

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint64) -> NDArray[np.uint64]:
        return self._words


def pcg64_streams(seeds: Iterable[Any]) -> Iterator[np.random.PCG64]:
    """Yield what `np.random.PCG64(seed)` gives for each of the seeds."""
    pools = np.array([np.random.SeedSequence(seed).pool for seed in seeds])
    words = (np.tile(pools, 2) ^ _HASHES[:-1]) * _HASHES[1:]
    words ^= words >> 16
    state: Any
    for state in map(_State, words.view(np.uint64)):
        yield np.random.PCG64(state)

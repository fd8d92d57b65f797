"""Stacks small weights that are alike, since a call of numpy costs more than the work on one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxforge.weights.analysis import Weight

# Few enough that a batch and its temporaries stay in the cache.
BATCH_ELEMENTS = 1 << 16


class Batch(NamedTuple):
    """Weights of one dtype and shape, with a row of values for each."""

    weights: list[Weight]
    rows: NDArray[Any]


def small_batches(weights: Iterable[tuple[Weight, Hashable]]) -> Iterator[Batch]:
    """Batch the weights that come with equal keys, leaving out those that are not small and plain.

    A plain one is a dense tensor of real numbers, of whole bytes each, inside the proto.
    """
    pending: dict[Hashable, dict[Weight, bytes]] = {}
    for weight, key in weights:
        stored, dtype = weight.stored, weight.stored.dtype
        if dtype is None or dtype.bits < 8 or dtype.kind == "complex" or stored.sparse is not None:
            continue
        if (data := stored.small_data()) is None:
            continue
        kind = stored.data_type, stored.dims, key
        alike = pending.setdefault(kind, {})
        alike[weight] = data
        if len(alike) * stored.count >= BATCH_ELEMENTS:
            yield _stacked(pending.pop(kind))
    yield from map(_stacked, pending.values())


def _stacked(alike: dict[Weight, bytes]) -> Batch:
    weights = list(alike)
    assert weights[0].stored.dtype is not None
    values = np.frombuffer(b"".join(alike.values()), weights[0].stored.dtype.numpy)
    return Batch(weights, values.reshape(len(weights), -1))

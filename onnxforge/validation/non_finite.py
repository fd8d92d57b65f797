"""Traces an output that holds NaN or an infinity back to the node that first made it so."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onnxforge.model.outline import Body, Node
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.runtime_values import RuntimeValue, tensors_in

NAN, INFINITY = "NaN", "an infinity"


def non_finite(value: RuntimeValue) -> str | None:
    """Say what a value holds that is not finite. NaN counts before an infinity."""
    found = None
    for array in tensors_in(value):
        if dtype_of(array.dtype).kind not in ("float", "complex"):
            continue
        with np.errstate(invalid="ignore"):
            if not np.isfinite(array).all():
                if np.isnan(array).any():
                    return NAN
                found = INFINITY
    return found


def origin(main: Body, output: str, values: Mapping[str, RuntimeValue]) -> tuple[Node | None, str]:
    """Return the first value on the way to `output` that is not finite, with its node.

    Only what reaches the output counts, so the infinities of a mask that a Softmax absorbs do not.
    """
    name, seen = output, set()
    while (node := main.definitions.get(name)) and node not in seen:
        seen.add(node)
        kinds = {read: non_finite(values[read]) for read in node.reads if read in values}
        if not (sources := [read for read, kind in kinds.items() if kind]):
            break
        name = min(sources, key=lambda read: (kinds[read] != NAN, _place(main, read)))
    return node, name


def _place(main: Body, name: str) -> int:
    return producer.index if (producer := main.definitions.get(name)) else -1

"""Passes that make the numbers plainer, and take weights out of the model."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.model.edits import GraphEdits
from onnxforge.model.outline import Outline
from onnxforge.reduce.candidate import Candidate, facts_of
from onnxforge.reduce.search import Reducer
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import element_count

_MOST_READABLE_ITEMS = 32
# Past this, plainer numbers help no reader, and each try would copy the weights.
_MOST_EDITED_ITEMS = 2**20


def simplify_values(reducer: Reducer) -> None:
    """Make floats 1 or, where the failure needs more than that, whole or short numbers."""
    for simplify in (np.ones_like, np.round, partial(np.round, decimals=2)):
        base = reducer.best
        plainer = {}
        for name, array in _small_tensors(base).items():
            if dtype_of(array.dtype).kind == "float":
                with np.errstate(all="ignore"):
                    plain = np.asarray(simplify(array.astype(np.float64))).astype(array.dtype)
                if plain.tobytes() != array.tobytes():
                    plainer[name] = plain
        reducer.apply_most(list(plainer.items()), partial(_with_values, base))


def _small_tensors(base: Candidate) -> dict[str, NDArray[Any]]:
    arrays: dict[str, Any] = {}
    for tensor in base.model.proto.graph.initializer:
        if element_count(tensor) <= _MOST_EDITED_ITEMS:
            with suppress(ForgeError):  # A weight is damaged, which may be the very fault.
                arrays[tensor.name] = base.model.array(tensor)
    arrays |= base.inputs
    return {
        name: value
        for name, value in arrays.items()
        if isinstance(value, np.ndarray) and value.size <= _MOST_EDITED_ITEMS
    }


def _with_values(base: Candidate, changes: list[tuple[str, NDArray[Any]]]) -> Candidate:
    candidate = base.edited()
    arrays = dict(changes)
    for tensor in candidate.model.proto.graph.initializer:
        if tensor.name in arrays and tensor.name not in base.inputs:
            tensor.CopyFrom(candidate.tensor(tensor.name, arrays.pop(tensor.name)))
    candidate.inputs |= arrays
    return candidate


def feed_weights(reducer: Reducer) -> None:
    """Turn the weights that could not shrink into inputs, so that the model can be read."""
    base = reducer.best
    weights = {
        name: array
        for name, array in _small_tensors(base).items()
        if name not in base.inputs and array.size > _MOST_READABLE_ITEMS
    }

    def fed(names: list[str]) -> Candidate:
        candidate = base.edited(same_values=True)
        edits = GraphEdits(Outline.of(candidate.model.proto))
        for name in names:
            edits.make_input(edits.outline.main, name, facts_of(weights[name]).to_type())
            candidate.inputs[name] = weights[name]
        edits.apply()
        return candidate

    reducer.apply_most(list(weights), fed)

"""The sizes and inputs of an architecture's data sets."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from onnxforge import Graph
from onnxforge.architectures.net import ModelBuild

_Resize = Mapping[str, Callable[[int], int]]
"""By a pattern for the name of an axis: its size, from that in the first data set."""

# The sides differ, and leave remainders after strides. Not every model takes such an image.
_LARGER: _Resize = {
    r"\w*batch_size": lambda size: size + 1,
    r"\w*sequence_length": lambda size: size + max(6, size // 3),
    "height": lambda size: size + 5,
    "width": lambda size: size + 18,
}
# One step of decoding for one text, where an axis of 1 invites a wrong broadcast.
_SINGLE: _Resize = {r"\w*batch_size": lambda size: 1}
_STEP = {
    "past_sequence_length": "sequence_length",
    "past_decoder_sequence_length": "decoder_sequence_length",
}


class ExampleInputs(NamedTuple):
    """What a recipe fixes of one data set. The other inputs are seeded."""

    values: dict[str, NDArray[Any]]
    dims: dict[str, int]


def further_axes(first: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Yield the size of every axis for each further data set."""
    for resize in (_LARGER, _SINGLE):
        yield {
            name: next((f(size) for key, f in resize.items() if re.fullmatch(key, name)), size)
            for name, size in first.items()
        }


def example_inputs(
    job: ModelBuild, graph: Graph, axes: Mapping[str, int], *, further: bool = False
) -> ExampleInputs:
    """Return one model's inputs at these sizes."""
    names = [axis for value in graph.inputs for axis in value.shape if isinstance(axis, str)]
    dims = {name: axes[name] for name in names}
    if further:
        if dims.get("batch_size") == 1:
            dims |= {new: 1 for past, new in _STEP.items() if past in dims and new in dims}
        for name in dims:
            if len(terms := name.split(" + ")) > 1 and all(term in axes for term in terms):
                dims[name] = sum(dims.get(term, axes[term]) for term in terms)
    values = {}
    for value in graph.inputs:
        # Seeded token types are not all zero, and seeded positions go on from the cache.
        is_seeded = further and value.name.endswith(("token_type_ids", "position_ids"))
        if value.name in job.examples and not is_seeded:
            shape = tuple(dims.get(axis, axis) for axis in value.shape)
            values[value.name] = job.examples[value.name](shape)
    return ExampleInputs(values, dims)

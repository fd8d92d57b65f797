"""The sizes and inputs of an architecture's data sets."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from onnxforge import Graph
from onnxforge.architectures.net import ModelBuild, check_table
from onnxforge.system.limits import MAX_COMPUTED_ITEMS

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


def axes_of(graph: Graph) -> list[str]:
    """The symbolic axes of a model's inputs."""
    return [axis for value in graph.inputs for axis in value.shape if isinstance(axis, str)]


def with_sums(sizes: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
    """The sizes of the named axes, where one called `a + b` is the sum of those two."""

    def size_of(name: str) -> int:
        terms = name.split(" + ")
        return sum(map(sizes.__getitem__, terms)) if set(terms) <= sizes.keys() else sizes[name]

    return {name: size_of(name) for name in names}


def has_grouped_cache(graph: Graph) -> bool:
    """Whether GroupQueryAttention reads a cache."""
    return any(node.op == "GroupQueryAttention" and node.inputs[3].name for node in graph.nodes)


def example_sets(job: ModelBuild, graph: Graph) -> Iterator[ExampleInputs]:
    """Yield one model's first data set, and then the further ones."""
    names = axes_of(graph)
    first, larger, single = dict(job.axes), *further_axes(job.axes)
    if "batch_size" in names:
        single |= {new: 1 for past, new in _STEP.items() if past in names and new in names}
    if has_grouped_cache(graph):
        # That operator takes several texts only as a prompt, or with one new token each.
        first["past_sequence_length"], larger["sequence_length"] = 0, 1
        single["sequence_length"] = first["sequence_length"]
    yield example_inputs(job, graph, with_sums(first, names))
    further = [with_sums(axes, names) for axes in (larger, single)]
    for dims in further[: 1 if further[0] == further[1] else 2]:
        yield example_inputs(job, graph, dims, seeded=True)


def example_inputs(
    job: ModelBuild, graph: Graph, dims: dict[str, int], *, seeded: bool = False
) -> ExampleInputs:
    """Return one model's inputs at these sizes, without token types and positions if `seeded`."""
    values = {}
    for value in graph.inputs:
        # Seeded token types are not all zero, and seeded positions go on from the cache.
        is_seeded = seeded and value.name.endswith(("token_type_ids", "position_ids"))
        if value.name in job.examples and not is_seeded:
            shape = tuple(dims.get(axis, axis) for axis in value.shape)
            check_table(math.prod(shape), f"items in {value.name}", MAX_COMPUTED_ITEMS)
            values[value.name] = job.examples[value.name](shape)
    return ExampleInputs(values, dims)

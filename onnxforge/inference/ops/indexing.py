"""Operators that select or place items by their indices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxforge.inference.attribute_values import FLAG, NOT_NEGATIVE, words
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import Sizes, item_array
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import (
    SCALAR,
    at_least,
    axes_of,
    indices_into,
    like_input,
    rank_at_least,
    scalars,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE, Problem
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within

_INDICES_ALONG_AXIS = indices_into("data[axis]", "indices", "an index of axis {axis}")
_ELEMENTS: list[Row] = [
    axes_of("data"),
    Holds("len(data) == len(indices)", "their ranks must be equal"),
    Holds(
        "at_most(indices, replace(data, axis))",
        "indices may be larger than data only along axis {axis}",
    ),
    _INDICES_ALONG_AXIS,
]
_SCATTER_REDUCTION = {"reduction": words("none add mul", since={"max": 18, "min": 18, "mean": 29})}


def _gathered_items(call: Call, sizes: Sizes) -> Any:
    data, indices = item_array(call.input(0)), call.integers("indices")
    if data is None or not indices:
        return None
    return np.take(data, indices, call.attributes["axis"])


def _coordinates(call: Call) -> Iterator[Problem]:
    """Constant indices of GatherND and ScatterND, whose last axis runs over the axes of data."""
    data, indices = call.input(0), call.input(1)
    if data.shape is None or not indices.contents or not indices.shape:
        return
    first, depth = call.attributes.get("batch_dims", 0), indices.shape[-1]
    assert isinstance(depth, int)  # Contents come only with a known shape.
    for position, item in enumerate(indices.contents):
        axis = first + position % depth
        size = data.shape[axis]
        if isinstance(item, int) and isinstance(size, int) and not -size <= item < size:
            yield Problem(
                INDEX_OUT_OF_RANGE,
                f"{call.quote('indices')} and {call.describe(0)}: {item} is not an index of "
                f"axis {axis}; it must lie in [{-size}, {size - 1}]",
            )


define("Gather", axes_of("data"), _INDICES_ALONG_AXIS, fold=_gathered_items)
define("GatherElements", *_ELEMENTS)
define(
    "GatherND",
    rank_at_least(1, "indices"),
    Let(batch_rank="batch_dims if has(batch_dims) else 0"),
    Within("batch_dims", "0", "len(indices) - 1", "a number of batch axes"),
    Shapes(when="len(data) > batch_rank", indices="[*data[:batch_rank], *_, _]"),
    Holds(
        "indices[-1] <= len(data) - batch_rank",
        "an index has {indices[-1]} coordinates, but data has {len(data) - batch_rank} axes "
        "to index",
    ),
    attributes={"batch_dims": NOT_NEGATIVE},
    check=_coordinates,
)
define("Scatter", *_ELEMENTS, Shapes(updates="[*indices]"))
define(
    "ScatterElements",
    *_ELEMENTS,
    Shapes(updates="[*indices]"),
    attributes=_SCATTER_REDUCTION,
    recover=like_input,
)
define(
    "ScatterND",
    rank_at_least(1, "indices"),
    Holds(
        "indices[-1] <= len(data)",
        "an index has {indices[-1]} coordinates, but data has {len(data)} axes",
    ),
    Shapes(updates="[*indices[:-1] + data[indices[-1]:]]"),
    attributes=_SCATTER_REDUCTION,
    check=_coordinates,
    recover=like_input,
)
define(
    "TensorScatter",
    axes_of("past_cache"),
    Shapes(update="[*replace(past_cache, axis)]", write_indices="[past_cache[0]]"),
    Holds("update[axis] <= past_cache[axis]", "the update is longer than the cache"),
    Within(
        "write_indices",
        "0",
        "past_cache[axis] - update[axis]",
        "a place where the update fits",
        when="mode == 'linear'",
        rule=INDEX_OUT_OF_RANGE,
    ),
    attributes={"mode": words("linear circular")},
)
define("Compress", axes_of("input"), Shapes(condition="[length]"))
define(
    "OneHot",
    Shapes(depth=SCALAR, values="[2]"),
    at_least(1, "depth", "a number of classes"),
    Within("axis", "-len(indices) - 1", "len(indices)", "an axis of the output"),
)
define("Trilu", rank_at_least(2, "input"), scalars("k"), recover=like_input)
define("Unique", axes_of("X"))
define(
    "ReverseSequence",
    rank_at_least(2, "input"),
    Holds("batch_axis != time_axis", "the two axes must differ", rule=ATTRIBUTE_VALUE),
    Let(batch="input[batch_axis]"),
    Shapes(sequence_lens="[batch]"),
    Within("sequence_lens", "0", "input[time_axis]", "the length of a sequence of input"),
    attributes={"batch_axis": FLAG, "time_axis": FLAG},
)

"""Operators that select, place or rearrange items."""

from onnxforge.inference.ops.common import (
    AXES,
    SCALAR,
    Table,
    at_least,
    axes_of,
    each,
    indices_into,
    rank_at_least,
    scalars,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE, OPERAND_VALUE
from onnxforge.inference.rows import BAD_VALUE, Holds, Let, Row, Shapes, Within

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
_SPLIT_SUM = "the parts add up to {sum(items(split))}, but axis {axis} has size {input[axis]}"


def _distinct_axes(rank: str) -> Row:
    return Holds(f"distinct(items(axes), {rank})", "an axis is repeated", rule=BAD_VALUE)


ROWS: Table = {
    "Gather": [axes_of("data"), _INDICES_ALONG_AXIS],
    "GatherElements": _ELEMENTS,
    **each("Scatter ScatterElements", *_ELEMENTS, Shapes(updates="[*indices]")),
    "GatherND": [
        rank_at_least(1, "indices"),
        Let(batch_rank="batch_dims if has(batch_dims) else 0"),
        Within("batch_dims", "0", "len(indices) - 1", "a number of batch axes"),
        Shapes(when="len(data) > batch_rank", indices="[*data[:batch_rank], *_, _]"),
        Holds(
            "indices[-1] <= len(data) - batch_rank",
            "an index has {indices[-1]} coordinates, but data has {len(data) - batch_rank} axes "
            "to index",
        ),
    ],
    "ScatterND": [
        rank_at_least(1, "indices"),
        Holds(
            "indices[-1] <= len(data)",
            "an index has {indices[-1]} coordinates, but data has {len(data)} axes",
        ),
        Shapes(updates="[*indices[:-1] + data[indices[-1]:]]"),
    ],
    "TensorScatter": [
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
    ],
    "Compress": [axes_of("input"), Shapes(condition="[length]")],
    "OneHot": [
        Shapes(depth=SCALAR, values="[2]"),
        at_least(1, "depth", "a number of classes"),
        Within("axis", "-len(indices) - 1", "len(indices)", "an axis of the output"),
    ],
    "Reshape": [Shapes(shape="[rank]"), at_least(-1, "shape")],
    "Expand": [
        Shapes(shape="[rank]"),
        at_least(0, "shape"),
        Holds("broadcast(input, items(shape))", "the input does not broadcast to that shape"),
    ],
    "ConstantOfShape": [Shapes(input="[rank]"), at_least(0, "input")],
    "Tile": [Shapes(repeats="[len(input)]"), at_least(0, "repeats", "a count")],
    "Flatten": [Within("axis", "-len(input)", "len(input)", "a place to cut the axes of input")],
    "Squeeze": [Shapes(axes=AXES), axes_of("data", "axes")],
    "Unsqueeze": [
        Shapes(axes=AXES),
        Let(rank="len(data) + len(items(axes))"),
        Within("axes", "-rank", "rank - 1", "an axis of the output"),
        _distinct_axes("rank"),
    ],
    "Transpose": [
        Holds("len(perm) == len(data)", "perm must name each axis once", rule=ATTRIBUTE_VALUE),
        Within("perm", "0", "len(perm) - 1", "an axis"),
        Holds("distinct(perm, len(perm))", "perm must name each axis once", rule=ATTRIBUTE_VALUE),
    ],
    "Slice": [
        Shapes(starts="[count]", ends="[count]", axes="[count]", steps="[count]"),
        Holds("count <= len(data)", "data has only {len(data)} axes to slice"),
        axes_of("data", "axes"),
        _distinct_axes("len(data)"),
        Holds("not 0 in items(steps)", "a step cannot be 0", rule=OPERAND_VALUE),
    ],
    "Split": [
        Shapes(split="[parts]"),
        axes_of("input"),
        at_least(0, "split"),
        Holds("sum(items(split)) == input[axis]", _SPLIT_SUM, when="len(items(split)) > 0"),
    ],
    "SplitToSequence": [
        axes_of("input"),
        Shapes(split="[] | [parts]"),
        at_least(0, "split"),
        Holds(
            "items(split)[0] > 0",
            "a part cannot be empty",
            when="len(split) == 0",
            rule=OPERAND_VALUE,
        ),
        Holds("sum(items(split)) == input[axis]", _SPLIT_SUM, when="len(split) == 1"),
    ],
    "Pad": [
        axes_of("data", "axes"),
        _distinct_axes("len(data)"),
        Let(padded_axes="axes[0] if has(axes) else len(data)"),
        Shapes(pads="[2 * padded_axes]", constant_value="[] | [1] | [0]"),
        Holds(
            "len(pads) == 2 * padded_axes",
            "pads must have two items for each axis",
            when="opset < 11",
            rule=ATTRIBUTE_VALUE,
        ),
    ],
    "Trilu": [rank_at_least(2, "input"), scalars("k")],
    "EyeLike": [Shapes(input="[rows, columns]")],
    "Unique": [axes_of("X")],
    "ReverseSequence": [
        rank_at_least(2, "input"),
        Holds("batch_axis != time_axis", "the two axes must differ", rule=ATTRIBUTE_VALUE),
        Let(batch="input[batch_axis]"),
        Shapes(sequence_lens="[batch]"),
        Within("sequence_lens", "0", "input[time_axis]", "the length of a sequence of input"),
    ],
}

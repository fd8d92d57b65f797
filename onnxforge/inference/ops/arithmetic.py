"""Products, reductions, quantization, losses and signals."""

from onnxforge.inference.ops.common import (
    AXES,
    SCALAR,
    Table,
    at_least,
    axes_of,
    each,
    rank_at_least,
    scalars,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE, OPERAND_VALUE
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within

_INNER_SIZES_DIFFER = "the inner sizes, {left} and {right}, differ"


def _matmul(a: str, b: str) -> list[Row]:
    return [
        rank_at_least(1, a),
        rank_at_least(1, b),
        Let(left=f"{a}[-1]", right=f"{b}[-2] if len({b}) > 1 else {b}[0]"),
        Holds("left == right", _INNER_SIZES_DIFFER),
        Let(left_batch=f"{a}[:-2]", right_batch=f"{b}[:-2]"),
        Holds(
            "broadcast(left_batch, right_batch)",
            "the batch axes, {left_batch} and {right_batch}, do not broadcast",
        ),
        Let(rows=f"{a}[-2]", columns=f"{b}[-1]"),
    ]


_PER_ROW = "[rows] | ~[*left_batch, rows, 1]"
_PER_COLUMN = "[columns] | ~[*right_batch, 1, columns]"


def _quantization(scale: str, zero_point: str) -> list[Row]:
    single = f"len({scale}) <= 1 and prod({scale}) == 1"
    return [
        Let(blocked="opset >= 21 and block_size > 0"),
        Let(per_axis=f"not blocked and not ({single})"),
        axes_of("x", when="blocked or per_axis"),
        Shapes(when="opset < 13", **{scale: SCALAR}),
        Let(axis_size="x[axis]"),
        Shapes(when="not blocked", **{scale: "[] | [1] | [axis_size]"}),
        Shapes(
            when=f"blocked and not ({single})",
            **{scale: "[*replace(x, axis, (axis_size + block_size - 1) // block_size)]"},
        ),
        Shapes(when=single, **{zero_point: SCALAR}),
        Shapes(when=f"not ({single})", **{zero_point: f"[*{scale}]"}),
    ]


def _loss(scores: str, labels: str, weights: str) -> list[Row]:
    return [
        Shapes(**{scores: "[batch, classes, *rest]", labels: "[batch, *rest]"}),
        Shapes(**{weights: "[classes]"}),
        Within(
            labels,
            "0",
            "classes - 1",
            "a class",
            also="ignore_index",
            rule=INDEX_OUT_OF_RANGE,
        ),
    ]


ROWS: Table = {
    # Before opset 7 these broadcast only when asked to, and only B.
    **each(
        "Add Sub Mul Div And Or Xor Equal Greater Less",
        Shapes(when="opset < 7 and not broadcast", B="[*A]"),
    ),
    **each("SwiGLU GeGLU", Shapes(B="[*A]")),
    "PRelu": [Shapes(when="opset >= 7", slope="~[*X]")],
    "Clip": [scalars("min max")],
    "MatMul": _matmul("A", "B"),
    "MatMulInteger": [*_matmul("A", "B"), Shapes(a_zero_point=_PER_ROW, b_zero_point=_PER_COLUMN)],
    "QLinearMatMul": [
        *_matmul("a", "b"),
        Shapes(a_scale=_PER_ROW, a_zero_point=_PER_ROW),
        Shapes(b_scale=_PER_COLUMN, b_zero_point=_PER_COLUMN),
        Shapes(y_scale=f"[rows] | {SCALAR} | [*_, _, _]", y_zero_point=f"[*y_scale] | {SCALAR}"),
    ],
    "Gemm": [
        Holds("len(A) == 2", "A must be a matrix", when="opset < 29"),
        rank_at_least(1, "A"),
        Holds("len(B) == 2", "B must be a matrix"),
        Let(flipped="len(A) > 1 and transA"),
        Let(rows="A[:-2] + A[-1:] if flipped else A[:-1]", left="A[-2] if flipped else A[-1]"),
        Let(right="B[1] if transB else B[0]"),
        Holds("left == right", _INNER_SIZES_DIFFER),
        Let(product="rows + (B[:1] if transB else B[1:])"),
        Shapes(C="~[*product]"),
    ],
    "GroupedMatMul": [
        Shapes(input="[tokens, inner]", group_indices="[tokens, selections]"),
        Shapes(when="transB", weights="[groups, columns, inner]"),
        Shapes(when="not transB", weights="[groups, inner, columns]"),
        Shapes(bias="[groups, columns]"),
        Within("group_indices", "0", "groups - 1", "a group", rule=INDEX_OUT_OF_RANGE),
    ],
    "Det": [rank_at_least(2, "X"), Holds("X[-2] == X[-1]", "the matrices must be square")],
    **each(
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
        "ReduceProd ReduceSum ReduceSumSquare",
        Shapes(axes=AXES),
        axes_of("data", "axes"),
    ),
    **each("ArgMax ArgMin", axes_of("data")),
    **each("Softmax LogSoftmax Hardmax", axes_of("input", when="opset >= 11")),
    **each("CumSum CumProd", scalars("axis"), axes_of("x")),
    "LogCumSumExp": [axes_of("X")],
    "TopK": [
        axes_of("X"),
        Shapes(K="[1]"),
        Within("K", "0", "X[axis]", "a count that axis {axis} can give"),
        Within("k", "0", "X[axis]", "a count that axis {axis} can give"),
    ],
    "Range": [
        scalars("start limit delta"),
        Holds("items(delta)[0] != 0", "a step of 0 never reaches the limit", rule=OPERAND_VALUE),
    ],
    "QuantizeLinear": _quantization("y_scale", "y_zero_point"),
    "DequantizeLinear": _quantization("x_scale", "x_zero_point"),
    "NegativeLogLikelihoodLoss": _loss("input", "target", "weight"),
    "SoftmaxCrossEntropyLoss": _loss("scores", "labels", "weights"),
    "DFT": [
        rank_at_least(2, "input"),
        Shapes(input="[*_, 1] | [*_, 2]", dft_length=SCALAR, axis=SCALAR),
        axes_of("input"),
        at_least(1, "dft_length", "a length"),
    ],
    "STFT": [
        Shapes(signal="[batch, length, 1] | [batch, length, 2]"),
        scalars("frame_step frame_length"),
        at_least(1, "frame_step", "a step"),
        at_least(1, "frame_length", "a length"),
        Let(frame="items(frame_length)[0]"),
        Shapes(window="[frame]"),
        Holds("frame <= signal[1]", "a frame of {frame} is longer than the signal"),
    ],
    **each("BlackmanWindow HammingWindow HannWindow", scalars("size"), at_least(0, "size")),
    "MelWeightMatrix": [
        scalars("num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz")
    ],
    "Multinomial": [Shapes(input="[batch, classes]")],
    **each(
        "RandomUniform RandomUniformLike",
        Holds("low <= high", "low must not exceed high", rule=ATTRIBUTE_VALUE),
    ),
}

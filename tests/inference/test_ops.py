"""Each wrong node stands beside a right one, and onnxruntime confirms which is which."""

import numpy as np
import pytest

from benchmarks.mutants import Trial, runs_in_onnxruntime
from onnxforge.inference.ops import rules_for
from tests.inference.helpers import node, sizes

SHAPE, INDEX = "shape-mismatch", "index-out-of-range"
ATTRIBUTE, OPERAND = "bad-attribute-value", "bad-operand-value"


class Either:
    """An argument with a right and a wrong value."""

    def __init__(self, right, wrong):
        self.choices = right, wrong


def pair(rule, op, *specs, **attributes):
    def pick(item, side):
        return item.choices[side] if isinstance(item, Either) else item

    right, wrong = (
        node(
            op, *(pick(s, side) for s in specs), **{k: pick(v, side) for k, v in attributes.items()}
        )
        for side in (0, 1)
    )
    return rule, right, wrong


X, W, C = "f[1,4,5,5]", "f[6,4,3,3]", "f[4]"
STEPS, HEADS = "f[5,2,3]", "f[2,4,5,8]"
ZERO = np.uint8(0)

PAIRS = [
    pair(SHAPE, "Add", "f[2,3]", Either("f[1,3]", "f[2]")),
    pair(SHAPE, "Where", "b[2,1]", "f[1]", Either("f[2,5]", "f[3,5]")),
    pair(ATTRIBUTE, "Mod", C, C, fmod=Either(1, 0)),
    pair(SHAPE, "PRelu", X, Either("f[4,1,1]", C)),
    pair(SHAPE, "Clip", X, Either("f[]", "f[2]")),
    pair(SHAPE, "MatMul", "f[2,3,4]", Either("f[1,4,5]", "f[3,4,5]")),
    pair(SHAPE, "MatMul", "f[3,4]", Either("f[4]", "f[3]")),
    pair(SHAPE, "Gemm", "f[2,3]", "f[4,3]", transB=Either(1, 0), opset=11),
    pair(SHAPE, "Gemm", "f[2,3]", "f[3,4]", Either("f[2,1]", "f[2]")),
    pair(SHAPE, "Einsum", "f[2,3]", Either("f[3,4]", "f[4,4]"), equation="ij,jk->ik"),
    pair(ATTRIBUTE, "Einsum", "f[2,3]", equation=Either("ij->j", "ij->k")),
    pair(SHAPE, "Det", Either("f[2,3,3]", "f[2,3,4]")),
    pair(SHAPE, "Conv", X, Either(W, "f[6,3,3,3]"), opset=9),
    pair(SHAPE, "Conv", X, Either("f[6,2,3,3]", "f[5,2,3,3]"), group=2),
    pair(SHAPE, "Conv", X, W, Either("f[6]", C)),
    pair(SHAPE, "Conv", X, W, kernel_shape=Either([3, 3], [2, 2])),
    pair(SHAPE, "Conv", X, W, dilations=Either([2, 2], [3, 3]), strides=[3, 3]),
    pair(ATTRIBUTE, "Conv", X, W, pads=Either([1, 1, 1, 1], [1, 1])),
    pair(ATTRIBUTE, "Conv", X, W, pads=[1, 1, 1, 1], auto_pad=Either("NOTSET", "SAME_UPPER")),
    pair(SHAPE, "ConvTranspose", X, Either("f[4,6,3,3]", W)),
    pair(SHAPE, "ConvTranspose", X, "f[4,3,3,3]", Either("f[6]", "f[3]"), group=2),
    pair(SHAPE, "ConvInteger", "u8[1,4,5,5]", "u8[6,4,3,3]", Either("u8[]", "u8[2]")),
    pair(SHAPE, "MaxPool", X, kernel_shape=Either([5, 5], [8, 8])),
    pair(SHAPE, "MaxUnpool", X, Either("i[1,4,5,5]", "i[1,4,5,4]"), kernel_shape=[2, 2]),
    pair(SHAPE, "DepthToSpace", X, blocksize=Either(2, 3)),
    pair(SHAPE, "GridSample", X, Either("f[1,3,3,2]", "f[2,3,3,2]")),
    pair(SHAPE, "Resize", X, "", Either([1.0, 1.0, 2.0, 2.0], [2.0, 2.0])),
    pair(SHAPE, "BatchNormalization", X, C, C, Either(C, "f[5]"), C, opset=9),
    pair(SHAPE, "InstanceNormalization", X, C, Either(C, "f[5]")),
    pair(SHAPE, "GroupNormalization", X, C, C, num_groups=Either(2, 3)),
    pair(SHAPE, "LayerNormalization", X, Either("f[5]", C)),
    pair(SHAPE, "RNN", STEPS, Either("f[1,4,3]", "f[1,4,2]"), "f[1,4,4]", hidden_size=4),
    pair(
        SHAPE, "GRU", STEPS, "f[1,12,3]", "f[1,12,4]", Either("f[1,24]", "f[1,12]"), hidden_size=4
    ),
    pair(
        SHAPE,
        "LSTM",
        STEPS,
        "f[1,16,3]",
        "f[1,16,4]",
        hidden_size=4,
        direction=Either("reverse", "bidirectional"),
    ),
    pair(SHAPE, "Attention", HEADS, *[Either("f[2,2,6,8]", "f[2,3,6,8]")] * 2, opset=23),
    pair(SHAPE, "Attention", HEADS, HEADS, HEADS, Either("f[5,5]", "f[6,5]"), opset=23),
    pair(SHAPE, "RotaryEmbedding", HEADS, *[Either("f[2,5,4]", "f[2,5,8]")] * 2, opset=23),
    pair(SHAPE, "QuantizeLinear", X, Either(C, "f[5]")),
    pair(SHAPE, "QuantizeLinear", "f[3,5]", Either("f[3,3]", "f[3,2]"), block_size=2),
    pair(SHAPE, "DequantizeLinear", "u8[2,4]", C, Either("u8[4]", "u8[3]")),
    pair(SHAPE, "MatMulInteger", "u8[2,3]", "u8[3,4]", ZERO, Either("u8[4]", "u8[3]")),
    pair(INDEX, "Gather", "f[4,3]", Either([-4, 3], [0, 4])),
    pair(INDEX, "Gather", "f[2,2000]", Either(np.arange(2000), np.arange(2001)), axis=1),
    pair(INDEX, "GatherND", "f[4,3]", Either([[3, 2]], [[2, 3]])),
    pair(INDEX, "ScatterElements", "f[3]", Either([2], [3]), "f[1]"),
    pair(SHAPE, "GatherElements", "f[2,3]", Either("i[5,3]", "i[5,4]")),
    pair(SHAPE, "ScatterND", "f[4,3]", "i[2,1]", Either("f[2,3]", "f[2,4]")),
    pair(SHAPE, "Reshape", "f[2,3]", Either([3, 2], [4, 2])),
    pair(SHAPE, "Reshape", "f[2,3,4]", Either([0, -1, 2], [0, -1, 5])),
    pair(OPERAND, "Reshape", "f[2,3]", Either([-1, 1], [-1, -1])),
    pair(SHAPE, "Expand", "f[3,1]", Either([2, 1, 4], [2, 4])),
    pair(SHAPE, "Tile", "f[2,3]", Either([1, 2], [2])),
    pair(SHAPE, "Concat", "f[2,3]", "f[2,4]", axis=Either(-1, 0)),
    pair(ATTRIBUTE, "Concat", "f[2]", "f[2]", axis=Either(0, 1)),
    pair(SHAPE, "Split", "f[6]", Either([2, 4], [2, 3]), outputs=2),
    pair("wrong-output-count", "Split", "f[6]", [2, 4], outputs=Either(2, 3)),
    pair(SHAPE, "Squeeze", "f[1,3]", Either([0], [1])),
    pair(ATTRIBUTE, "Unsqueeze", "f[3]", axes=Either([0, 2], [0, 3]), opset=11),
    pair(OPERAND, "Unsqueeze", "f[3]", Either([0, 2], [0, -3])),
    pair(ATTRIBUTE, "Transpose", "f[2,3]", perm=Either([1, 0], [1, 1])),
    pair(OPERAND, "Slice", "f[5]", [0], [4], [0], Either([2], [0])),
    pair(SHAPE, "Pad", "f[2,3]", Either([0, 1, 0, 1], [1, 1])),
    pair(OPERAND, "ReduceSum", "f[2,3]", Either([-2], [2])),
    pair(ATTRIBUTE, "Softmax", "f[2,3]", axis=Either(1, 2)),
    pair(OPERAND, "TopK", "f[2,3]", Either([3], [4]), outputs=2),
    pair(OPERAND, "Range", 0, 5, Either(1, 0)),
    pair(SHAPE, "OneHot", "i[3]", 4, Either("f[2]", "f[3]")),
    pair(
        INDEX, "NegativeLogLikelihoodLoss", "f[2,3]", Either([2, -100], [3, 0]), ignore_index=-100
    ),
    pair(SHAPE, "NonMaxSuppression", "f[1,6,4]", Either("f[1,2,6]", "f[1,2,5]")),
    pair(
        SHAPE,
        "Scaler",
        Either("f[5,2]", "f[5,3]"),
        scale=[1.0, 2.0],
        offset=[0.0, 0.0],
        domain="ai.onnx.ml",
        opset=1,
    ),
]


@pytest.mark.parametrize(("rule", "right", "wrong"), PAIRS, ids=[str(p[2])[:60] for p in PAIRS])
def test_the_wrong_operand_is_caught_and_the_right_one_passes(rule, right, wrong):
    assert right.rules == []
    assert wrong.rules == [rule]
    assert "onnx's inference says" not in wrong.message


def test_onnxruntime_runs_the_right_nodes_and_refuses_the_wrong_ones():
    trials = [Trial(str(n), *n.model_and_feeds()) for _, *both in PAIRS for n in both]
    verdicts = runs_in_onnxruntime(trials)
    expected = [True, False] * len(PAIRS)
    assert [t.name for t, v, e in zip(trials, verdicts, expected, strict=True) if v != e] == []


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (
            node("Conv", X, W, C),
            "B 'c' is float32[4] and W 'b' is float32[6,4,3,3]: B must be [filters] = [6]",
        ),
        (
            node("Gather", "f[4,3]", [0, 7]),
            "indices 'b' holds [0,7] and data 'a' is float32[4,3]: "
            "7 is not an index of axis 0; it must lie in [-4, 3]",
        ),
        (
            node("Reshape", "f[2,3]", [4, 2]),
            "data 'a' is float32[2,3] and shape 'b' holds [4,2]: "
            "the input has 6 elements, but that shape holds 8",
        ),
    ],
    ids=["pattern", "range", "count"],
)
def test_a_message_gives_the_operands_and_what_would_be_right(wrong, message):
    assert wrong.message == message


@pytest.mark.parametrize(
    ("source", "target", "fits"),
    [
        ("f[n,4]", [3, 3], False),
        ("f[?,4]", [3, 4], True),
        ("f[2,4]", sizes("n", 3), False),
        ("f[2,4]", sizes(None, 3), False),
        ("f[2,6]", sizes(None, 3), True),
        ("f[n,4]", sizes("m", 3), True),
    ],
)
def test_an_open_count_must_still_be_a_multiple_of_the_fixed_sizes(source, target, fits):
    assert node("Reshape", source, target).rules == ([] if fits else [SHAPE])


def test_a_whole_scale_multiplies_a_symbol():
    assert node("Resize", "f[n,h,w]", "", [1.0, 2.0, 1.5]).output.shape == ("n", "2*h", None)


def test_a_namesake_in_another_domain_has_no_rules():
    assert rules_for("ai.onnx", "Attention", 23).rows
    assert not rules_for("com.example", "Attention", 1).rows
    assert rules_for("ai.onnx.ml", "Scaler", 1).rows
    assert not rules_for("", "Scaler", 1).rows

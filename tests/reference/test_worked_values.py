"""Values worked out from the spec, where onnx's evaluator or onnxruntime gives others."""

import math

import numpy as np
import pytest
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper, parser

from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.reference.departures import DEPARTURES, onnxruntime_departure
from onnxforge.model import Model
from onnxforge.operators import ML_DOMAIN, OperatorKey
from onnxforge.operators.schemas import first_opset


def f(*values):
    return np.array(values, np.float32)


def i(*values):
    return np.array(values, np.int64)


def s(*values):
    return np.array(values, object)


def evaluate(label, inputs, attributes, outputs=1):
    """Run one node, named as in "Softmax-11". Return its last output, and its departure."""
    name, opset = label.split("-")
    key = OperatorKey("" if first_opset(name, "") else ML_DOMAIN, name, int(opset))
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(name, names, results, domain=key.domain, **attributes)
    declared = [ValueInfoProto(name=given) for given in names if given]
    graph = GraphProto(node=[node], input=declared, output=[ValueInfoProto(name=results[-1])])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid(key.domain, key.opset)])
    (result,) = Evaluator(Model(proto)).run(dict(zip(names, inputs, strict=True)))
    return result, onnxruntime_departure(key, node, inputs)


ROW, ONE, LOGS = f([[1, 2, 3, 4, 5, 6]]), f([[1]]), np.log(f([[1, 2], [3, 4]]))
RELU = {"hidden_size": 1, "activations": ["Relu"]}
DOUBLING = parser.parse_graph("""g (int64 n, bool c, float[1] x) => (bool more, float[1] y) {
    y = Add(x, x)  more = Less(n, n) }""")
STUMP = {
    "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_NEQ", "LEAF", "LEAF"], "nodes_values": [0.0] * 3,
    "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0],
    "class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": [0, 0],
    "class_weights": [0.75, 0.25],
}  # fmt: skip
NEW_STUMP = {
    "tree_roots": [0], "nodes_featureids": [0], "n_targets": 2, "leaf_targetids": [0, 1],
    "nodes_modes": numpy_helper.from_array(np.zeros(1, np.uint8)),
    "nodes_splits": numpy_helper.from_array(f(0)), "nodes_trueleafs": [1], "nodes_falseleafs": [1],
    "nodes_truenodeids": [0], "nodes_falsenodeids": [1],
    "leaf_weights": numpy_helper.from_array(np.log(f(3, 1))),
}  # fmt: skip

# The operator, its inputs, its attributes, its last output, and its number of outputs if not 1.
# fmt: off
WORKED = [
    ("QLinearMatMul-21", [np.uint8([1, 2]), f(1), np.uint8([0]), np.uint8([[1, 1], [1, 2]]),
                          f(1, 2), np.uint8([0, 0]), f(1), np.uint8([0])], {}, [3, 10]),
    ("Softmax-11", [LOGS], {}, [[[0.1, 0.2], [0.3, 0.4]]]),
    ("LogSoftmax-1", [LOGS], {}, LOGS - math.log(10)),
    ("Hardmax-11", [LOGS], {}, [[[0, 0], [0, 1]]]),
    ("BatchNormalization-9", [f([[3, 5]]), f(2), f(1), f(1), f(3)], {"epsilon": 1.0}, [[[3, 5]]]),
    ("Unsqueeze-11", [f(1, 2)], {"axes": [2, 0]}, [[[1], [2]]]),
    ("Slice-13", [f(1, 2, 3), i(-9), i(-9), i(0), i(-1)], {}, [1]),
    ("Div-14", [i(-7, 7, -6), i(2, -2, 3)], {}, [-3, -3, -2]),
    ("ReduceMean-13", [i(-1, -2)], {}, [-1]),
    ("ReduceSum-13", [np.full(4096, 1, np.float16)], {}, [4096]),
    ("MaxPool-12", [-ROW[..., :3]], {"kernel_shape": [2], "pads": [0, 1]}, [[[-1, -2, -3]]]),
    ("MaxPool-12", [f([[1, 2], [4, 3]])], {"kernel_shape": [2]}, [[[1], [2]]], 2),
    ("AveragePool-19", [ROW[..., :4]],
     {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}, [[[2, 3.5]]]),
    ("ConvTranspose-11", [f([[1], [2]]), f([[3]], [[4]]), f(10, 20)], {"group": 2}, [[[13], [28]]]),
    ("RNN-14", [f([[1]], [[2]], [[4]]), ONE, ONE, None, i(2)], RELU, [[[3]]], 2),
    ("RNN-14", [f([[5]]), ONE, ONE], RELU | {"clip": 2.0}, [[[2]]], 2),
    ("DequantizeLinear-10", [np.uint8([3, 0]), f(0.5), np.uint8(1)], {}, [1, -0.5]),
    ("Resize-10", [f(1, np.inf), f(2)], {"mode": "linear"}, [1, np.inf, np.inf, np.inf]),
    ("Normalizer-1", [f([-4, 2])], {"norm": "MAX"}, [[-2, 1]]),
    ("RegexFullMatch-20", [s("é", "e")], {"pattern": r"\w"}, [False, True]),
    ("StringNormalizer-10", [s("é", "")], {"case_change_action": "UPPER"}, s("É", "")),
    ("StringSplit-20", [s(" a b c ")], {"maxsplit": 1}, s(["a", "b c"])),
    ("TfIdfVectorizer-9", [i(7, 7, 8)],
     {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TFIDF",
      "ngram_counts": [0], "ngram_indexes": [1, 0], "pool_int64s": [7, 8], "weights": [3.0, 5.0]},
     [5, 6]),
    # onnxruntime runs none of these versions.
    ("Add-6", [f([1, 2], [3, 4]), f(10, 20)], {"broadcast": 1, "axis": 0}, [[11, 12], [23, 24]]),
    ("Cast-1", [f(1.9, -1.9)], {"to": "INT32"}, [1, -1]),
    ("Dropout-6", [f(1, 2)], {"is_test": 1}, [1, 2]),
    ("Pad-1", [f(1, 2)], {"paddings": [1, 0], "value": 7.0}, [7, 1, 2]),
    ("Reshape-1", [f(1, 2)], {"shape": [0, 1]}, [[1], [2]]),
    ("Tile-1", [f([1, 2]), f(2), f(1)], {}, [[1, 2, 1, 2]]),
    ("Upsample-1", [f([[[1, 2]]])], {"height_scale": 1.0, "width_scale": 2.0}, [[[[1, 1, 2, 2]]]]),
]
SAME = {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"}
GAPS = {"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"}
DEPARTED = [
    ("MaxPool-12", [ROW], SAME, [[[2, 3, 4, 5, 6, 5]]]),
    ("LpPool-18", [ROW], GAPS, [[[1, 4]]]),
    ("Col2Im-18", [f([[1], [2]]), i(1, 1, 3), i(1, 1, 2)], {"dilations": [1, 1, 2]},
     [[[[[1, 0, 2]]]]]),
    ("Gather-13", [s(["a", "b"]), i(0)], {}, s(["a", "b"])),
    # `ends` is clamped to the last element, which lies behind the start.
    ("Slice-13", [f(1, 2, 3), i(1), i(2**63 - 1), i(0), i(-1)], {}, []),
    ("NonZero-13", [np.array(3.0)], {}, np.zeros((0, 1))),
    ("MatMulInteger-10", [np.uint8([[255, 255]]), np.int8([[127], [127]])], {}, [[64770]]),
    ("Loop-16", [np.array(3), None, f(1)], {"body": DOUBLING}, [8]),
    ("Resize-19", [f([1, 2]), None, None, i(2, 9)],
     {"axes": [-2, -1], "keep_aspect_ratio_policy": "not_larger"}, [[1, 1, 2, 2]] * 2),
    ("Resize-19", [f(0, 4, 8), f(0, 0.5), None, i(3)],
     {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}, [0, 2, 4]),
    # 2726.67 lies between the float16 values 2726 and 2728.
    ("QuantizeLinear-23", [np.float16([2045]), np.float16([0.75]), np.int16([0])], {}, [2726]),
    ("SplitToSequence-11", [f(1, 2), np.array(1)], {"keepdims": 0}, [[1], [2]]),
    ("Attention-23", [ONE[None], ONE[None], ONE[None], np.array([[False]])], {}, [[[[0]]]]),
    ("TreeEnsembleClassifier-3", [f([np.nan])], STUMP | {"classlabels_int64s": [0, 1]}, [0]),
    ("TreeEnsembleClassifier-3", [f([1], [0])], STUMP | {"classlabels_int64s": [7, 3]}, [3, 7]),
    ("TreeEnsemble-5", [f([0])], NEW_STUMP | {"post_transform": 1}, [[0.75, 0.25]]),
]
UNDEFINED = [
    ("Cast-21", [f(300)], {"to": 2}),
    ("Cast-21", [f(0.1)], {"to": 8}),
    ("ReduceMean-18", [f()], {}),
    ("MaxPool-12", [ONE], {"kernel_shape": [1], "pads": [1, 0]}),
    ("Gemm-13", [i([1]), i([1])], {"alpha": 0.5}),
    ("ArgMax-13", [f(1, np.nan)], {}),
    ("ReduceSumSquare-18", [np.int32([2**16])], {}),
    ("Gelu-17", [ONE], {}),
]
# fmt: on


@pytest.mark.parametrize("row", WORKED + DEPARTED, ids=lambda row: row[0])
def test_a_worked_value(row):
    label, inputs, attributes, expected, *outputs = row
    result, departure = evaluate(label, inputs, attributes, *outputs)
    assert np.shape(result) == np.shape(expected)
    if np.asarray(expected).dtype == object:
        assert result.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(np.array(result, float), expected, rtol=1e-6)
    assert (departure is not None) == any(row is other for other in DEPARTED)


def test_every_departure_has_a_worked_value():
    shown = {evaluate(*row[:3])[1] for row in DEPARTED}
    assert shown == {row.reason for _, rows in DEPARTURES.items() for row in rows}


@pytest.mark.parametrize("row", UNDEFINED, ids=lambda row: row[0])
def test_what_the_spec_leaves_undefined_is_unsupported(row):
    with pytest.raises(BackendError) as caught:
        evaluate(*row)
    assert caught.value.status == "unsupported"

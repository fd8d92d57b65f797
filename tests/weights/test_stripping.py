"""Every learned value goes, and what the graph needs stays."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import markers
from onnxforge.tensors.dtypes import DTYPES, known_to_onnx
from onnxforge.tensors.encoding import make_tensor
from onnxforge.weights import restore_weights, sparsify, strip_weights
from tests.weights.helpers import (
    PLACES,
    W,
    actions,
    graph,
    info,
    integers,
    matmul,
    model,
    node,
    normal,
    report_of,
    save_external,
    sparse_of,
    survives,
    tensor,
    values,
)


def stripped_bytes(source, **options):
    return strip_weights(source, **options).model.SerializeToString()


def statistics(array):
    (entry,) = strip_weights(matmul(array)).model.graph.initializer[0].metadata_props
    assert entry.key == "onnxforge.stripped"
    return json.loads(entry.value)


@pytest.mark.parametrize("place", PLACES)
def test_no_value_survives_wherever_it_was(place):
    original = PLACES[place](W)
    assert survives(W, original.SerializeToString())
    once = stripped_bytes(original)
    assert not survives(W, once)
    assert markers.is_stripped_model(onnx.load_from_string(once))
    assert stripped_bytes(once) == once


@pytest.mark.parametrize(
    "dtype",
    [d for d in DTYPES.values() if d.kind not in ("bool", "string") and known_to_onnx(d)],
    ids=lambda dtype: dtype.name,
)
@pytest.mark.parametrize("typed_field", [False, True])
@pytest.mark.parametrize("stats", [False, True])
def test_every_dtype_is_emptied_and_filled_again(dtype, typed_field, stats):
    w = (np.abs(normal("w", 75, 67)) + 0.6).clip(0, 1.4).astype(dtype.numpy)
    w[::2] = 0.25
    stripped = strip_weights(
        matmul(make_tensor("w", w, typed_field=typed_field)), stats=stats
    ).model
    fields = {field.name for field, _ in stripped.graph.initializer[0].ListFields()}
    assert fields - {"metadata_props"} == {"name", "dims", "data_type", "raw_data", "doc_string"}
    assert stripped.graph.initializer[0].raw_data == b""
    restored = values(restore_weights(stripped).model)
    assert (restored.dtype, restored.shape) == (w.dtype, w.shape)
    numbers = restored.real.astype(np.float64)
    assert np.isfinite(numbers).all()
    assert numbers.min() < numbers.max()


def test_the_markers_are_polygraphys():
    original = matmul()
    original.doc_string = "notes"
    stripped = strip_weights(original, stats=False).model
    assert stripped.doc_string == "notes-TRT_WEIGHTLESS"
    assert stripped.graph.initializer[0] == TensorProto(
        name="w", dims=[8, 4], data_type=1, raw_data=b"", doc_string="TRT_WEIGHTLESS/"
    )
    sparse = strip_weights(sparsify(original).model).model
    assert sparse.graph.initializer[0].doc_string == "TRT_WEIGHTLESS/SPARSE_2_4"


VECTOR = normal("w", 8)


@pytest.mark.parametrize(
    ("user", "weight"),
    [
        (node("Conv", "x k w"), VECTOR[:1]),
        (node("ConvTranspose", "x w"), W),
        (node("Gather", "w x"), W),
        (node("Gather", "w x"), integers("w", 8, 4, dtype=np.uint8)),
        (node("Add", "x w"), VECTOR[:2]),
        (node("Mul", "w x"), VECTOR),
        (node("Mul", "w x"), np.ones(8, np.float32)),
        (node("BatchNormalization", "x a b c w"), VECTOR),
        (node("LayerNormalization", "x w"), VECTOR),
        (node("PRelu", "x w"), VECTOR[:1]),
        (node("LSTM", "x k w"), W),
        (node("Concat", "w x", axis=0), VECTOR),
        (node("Einsum", "x w", equation="ij,jk"), W),
        (node("MatMul", "x w"), np.eye(8, dtype=np.float32)),
        (node("MatMulInteger", "x w"), integers("w", 8, 4)),
        (node("QLinearConv", "x s z k s z s z w"), integers("w", 4, dtype=np.int32)),
        (node("DequantizeLinear", "x w"), VECTOR),
        (node("MatMulNBits", "x w s", domain="com.microsoft"), integers("w", 8, dtype=np.uint8)),
        (node("Plugin", "x w"), W),
        (node("Plugin", "x w", domain="mine"), integers("w", 1024, dtype=np.int32)),
        (node("QLinearConv", "x s z k s z s z w", domain="com.microsoft"), np.int32([90, -7])),
        (node("Conv", "x k w", domain="com.microsoft.nchwc"), VECTOR),
        (node("CausalConvWithState", "x k w"), VECTOR[:1]),
        (node("BitCast", "w", to=1), integers("w", 32, dtype=np.int32)),
        (node("Pow", "x w"), np.abs(VECTOR) + 2),
        (node("RoiAlign", "x w i"), W),
        (node("Relu", "x"), W),
        (node("Identity", "w"), W),
    ],
    ids=lambda item: getattr(item, "op_type", ""),
)
def test_a_learned_value_goes(user, weight):
    assert actions(strip_weights(model([user], {"w": weight})), "stripped") == {"w"}


CAUSAL = np.tril(np.ones((64, 64), np.float32))
SCALED_SHAPE = [
    node("Shape", "x", "s"),
    node("Cast", "s", "f", to=TensorProto.FLOAT),
    node("Mul", "f w", "m"),
    node("Floor", "m", "r"),
    node("Cast", "r", "i", to=TensorProto.INT64),
    node("Resize", "x   i"),
]
COMPUTED_INDICES = [
    node("Sqrt", "w", "r"),
    node("Cast", "r", "i", to=TensorProto.INT64),
    node("Gather", "x i"),
]
CAST_CONDITION = [
    node("Slice", "w x x", "s"),
    node("Cast", "s", "c", to=TensorProto.BOOL),
    node("Where", "c x x"),
]


@pytest.mark.parametrize(
    ("nodes", "weight"),
    [
        ([node("Reshape", "x w")], np.array([4, 4])),
        ([node("Gather", "x w")], np.arange(5000)),
        ([node("Gather", "x w")], np.arange(5000, dtype=np.int32)),
        ([node("Gather", "w x")], np.arange(5000)),
        ([node("Add", "w w", "i"), node("Gather", "x i")], np.arange(50, dtype=np.int8)),
        ([node("Resize", "x  w")], np.float32([1, 2])),
        ([node("Concat", "w w", "s", axis=0), node("Resize", "x  s")], np.float32([1, 2])),
        (SCALED_SHAPE, np.float32([1.5, 2])),
        (CAST_CONDITION, CAUSAL.astype(np.uint8)),
        (COMPUTED_INDICES, np.arange(64, dtype=np.float32)),
        ([node("Pow", "x w")], np.float32([1, 2, 3])),
        ([node("Mul", "w w", "p"), node("Pow", "x p")], np.arange(32, dtype=np.float32)),
        ([node("Gather", "w x")], np.arange(5000, dtype=np.int32).reshape(-1, 2)),
        ([node("Slice", "w x x", "s"), node("Cast", "s", to=1)], np.arange(512)[None]),
        ([node("Where", "w x x")], CAUSAL.astype(bool)),
        ([node("Mul", "x w")], CAUSAL),
        ([node("MatMul", "x x", "a"), node("Add", "a w")], (1 - CAUSAL) * -1e9),
        ([node("Add", "x w")], np.where(CAUSAL, 0, -np.inf).astype(np.float16)),
        ([node("STFT", "x x w")], np.hanning(400).astype(np.float32)),
        ([node("Add", "x w")], np.float32(1e-5)),
        ([node("Mul", "x w")], np.float32([0.5])),
        ([node("DequantizeLinear", "x w")], np.float32(0.1)),
        ([node("Plugin", "x w")], np.float32([0.5, 3, 4])),
        ([node("Plugin", "x w")], np.arange(5000)),
        ([node("MatMul", "x w")], W[:0]),
        ([node("Equal", "x w")], np.array(["a", "b"], object)),
    ],
)
def test_what_the_graph_needs_stays(nodes, weight):
    original = model(nodes, {"w": weight})
    result = strip_weights(original)
    assert report_of(result).action == "kept"
    assert result.model == original
    assert "nothing was stripped" in result.warnings[0]


@pytest.mark.parametrize(
    "nodes",
    [
        [node("MatMulInteger", "x x", "a"), node("Add", "a w")],
        [node("ConvInteger", "x x", "a"), node("Reshape", "w x", "b"), node("Add", "a b")],
        [node("DequantizeLinear", "w x", "b"), node("Add", "x b")],
        [node("Cast", "w", "f", to=1), node("Mul", "f x", "b"), node("Add", "x b")],
    ],
)
def test_an_integer_bias_goes(nodes):
    bias = integers("w", 32, dtype=np.int32)
    assert actions(strip_weights(model(nodes, {"w": bias})), "stripped") == {"w"}


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Gather", "w x", "r"), node("Cast", "r", to=1)],
        [node("Gather", "w x", "r"), node("DequantizeLinear", "r s")],
        [node("Gather", "w x", "r"), node("BitwiseAnd", "r m", "b"), node("Cast", "b", to=10)],
        [node("Div", "w m", "d"), node("Mod", "d m", "r"), node("Cast", "r", to=1)],
        [node("Reshape", "w s", "r"), node("MatMul", "x r")],
    ],
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_wide_integers_go_where_they_stand_for_real_numbers(nodes, dtype):
    table = integers("w", 8, 8, dtype=dtype)
    assert actions(strip_weights(model(nodes, {"w": table})), "stripped") == {"w"}


def test_a_sparse_tensor_of_ones_is_a_mask():
    ones = sparse_of(np.ones((2, 8), np.float32))
    original = model([node("Mul", "x w")], sparse_initializer=[ones])
    assert strip_weights(original).model == original


def test_text_that_polygraphy_marked_stays():
    words = tensor("w", np.array(["a", "b"], object))
    words.raw_data, words.doc_string = b"", "TRT_WEIGHTLESS/"
    again = strip_weights(model([node("Plugin", "x w")], {"w": words})).model
    assert values(restore_weights(again).model).tolist() == ["a", "b"]


def test_a_tensor_that_only_begins_like_a_mask_goes():
    almost = np.tril(np.ones((256, 256), np.float32))
    almost[-1, -1] = 0.37
    assert actions(strip_weights(model([node("Mul", "x w")], {"w": almost})), "stripped") == {"w"}


def test_weights_that_predict_a_size_go():
    nodes = [
        node("Mul", "x w", "d"),
        node("Cast", "d", "n", to=TensorProto.INT64),
        node("Tile", "x n"),
    ]
    assert actions(strip_weights(model(nodes, {"w": VECTOR})), "stripped") == {"w"}


def test_a_setting_stays_when_a_body_is_what_reads_it():
    body = graph([node("Resize", "x  scales", "r")], inputs=[info("scales", [2])])
    loop = model([node("Scan", "w", body=body, num_scan_inputs=1)], {"w": np.float32([[1, 2]])})
    assert actions(strip_weights(loop), "kept") == {"w"}


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Constant", "", "w", value_floats=W.ravel()), node("Add", "x w")],
        [node("LinearRegressor", "x", domain="ai.onnx.ml", coefficients=W.ravel())],
        [node("LabelEncoder", "x", domain="ai.onnx.ml", values_floats=W.ravel())],
        [node("TfIdfVectorizer", "x", weights=W.ravel())],
        [node("Plugin", "x", domain="mine", kernel=W.ravel())],
        [node("Plugin", "x", domain="mine", kernel=tensor("", W))],
        [node("Plugin", "x", domain="mine", kernels=[tensor("", W), tensor("", W)])],
    ],
)
def test_values_in_attributes_go(nodes):
    def varied(data):  # A list has a tag before each number.
        return any(number.tobytes() in data for number in W.ravel())

    assert varied(model(nodes).SerializeToString())
    once = stripped_bytes(model(nodes))
    assert not varied(once)
    assert markers.is_stripped_model(onnx.load_from_string(once))
    assert stripped_bytes(once) == once


def test_a_list_goes_although_its_attribute_has_no_type():
    old = model([node("Constant", "", "w", value_floats=W.ravel()), node("Add", "x w")])
    old.graph.node[0].attribute[0].ClearField("type")
    assert W[0, 0].tobytes() not in stripped_bytes(old)


def test_a_blob_that_cannot_be_stripped_is_reported():
    result = strip_weights(model([node("Plugin", "x", name="p", engine=b"x" * 5000)]))
    assert (report_of(result, "p.engine").action, report_of(result, "p.engine").bytes) == (
        "kept",
        5000,
    )


def test_values_that_polygraphy_left_behind_go():
    left = matmul(make_tensor("w", W, typed_field=True))
    left.graph.initializer[0].raw_data = b""
    left.graph.initializer[0].doc_string = "TRT_WEIGHTLESS/"
    assert not survives(W, stripped_bytes(left))


def test_the_output_needs_no_data_file(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("Gather", "a i")]
    source = save_external(model(nodes, {"w": W, "i": np.arange(500)}), tmp_path / "m.onnx")
    output = tmp_path / "out" / "s.onnx"
    strip_weights(source, output)
    assert list(output.parent.iterdir()) == [output]
    assert b"m.onnx.data" not in output.read_bytes()
    assert values(onnx.load(output), "i").tolist() == list(range(500))


@pytest.mark.parametrize("stats", [True, False])
def test_missing_data_is_an_error(tmp_path, stats):
    source = save_external(matmul(), tmp_path / "m.onnx")
    (tmp_path / "m.onnx.data").unlink()
    with pytest.raises(ForgeError, match=r"m\.onnx\.data"):
        strip_weights(source, stats=stats)


@pytest.mark.parametrize("count", [1, 2, 4, 31, 32, 1000])
def test_many_different_tensors_share_their_statistics(count):
    random = np.random.default_rng(0)
    found = [statistics(random.uniform(0.4, 0.6, count).astype("f4")) for _ in range(40)]
    assert len({json.dumps(fields) for fields in found}) <= 4


def test_statistics_pass_over_nan_and_do_not_overflow():
    found = statistics(np.array([np.nan, np.inf, *[1e300, -1e300] * 50]))
    assert found["mean"] == 0
    assert found["std"] == pytest.approx(1e300, rel=0.25)


def test_statistics_can_be_removed_afterwards():
    assert stripped_bytes(stripped_bytes(matmul()), stats=False) == stripped_bytes(
        matmul(), stats=False
    )


def test_an_excluded_weight_stays_however_many_use_it():
    original = PLACES["shared"](W)
    assert strip_weights(original, exclude="w").model == original


def test_names_that_are_not_utf8_are_reported_as_text():
    data = model([node("MatMul", "x w?!")], {"w?!": W}).SerializeToString()
    result = strip_weights(data.replace(b"w?!", b"w\xff!"))
    assert actions(result, "stripped") == {"w\\xff!"}
    assert actions(restore_weights(result.model), "restored") == {"w\\xff!"}

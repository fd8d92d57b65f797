"""Restored models run, and their weights follow the statistics, the roles and the markers."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import decode
from onnxforge.tensors.seeded import BlockwiseUniform
from onnxforge.weights import pruning, restore_weights, sparsify, strip_weights
from tests.weights.helpers import (
    PLACES,
    W,
    actions,
    info,
    integers,
    is_lively,
    matmul,
    matrix_in,
    model,
    node,
    normal,
    report_of,
    run,
    values,
)

with_and_without_statistics = pytest.mark.parametrize("stats", [True, False])


def round_trip(original, *, stats=True, seed=42):
    return restore_weights(strip_weights(original, stats=stats).model, seed=seed).model


def marked(*dims, data_type=TensorProto.FLOAT, marker="TRT_WEIGHTLESS/"):
    fields = {"dims": dims, "data_type": data_type, "raw_data": b"", "doc_string": marker}
    return TensorProto(name="w", **fields)


@pytest.mark.parametrize("place", PLACES)
def test_a_sparse_weight_comes_back_sparse_wherever_it_is(place):
    restored = round_trip(sparsify(PLACES[place](W)).model)
    assert b"WEIGHTLESS" not in restored.SerializeToString()
    assert (np.count_nonzero(matrix_in(restored).reshape(2, 4, 4), axis=1) == 2).all()


def test_everything_but_the_values_comes_back():
    original = matmul()
    original.doc_string = "model notes"
    original.graph.initializer[0].doc_string = "tensor/notes"
    original.graph.initializer[0].metadata_props.add(key="owner", value="me")
    restored = round_trip(original)
    assert restored != original
    restored.graph.initializer[0].raw_data = W.tobytes()
    assert restored == original


def test_values_depend_on_the_seed_and_the_name_alone():
    nodes = [node("MatMul", "x v", "a"), node("MatMul", "a w")]
    two = round_trip(model(nodes, {"v": W, "w": W}))
    assert round_trip(matmul()) == round_trip(matmul())
    assert round_trip(matmul(), seed=1) != round_trip(matmul())
    assert values(two).tolist() == values(round_trip(matmul())).tolist()
    assert values(two).tolist() != values(two, "v").tolist()


@pytest.mark.parametrize(("mean", "std"), [(0, 0.02), (0, 300), (5, 1), (-1, 2), (-8, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_values_follow_the_statistics(mean, std, dtype):
    original = (normal("w", 256, 256) * std + mean).astype(dtype)
    restored = values(round_trip(matmul(original))).astype(np.float64)
    assert restored.std() == pytest.approx(std, rel=0.25)
    assert restored.mean() == pytest.approx(mean, abs=0.3 * std)


@pytest.mark.parametrize(
    ("user", "shape", "fan_in"),
    [
        (node("MatMul", "x w"), (400, 25), 400),
        (node("Gemm", "x w", transB=1), (400, 25), 25),
        (node("MatMul", "x w"), (4, 100, 25), 100),
        (node("Conv", "x w"), (64, 16, 3, 3), 144),
        (node("LSTM", "x w"), (2, 256, 25), 25),
    ],
)
def test_without_statistics_a_layer_keeps_the_variance_of_its_input(user, shape, fan_in):
    restored = values(round_trip(model([user], {"w": normal("w", *shape)}), stats=False))
    assert restored.var() * fan_in == pytest.approx(1, rel=0.1)


@with_and_without_statistics
@pytest.mark.parametrize(
    "nodes",
    [
        [node("BatchNormalization", "x a b c w")],
        [node("DequantizeLinear", "x w")],
        [node("Div", "x w")],
        [node("Pow", "x w")],
        [node("Add", "w eps", "v"), node("Sqrt", "v", "s"), node("Div", "x s")],
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_variances_and_scales_stay_positive(nodes, stats, dtype):
    skewed = (np.exp(3 * normal("w", 512)) * 1e-7).astype(dtype)
    original = model(nodes, {"w": skewed, "eps": dtype(0)})
    assert values(round_trip(original, stats=stats)).min() > 0


@with_and_without_statistics
@pytest.mark.parametrize(
    ("nodes", "zero"),
    [
        ([node("Div", "x w")], 0),
        ([node("DequantizeLinear", "w s z", "v"), node("Sqrt", "v")], -100),
    ],
)
def test_integer_divisors_and_variances_stay_above_their_zero(nodes, zero, stats):
    w = (np.abs(normal("w", 512)) * 20 + 1 + zero).astype(np.int8)
    original = model(nodes, {"w": w, "s": np.float32(0.1), "z": np.int8(zero)})
    assert values(round_trip(original, stats=stats)).min() > zero


@with_and_without_statistics
def test_a_deep_model_stays_finite_and_lively(stats):
    nodes, weights = [], {}
    for layer in range(30):
        names = " ".join(f"{part}{layer}" for part in "gbmv")
        nodes += [
            node("MatMul", f"x{layer or ''} w{layer}", f"h{layer}"),
            node("BatchNormalization", f"h{layer} {names}", f"x{layer + 1}"),
        ]
        weights[f"w{layer}"] = normal(f"w{layer}", 8, 8) / 3
        weights |= {name: np.abs(normal(name, 8)) + 0.1 for name in names.split()}
    restored = round_trip(model(nodes, weights), stats=stats)
    onnx.checker.check_model(restored, full_check=True)
    assert is_lively(run(restored))


@with_and_without_statistics
def test_a_layer_before_exp_cannot_overflow_it(stats):
    nodes = [node("MatMul", "x w", "h"), node("Flatten", "h", "f"), node("Exp", "f")]
    result = restore_weights(strip_weights(model(nodes, {"w": W}), stats=stats).model)
    assert is_lively(run(result.model, x=normal("x", 2, 8) * 300))
    assert "before Exp" in report_of(result).reason


@with_and_without_statistics
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(), (16,), (2, 16)], ids=["tensor", "axis", "blocks"])
def test_a_quantized_sparse_weight_comes_back_around_its_zero_point(stats, dtype, shape):
    blocks = {"axis": 0, "block_size": 4} if len(shape) == 2 else {}
    nodes = [node("DequantizeLinear", "w s z", "d", **blocks), node("MatMul", "x d")]
    weights = {
        "w": integers("w", 8, 16, dtype=dtype) % 81,
        "s": np.abs(normal("s", *shape)) / 50,
        "z": np.full(shape, 40, dtype),
    }
    matrix = matrix_in(round_trip(sparsify(model(nodes, weights)).model, stats=stats))
    assert np.count_nonzero(matrix.reshape(2, 4, 16), axis=1).max() == 2
    assert -20 < matrix.min() < 0 < matrix.max() < 20


@pytest.mark.parametrize("zero_point", [117, 131, 149])
def test_rounded_statistics_do_not_move_a_weight_off_its_zero_point(zero_point):
    w = (normal("w", 512, 64) * 35 + zero_point).round().clip(0, 255).astype(np.uint8)
    original = model([node("MatMulInteger", "x w  z")], {"w": w, "z": np.uint8(zero_point)})
    assert values(round_trip(original)).mean() == pytest.approx(zero_point, abs=0.5)


def test_without_statistics_a_weight_survives_a_coarse_quantizer():
    nodes = [
        node("QuantizeLinear", "w s", "q"),
        node("DequantizeLinear", "q s", "d"),
        node("MatMul", "x d"),
    ]
    assert is_lively(run(round_trip(model(nodes, {"w": W, "s": np.float32(5)}), stats=False)))


def test_without_statistics_dynamic_quantization_keeps_its_size():
    nodes = [
        onnx.helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "xs", "xz"]),
        node("MatMulInteger", "q w xz z", "i"),
        node("Cast", "i", "f", to=TensorProto.FLOAT),
        node("Mul", "xs s", "both"),
        node("Mul", "f both"),
    ]
    weights = {"w": integers("w", 256, 8), "z": np.zeros(8, "i1"), "s": np.full(8, 0.01, "f4")}
    restored = round_trip(model(nodes, weights, inputs=[info("x", [2, 256])]), stats=False)
    assert 0.2 < run(restored).std() < 5


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Constant", "", "w", value_floats=W[:, 0]), node("Add", "x w")],
        [node("LinearRegressor", "x", domain="ai.onnx.ml", coefficients=W.ravel(), targets=4)],
    ],
)
def test_lists_of_floats_come_back(nodes):
    original = model(nodes)
    restored = round_trip(original)
    onnx.checker.check_model(restored, full_check=True)
    assert b"WEIGHTLESS" not in restored.SerializeToString()
    assert is_lively(run(restored, x=np.ones((2, 8), np.float32)))
    assert not np.allclose(run(restored), run(original))


def test_an_old_file_without_the_models_marker_is_read():
    assert is_lively(run(restore_weights(matmul(marked(8, 4))).model))


def test_a_marker_on_a_filled_tensor_is_removed_and_the_values_stay():
    filled = matmul()
    filled.doc_string = "TRT_WEIGHTLESS"
    filled.graph.initializer[0].doc_string = "TRT_WEIGHTLESS/"
    result = restore_weights(filled)
    assert result.model == matmul()
    assert "nothing was restored" in result.warnings[0]


def test_a_marker_may_record_another_pattern_for_slabs_of_any_size(monkeypatch):
    stripped = matmul(marked(16, 20, marker="TRT_WEIGHTLESS/SPARSE_1_8"))
    whole = restore_weights(stripped).model
    assert (np.count_nonzero(values(whole).reshape(2, 8, 20), axis=1) == 1).all()
    monkeypatch.setattr(pruning, "LARGEST_SLAB", 1)
    assert restore_weights(stripped).model == whole


def test_any_part_of_a_seeded_payload_can_be_read_alone():
    payload = BlockwiseUniform(1, "w", dtype_of("float32"), 300_000, (-1, 1))
    whole = b"".join(payload.chunks())
    for start, length in [(0, 5), (524_280, 100), (1_199_990, 100), (3, 1_100_000)]:
        assert payload.read(start, length) == whole[start : start + length]


@pytest.mark.parametrize("dtype", ["int4", "int8", "int16", "int32"])
def test_seeded_integers_fill_their_range_evenly(dtype):
    payload = BlockwiseUniform(1, "w", dtype_of(dtype), 50_001, (-2, 2))
    drawn = decode(payload.read(), dtype_of(dtype), [50_001]).astype(int)
    assert np.bincount(drawn + 2) == pytest.approx([10_000] * 5, rel=0.05)


def test_a_sparsity_that_cannot_be_kept_gets_a_warning():
    result = restore_weights(matmul(marked(6, 4, marker="TRT_WEIGHTLESS/SPARSE_2_4")))
    assert "stays dense: axis 0 has length 6" in result.warnings[0]


@pytest.mark.parametrize(
    "text",
    ["{", "[]", '{"format":2}', '{"format":1,"mean":0,"std":NaN,"sign":0}', '{"format":1,"std":1}'],
)
def test_damaged_statistics_give_way_to_the_role(text):
    stripped = matmul(marked(8, 4))
    stripped.graph.initializer[0].metadata_props.add(key="onnxforge.stripped", value=text)
    result = restore_weights(stripped)
    assert "cannot be read" in result.warnings[0]
    assert result.model == restore_weights(matmul(marked(8, 4))).model


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (marked(2**20, 2**20), "would take 4.0 TiB, and the limit is 64.0 GiB"),
        (marked(2**62, 2**62), "the limit is"),
        (marked(-4, -4), "its shape is not valid"),
        (marked(4, data_type=99), "its dtype is not valid"),
    ],
)
def test_an_impossible_claim_is_refused_before_anything_is_written(tmp_path, weight, message):
    with pytest.raises(ForgeError, match=message):
        restore_weights(matmul(weight), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_disk_without_the_room_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1024)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ForgeError, match=r"takes 4\.0 KiB, but the disk has only 1\.0 KiB free"):
        restore_weights(matmul(marked(32, 32)), tmp_path / "new" / "m.onnx")
    assert actions(restore_weights(matmul(marked(8, 4)), tmp_path / "m.onnx"), "restored") == {"w"}

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnxforge import ForgeError, restore_weights, sparsify, strip_weights
from onnxforge.backends.reference import Evaluator
from onnxforge.cli.app import run as cli
from onnxforge.model import Model
from onnxforge.weights.analysis import analyse
from onnxforge.weights.calibration import calibrator
from onnxforge.weights.calibration.layers import WeightMatrices, layer_input
from onnxforge.weights.calibration.solver import _invert
from onnxforge.weights.kernel import TWO_OF_FOUR
from onnxforge.weights.prune_axis import pruning_layout
from tests.weights.helpers import (
    function,
    graph,
    info,
    integers,
    model,
    node,
    normal,
    report_of,
    run,
    sorted_prune,
    values,
)

MICROSOFT = {"domain": "com.microsoft"}


def samples(name, count, width=16):
    """Inputs that lie in few directions, as real ones do."""
    return normal(name, count, 4) @ normal("mixing", 4, width) + normal(name, count, width) / 20


def net():
    nodes = [
        node("Layer", "x w", "a", domain="local"),
        node("Relu", "a", "b"),
        node("MatMul", "b shared", "c"),
        node("Add", "c b", "d"),
        node("Gemm", "d last", "e", transB=1),
        node("MatMul", "e shared"),
    ]
    weights = {name: normal(name, 16, 16) / 4 for name in ("w", "shared", "last")}
    layer = function("Layer", "x w", [node("MatMul", "x w")])
    return model(nodes, weights, inputs=[info("x", [32, 16])], functions=[layer])


def error_of(pruned, dense, x):
    expected = run(dense, x=x)
    return np.linalg.norm(run(pruned, x=x) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("has_onnxruntime", [True, False])
def test_calibration_beats_magnitude_and_reports_its_error(has_onnxruntime, monkeypatch):
    monkeypatch.setattr(calibrator, "is_installed", lambda backend: has_onnxruntime)
    x, unseen = samples("x", 256), samples("unseen", 32)
    fitted, plain = sparsify(net(), calibrate={"x": x}), sparsify(net()).model
    assert fitted.warnings == ()
    assert sparsify(fitted.model, check=True).ok
    assert error_of(fitted.model, net(), unseen) < 0.6 * error_of(plain, net(), unseen)
    (error,) = fitted.calibration.errors
    assert error.calibrated == pytest.approx(error_of(fitted.model, net(), x[-32:]), abs=1e-3)
    assert error.magnitude == pytest.approx(error_of(plain, net(), x[-32:]), abs=1e-3)


def packed(zero_points=True):
    weights = {"w": integers("w", 6, 3, 8, dtype=np.uint8), "s": abs(normal("s", 18)) + 0.5}
    if zero_points:
        weights["z"] = integers("z", 6, 2, dtype=np.uint8) & 0x33 | 0x44
    made = node("MatMulNBits", " ".join(["x", *weights]), K=40, N=6, block_size=16, **MICROSOFT)
    made.attribute.append(helper.make_attribute("bits", 4))
    return model([made], weights, inputs=[info("x", [40, 40])])


@pytest.mark.parametrize("zero_points", [True, False])
def test_matmulnbits_is_pruned_as_onnxruntime_reads_it(zero_points):
    identity, dense = np.eye(40, dtype=np.float32), packed(zero_points)
    pruned = sparsify(dense).model
    np.testing.assert_array_equal(run(pruned, x=identity), sorted_prune(run(dense, x=identity), 0))
    restored = restore_weights(strip_weights(pruned).model)
    assert restored.warnings == ()
    assert (run(restored.model, x=identity).reshape(10, 4, 6) != 0).sum(1).max() == 2


def test_packed_weights_are_fitted_on_their_grid():
    result = sparsify(packed(), calibrate={"x": samples("x", 160, 40)})
    matrix = run(result.model, x=np.eye(40, dtype=np.float32))
    assert (matrix.reshape(10, 4, 6) != 0).sum(1).max() == 2
    (error,) = result.calibration.errors
    assert error.calibrated < error.magnitude / 2


def test_int4_is_pruned():
    numbers = integers("w", 8, 3) >> 4
    weights = {"w": helper.make_tensor("w", TensorProto.INT4, [8, 3], numbers.ravel())}
    nodes = [node("DequantizeLinear", "w s", "real"), node("MatMul", "x real")]
    pruned = sparsify(model(nodes, {**weights, "s": np.float32(0.5)})).model
    np.testing.assert_array_equal(values(pruned).astype(np.int8), sorted_prune(numbers, 0))


@pytest.mark.parametrize(
    ("made", "shape", "axis"),
    [
        (node("Attention", "x w", num_heads=2, **MICROSOFT), (8, 24), 0),
        (node("Einsum", "x w", equation="bi,oi->bo"), (4, 8), 1),
        (node("Einsum", "x w", equation="...i, ih o"), (8, 4, 4), 0),
        (node("Einsum", "w x", equation="...io,bi->...bo"), (4, 8, 4), 1),
        (node("Einsum", "x w", equation="bi,io->bio"), (8, 4), None),
        (node("GRU", "x w r", hidden_size=4), (1, 12, 8), 2),
    ],
)
def test_the_summed_axis_is_pruned(made, shape, axis):
    weight = normal("w", *shape)
    expected = weight if axis is None else sorted_prune(weight, axis)
    np.testing.assert_array_equal(values(sparsify(model([made], {"w": weight})).model), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"pads": [1, 0, 2, 1], "strides": [2, 1]},
        {"dilations": [2, 1], "group": 2},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "SAME_UPPER"},
    ],
)
def test_rows_times_matrices_is_the_convolution(settings):
    groups, x = settings.get("group", 1), normal("x", 2, 8, 7, 6)
    made = [node("Conv", "x w", **settings)]
    conv = Model(model(made, {"w": normal("w", 6, 8 // groups, 3, 2)}, inputs=[info("x", x.shape)]))
    analysis = analyse(conv)
    (weight,) = analysis.weights
    arranged = WeightMatrices(weight, pruning_layout(weight, analysis, TWO_OF_FOUR))
    matrices = arranged.read(weight.stored.payload)
    rows = layer_input(weight.uses[0], weight, analysis.outline.main).rows({"x": x})
    parts = zip(np.split(rows, groups, -1), matrices, strict=True)
    ours = np.concatenate([part.reshape(*rows.shape[:3], -1) @ m for part, m in parts], -1)
    np.testing.assert_allclose(
        np.moveaxis(ours, -1, 1), Evaluator(conv).run({"x": x})[0], atol=1e-4
    )
    assert bytes(arranged.encoded(matrices)) == values(conv.proto).tobytes()


def test_the_inverse_is_numpys():
    rows = normal("rows", 20, 1001) + 1
    matrix = rows.T @ rows / 40 + np.eye(1001, dtype=np.float32) / 8  # Far from the identity.
    np.testing.assert_allclose(_invert(matrix.copy()), np.linalg.inv(matrix), atol=5e-3)


def test_a_weight_in_a_subgraph_is_pruned_by_magnitude():
    branch = graph([node("MatMul", "x w", "inner")])
    made = [node("If", "yes", then_branch=branch, else_branch=branch)]
    branching = model(made, {"w": normal("w", 8, 4), "yes": np.array(True)})
    result = sparsify(branching, calibrate={"x": samples("x", 8, 8)})
    assert "by magnitude: it is used in a subgraph" in report_of(result).reason
    assert "1 weight could be pruned only by magnitude" in result.warnings[0]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"x": samples("x", 32)}, "too few samples"),
        ({"x": samples("x", 64) * np.float32(np.inf)}, "'x' is not finite"),
        ({"xs": samples("x", 64)}, "no input 'xs'"),
        ({"x": samples("x", 64, 12)}, "cannot have the shape"),
    ],
)
def test_bad_samples_are_refused(given, cause, tmp_path):
    with pytest.raises(ForgeError, match=cause):
        sparsify(net(), tmp_path / "out.onnx", calibrate=given)
    assert not list(tmp_path.iterdir())


def test_the_command_reports_as_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(net().SerializeToString())
    np.savez("s.npz", x=samples("x", 64))
    assert cli(["sparsify", "m.onnx", "-o", "s.npz", "--calibrate", "s.npz"]) == 2
    assert cli(["sparsify", "m.onnx", "-o", "o.onnx", "--calibrate", "s.npz", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)["calibration"]
    assert (report["held_out_runs"], report["errors"][0]["output"]) == (1, "y")

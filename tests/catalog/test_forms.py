"""`lower`, `constant_operands` and `portable_io`."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxforge import UnsupportedError, build
from onnxforge.catalog.forms.lowering import lower_model
from onnxforge.catalog.forms.version_steps import STEPS
from onnxforge.operators.schemas import NEWEST_OPSETS, find_operator

LOWER = {"lower": True, "constant_operands": True}


def run_in_onnxruntime(runtime, folder):
    """Check the case against its stored outputs, and return its model."""
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert runtime.load(folder / "model.onnx").status == "ok"
    for data in folder.glob("test_data_set_*"):
        inputs, outputs = (
            [onnx.load_tensor(path) for path in sorted(data.glob(f"{side}_*.pb"))]
            for side in ("input", "output")
        )
        assert [tensor.name for tensor in inputs] == [info.name for info in model.graph.input]
        result = runtime.run({tensor.name: numpy_helper.to_array(tensor) for tensor in inputs})
        assert result.status == "ok", result.cause
        found = result.outputs.values() if isinstance(result.outputs, dict) else result.outputs
        for actual, expected in zip(found, outputs, strict=True):
            np.testing.assert_allclose(actual, numpy_helper.to_array(expected), 1e-3, 1e-5)
    return model


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        ("reduce_mean_keepdims_example", 13),
        ("gridsample_bicubic", 17),
        ("split_equal_parts_2d", 11),
        ("maxpool_2d_ceil", 12),
        ("softmax_default_axis", 11),
        ("roialign_aligned_false", 10),
        ("layer_normalization_2d_axis1_expanded_ver18", 17),
    ],
)
def test_a_lowered_case_keeps_its_answer(tmp_path, runtime, name, opset):
    build(f"ops/{name}", tmp_path, opset=opset, parameters=LOWER, test_data=True)
    model = run_in_onnxruntime(runtime, tmp_path / "ops" / name)
    assert model.opset_import[0].version == opset
    assert model.ir_version <= 8


@pytest.mark.parametrize(
    ("name", "opset", "reason"),
    [
        ("maxpool_2d_ceil_output_size_reduce_by_one", 17, "drops a window"),
        ("averagepool_2d_dilations", 17, "the attribute dilations"),
        ("wrap_pad", 17, "the mode wrap"),
        ("split_1d_uneven_split_opset18", 17, "unequal"),
        ("scatternd_max", 17, "max and min"),
        ("softmax_axis_0", 12, "an axis before the last"),
        ("gelu_default_1", 17, "Gelu came with opset 20"),
        ("cast_FLOAT_to_FLOAT8E5M2", 17, "float8e5m2"),
        ("cast_FLOAT_to_FLOAT8E5M2FNUZ", 21, "saturation of infinity"),
    ],
)
def test_a_case_whose_answer_could_change_is_not_lowered(name, opset, reason):
    with pytest.raises(UnsupportedError, match=reason):
        build(f"ops/{name}", opset=opset, parameters=LOWER)


def test_a_change_without_a_rule_is_not_lowered():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 11]>
        g (float[2] x) => (float[2] y) { y = Clip(x) }""")
    with pytest.raises(UnsupportedError, match="Clip-11 is defined differently"):
        lower_model(model, 10)


def test_each_rule_names_a_version_of_its_operator():
    for key, _ in STEPS.items():
        if key.opset <= NEWEST_OPSETS[""]:
            assert find_operator(key.name, "", key.opset).since == key.opset, key


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("slice", ["x"]),
        ("resize_upsample_scales_nearest", ["X"]),
        ("gather_0", ["data", "indices"]),
    ],
)
def test_settings_become_initializers_and_data_stays(tmp_path, runtime, name, inputs):
    build(f"ops/{name}", tmp_path, opset=19, parameters=LOWER, test_data=True)
    model = run_in_onnxruntime(runtime, tmp_path / "ops" / name)
    assert [info.name for info in model.graph.input] == inputs


@pytest.mark.parametrize(
    "name",
    [
        "ops/cast_FLOAT8E5M2_to_FLOAT",
        "ops/cast_FLOAT_to_BFLOAT16",
        "dtypes/float8e5m2.input",
        "dtypes/bfloat16.initializer",
    ],
)
def test_portable_io_has_only_numpys_types(tmp_path, runtime, name):
    parameters = {"portable_io": True} | ({"lower": True} if name.startswith("ops") else {})
    build(name, tmp_path, opset=21, parameters=parameters, test_data=True)
    graph = run_in_onnxruntime(runtime, tmp_path / name).graph
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    assert types == {onnx.TensorProto.FLOAT}

"""The basic/, weights/ and dtypes/ models are what they claim, by numpy, onnx and two runtimes."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import tract
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxforge import build, catalog
from tests.bundle.helpers import as_onnx_reads


def convolve(image, kernel):
    windows = sliding_window_view(image, kernel.shape[2:], axis=(2, 3))
    return np.einsum("nchwij,mcij->nmhw", windows, kernel)


def unbounded_dds(Input):
    peak = int(convolve(Input, np.ones([3, 3, 3, 3])).max())
    return [np.tile(np.arange(peak).reshape(1, 1, -1, 1), [1, 4, 1, 1])]


def qdq_conv(x):
    scale = np.reshape([2, 4, 5], [3, 1, 1])
    rounded = np.round(x / scale) * scale
    assert all(channel.any() for channel in rounded[0])
    return [convolve(rounded, np.ones([3, 3, 3, 3]))]


# Each model's outputs, from its inputs and its seeded weights.
FORMULAS = {
    "basic/add_with_dup_inputs": lambda inp: [inp * 2],
    "basic/cleanable": lambda e, f: [f],
    "basic/const_fold_binary": lambda: [[1, 2, 3, 4]],
    "basic/const_fold_unary": lambda: [[np.e] * 5],
    "basic/constant_fold_bloater": lambda: [np.ones([1024, 2560])],
    "basic/external_data": lambda inp: [inp + np.arange(4)],
    "basic/lora_model": lambda input: [input @ np.arange(1, 17).reshape(4, 4)],
    "basic/multi_output": lambda input: [input[:2], input[2:]],
    "basic/needs_constraints": lambda x: [x + np.float32(65504) - np.float32(65504)],
    "basic/no_op_reshape": lambda data: [data],
    "basic/nonzero": lambda input: [np.nonzero(input)],
    "basic/reducable": lambda X0, Y0: [X0 + Y0] * 2,
    "basic/reducable_with_const": lambda: [np.ones([4, 4])],
    "basic/renamable": lambda a: [a],
    "basic/unbounded_dds": unbounded_dds,
    "weights/conv": lambda a, b: [convolve(a, b)],
    "weights/matmul": lambda a, b: [a @ b],
    "weights/matmul.bf16": lambda a, b: [a @ b],
    "weights/matmul.fp16": lambda a, b: [a @ b],
    "weights/qdq_conv": qdq_conv,
    "weights/sparse.conv": lambda a, b: [convolve(a, b)],
    "weights/sparse.matmul": lambda a, b: [a @ b],
    "weights/transpose_matmul": lambda a, b: [a @ b.T],
}
CANNOT_RUN = {"basic/empty", "basic/lora_adapter", "basic/toy_subgraph"}
NAMES = [item.name for family in ("basic", "weights", "dtypes") for item in catalog.find(family)]
STRIPPED = [name for name in NAMES if "weightless." in name]
DTYPES = [name.lower() for name, number in onnx.TensorProto.DataType.items() if number]
TRACT_DTYPES = ["bool", "float16", "float", "double"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog")
    build(["basic/*", "weights/*", "dtypes/*"], path, test_data=True)
    return path


def stored(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def data_sets(model_folder):
    def read(data_set, kind):
        paths = sorted(data_set.glob(f"{kind}_*.pb"))
        return [as_onnx_reads(onnx.load_tensor(path)) for path in paths]

    found = sorted(model_folder.glob("test_data_set_*"))
    assert found
    return [(read(data_set, "input"), read(data_set, "output")) for data_set in found]


def test_every_model_that_can_run_has_a_formula():
    others = {name for name in NAMES if not name.startswith("dtypes/")}
    assert others - CANNOT_RUN - set(STRIPPED) == set(FORMULAS)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_model_gives_what_numpy_gives(folder, name):
    path = folder / name / "model.onnx"
    model = onnx.load(path)
    weights = stored(model)
    rng = np.random.default_rng(0)
    inputs = {}
    for value in model.graph.input:
        if value.name not in weights:
            declared = value.type.tensor_type
            shape = [dim.dim_value for dim in declared.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
            inputs[value.name] = rng.uniform(-2, 2, shape).astype(dtype)
    seeded = {key: weights[key] for key in weights.keys() & {"b", "x"}}
    arguments = {key: value.astype(np.float32) for key, value in (inputs | seeded).items()}
    # onnxruntime has no bfloat16 MatMul.
    engine = ReferenceEvaluator(model) if "bf16" in name else onnxruntime.InferenceSession(path)
    tolerance = 2e-2 if name.endswith("16") else 1e-5
    for actual, wanted in zip(engine.run(None, inputs), FORMULAS[name](**arguments), strict=True):
        assert actual.shape == np.shape(wanted)
        assert np.abs(wanted).max() > 0.1
        np.testing.assert_allclose(actual.astype(float), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"basic/lora_adapter", *STRIPPED}))
def test_a_valid_model_passes_onnxs_full_check(folder, name):
    onnx.checker.check_model(folder / name / "model.onnx", full_check=True)


def test_the_adapter_changes_the_lora_models_output(folder):
    session = onnxruntime.InferenceSession(folder / "basic/lora_model/model.onnx")
    inputs = {"input": np.ones([4, 4], np.float32)}
    assert session.run(None, inputs)[0].tolist() == [[28, 32, 36, 40]] * 4
    adapter = onnxruntime.LoraAdapter()
    adapter.Load(str(folder / "basic/adapter.orl"))
    options = onnxruntime.RunOptions()
    options.add_active_adapter(adapter)
    assert session.run(None, inputs, options)[0].tolist() == [[154, 176, 198, 220]] * 4


def test_external_data_lies_in_the_named_file(folder):
    data = (folder / "basic/external_data/weights.onnx_data").read_bytes()
    assert np.frombuffer(data, np.float32).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("name", "axis"), [("matmul", 0), ("conv", 1)])
def test_a_sparse_model_keeps_the_larger_two_of_each_four_summed_weights(name, axis):
    dense, sparse = (
        np.moveaxis(stored(build(f"weights/{prefix}{name}").model)["b"], axis, -1).reshape(-1, 4)
        for prefix in ("", "sparse.")
    )
    third = np.sort(np.abs(dense))[:, 2:3]
    np.testing.assert_array_equal(sparse, np.where(np.abs(dense) >= third, dense, 0))


@pytest.mark.parametrize("name", STRIPPED)
def test_a_weightless_model_is_its_base_without_the_weights(name):
    graph, base = (build(each).model.graph for each in (name, name.replace("weightless.", "")))
    assert graph.node == base.node
    marker = "TRT_WEIGHTLESS/SPARSE_2_4" if "sparse" in name else "TRT_WEIGHTLESS/"
    emptied = {
        tensor.name: tensor.doc_string for tensor in graph.initializer if not tensor.raw_data
    }
    assert emptied == dict.fromkeys(["x", "Weights_0"] if "qdq" in name else ["b"], marker)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_form_of_a_dtype_holds_the_same_edge_values(folder, dtype):
    tensors = []
    for typed_field in (False, True):
        options = {"parameters": {"typed_field": typed_field}}
        forms = [build(f"dtypes/{dtype}.initializer", **options).model.graph.initializer[0]]
        if not dtype.startswith("float6"):
            graph = build(f"dtypes/{dtype}.attribute", **options).model.graph
            assert not graph.initializer
            forms.append(graph.node[0].attribute[0].t)
        assert {t.HasField("raw_data") for t in forms} == {not typed_field and dtype != "string"}
        tensors += forms
    assert {tensor.data_type for tensor in tensors} == {getattr(onnx.TensorProto, dtype.upper())}
    first, *others = (numpy_helper.to_array(tensor) for tensor in tensors)
    assert all(repr(other.tolist()) == repr(first.tolist()) for other in others)
    fed = [inputs[0].item() for inputs, _ in data_sets(folder / f"dtypes/{dtype}.input")]
    assert repr(fed) == repr(first.tolist())
    if dtype not in ("string", "bool"):
        limits = (ml_dtypes.iinfo if "int" in dtype else ml_dtypes.finfo)(first.dtype)
        assert first[:2].real.tolist() == [limits.min, limits.max]


@pytest.mark.parametrize(
    ("dtype", "opset"), [("bfloat16", 13), ("float8e5m2", 19), ("int4", 21), ("float4e2m1", 23)]
)
def test_a_dtype_uses_the_first_opset_that_has_it(dtype, opset):
    assert build(f"dtypes/{dtype}.input").model.opset_import[0].version == opset


@pytest.mark.parametrize(
    "name",
    [name for name in FORMULAS if "bf16" not in name]
    + [name for name in NAMES if name.removeprefix("dtypes/").partition(".")[0] in TRACT_DTYPES],
)
def test_tract_agrees_with_the_test_data(folder, name):
    runnable = tract.onnx().load(str(folder / name / "model.onnx")).into_model().into_runnable()
    tolerance = 0 if name.startswith("dtypes/") else 1e-2 if "fp16" in name else 1e-5
    for inputs, outputs in data_sets(folder / name):
        if len(inputs) > runnable.input_count():
            continue  # tract takes an input with a default for a constant.
        for result, wanted in zip(runnable.run(inputs), outputs, strict=True):
            actual = result.to_numpy()
            if tolerance:
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)

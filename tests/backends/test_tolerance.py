"""A tolerance admits a correct runtime, and no zeros."""

import numpy as np
import pytest

import onnxforge
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.tolerance import case_tolerance, measure_tolerance
from onnxforge.model import load_model
from onnxforge.model.index import read_index
from onnxforge.testdata.case_folders import read_data_set
from tests.validation.helpers import model

X = np.float32([0.3, -0.7, 0.9, 0.1])


def tolerance_of(nodes, x=X, output="float[4]"):
    text = f"g (float[4] x) => ({output} y) <float big = {{1000.5}}> {{ {nodes} }}"
    return case_tolerance([measure_tolerance(Evaluator(load_model(model(text))), {"x": x})])


def test_moving_values_needs_no_absolute_tolerance():
    assert tolerance_of("a = Relu(x) y = Transpose(a)").atol == 0


def test_cancellation_widens_it_by_what_float32_loses():
    # Near 1000, float32 has steps of 2**-14.
    assert 2**-14 <= tolerance_of("a = Add(x, big) y = Sub(a, big)").atol < 0.01


def test_it_shrinks_with_the_values():
    assert tolerance_of("y = Mul(x, x)", X * np.float32(1e-6)).atol < 1e-16


def test_a_tie_that_rounding_decides_is_not_steady():
    nodes = "a = Mul(x, big) b = Div(a, big) y = Less(b, x)"
    assert not tolerance_of(nodes, output="bool[4]").steady
    assert tolerance_of("a = Mul(x, big) y = Less(a, x)", output="bool[4]").steady


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("arch/bert", {"dtype": "float16"}),
        ("arch/llama", {"dtype": "float16"}),
        ("arch/mobilenet_v1", {}),
        ("ops/dft", {}),
    ],
)
def test_onnxruntime_passes_and_zeros_do_not(tmp_path, name, parameters):
    onnxforge.build(name, tmp_path, parameters=parameters, test_data=True)
    (result,) = onnxforge.test(tmp_path, jobs=1).runtimes[0].cases
    assert result.status == "pass", result.message

    (case,) = read_index(tmp_path).models[name].cases
    source = load_model(tmp_path / case.model)
    data_sets = [read_data_set(source, tmp_path / folder) for folder in case.data]
    for data in data_sets:
        zeros = {output: np.zeros_like(value) for output, value in data.outputs.items()}
        assert not onnxforge.compare_outputs(data.outputs, zeros, rtol=case.rtol, atol=case.atol)
    if name == "arch/bert":
        assert [data.inputs["token_type_ids"].any() for data in data_sets[:2]] == [False, True]
    if name == "arch/llama":
        assert [data.inputs["input_ids"].shape for data in data_sets[:3]] == [
            (2, 5),
            (3, 11),
            (1, 1),
        ]

"""Which runtime computes the expected outputs."""

import numpy as np
import pytest

from onnxforge.backends.expected import expected_outputs
from onnxforge.backends.witnesses import open_oracles
from onnxforge.model import load_model
from tests.validation.helpers import model


@pytest.fixture(scope="module")
def oracles():
    with open_oracles() as shared:
        yield shared


def test_the_reference_evaluator_computes_the_outputs(oracles):
    source = load_model(model("g (float[3] x) => (float[3] y) { y = Exp(x) }"))
    expected = expected_outputs(source, oracles)
    (run,) = expected.data_sets
    assert expected.oracle == ("reference", "onnxruntime")
    np.testing.assert_allclose(run.outputs["y"], np.exp(run.inputs["x"]), rtol=1e-6)


def test_onnxruntime_computes_what_the_evaluator_cannot(oracles):
    text = "g (float[3] x) => (float[3] y) { y = com.microsoft.QuickGelu <alpha = 1.0> (x) }"
    source = load_model(model(text, opsets='"": 21, "com.microsoft": 1'))
    expected = expected_outputs(source, oracles)
    (run,) = expected.data_sets
    x = run.inputs["x"]
    assert expected.oracle == ("onnxruntime",)
    np.testing.assert_allclose(run.outputs["y"], x / (1 + np.exp(-x)), rtol=1e-4)


def test_a_random_model_is_marked_and_has_data(oracles):
    source = load_model(model("g (float[3] x) => (float[3] y) { y = RandomNormalLike(x) }"))
    expected = expected_outputs(source, oracles)
    assert expected.random and expected.data_sets[0].outputs["y"].shape == (3,)

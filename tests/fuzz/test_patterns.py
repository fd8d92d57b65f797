"""The patterns are what their names say, and both the catalog and the fuzzer can draw them."""

import numpy as np
import onnx
import pytest

from onnxforge import build
from onnxforge.backends.reference import Evaluator
from onnxforge.fuzz.draft import Draft
from onnxforge.fuzz.near_misses import _RandomStencil
from onnxforge.model import Model
from onnxforge.patterns import PATTERNS


@pytest.mark.parametrize(
    ("name", "operator", "miss"),
    [
        ("gelu", "Gelu(x0)", "one_2"),
        ("gelu_tanh", 'Gelu<approximate = "tanh">(x0)', "power_2"),
        ("hard_swish", "HardSwish(x0)", "shift_2"),
        ("softmax", "Softmax(x0)", "axis_0"),
    ],
)
def test_a_pattern_equals_its_operator_and_a_near_miss_does_not(name, operator, miss):
    inputs = {"x0": np.linspace(-3, 3, 48, dtype=np.float32).reshape(2, 3, 8)}
    fused = onnx.parser.parse_model(
        f'<opset_import: ["": 21]> g (float[2,3,8] x0) => (float[2,3,8] y) {{ y = {operator} }}'
    )
    models = fused, build(f"patterns/{name}").model, build(f"patterns/{name}.{miss}").model
    expected, exact, missed = (Evaluator(Model(model)).run(inputs)[0] for model in models)
    np.testing.assert_allclose(exact, expected, atol=1e-5)
    assert np.abs(missed - expected).max() > 0.01


@pytest.mark.parametrize("name", PATTERNS)
def test_the_fuzzer_can_draw_it(name):
    for seed in range(20):
        draft = Draft(seed, opset=21)
        with draft.attempt(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(_RandomStencil, "choose", lambda self, name, usual, *others: usual)
            PATTERNS[name].draw(_RandomStencil(draft, most_nodes=50))
        if draft.steps:
            return
    pytest.fail(str(draft.refusals))

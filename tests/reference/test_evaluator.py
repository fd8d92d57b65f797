"""The reference's evaluator: scopes, functions, hooks and failures."""

import numpy as np
import pytest

from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.model import Model
from tests.validation.helpers import model

X = np.log(np.array([[[1, 2], [3, 4]]], np.float32))


def evaluator(text, **options):
    return Evaluator(Model(model(text, **options)))


def test_a_function_in_a_subgraph_has_its_own_opset_and_attributes():
    running = evaluator("""g (bool c, float[1,2,2] x) => (float[1,2,2] y, float[1,2,2] z) {
        y = If (c) <then_branch = t () => (float[1,2,2] a) { a = local.F (x) },
                    else_branch = e () => (float[1,2,2] b) { b = Neg (x) }>
        z = local.F <axis = 2> (x) }
        <domain: "local", opset_import: ["": 11]>
        F <axis> (p) => (q) { q = Softmax <axis: int = @axis> (p) }""")
    y, z = running.run({"c": np.array(True), "x": X})
    np.testing.assert_allclose(y.ravel(), [0.1, 0.2, 0.3, 0.4], rtol=1e-6)
    np.testing.assert_allclose(z.ravel(), [1 / 3, 2 / 3, 3 / 7, 4 / 7], rtol=1e-6)


def test_all_values_are_given_and_a_hook_may_change_them():
    running = evaluator("g (float[1] x) => (float[1] y) { n = Neg (x)  y = Mul (n, x) }")
    feeds = {"x": np.array([3], np.float32)}
    assert running.all_values(feeds) == {"x": [3], "n": [-3], "y": [-9]}
    running.hook = lambda key, node, inputs, outputs: inputs if key.name == "Neg" else None
    assert running.run(feeds) == [[9]]


def test_an_input_is_left_as_it_was():
    running = evaluator("""g (float[2] x) => (float[2] y) <int64[1,1] at = {0}, float[1] v = {7}> {
        y = ScatterND (x, at, v) }""")
    x = np.zeros(2, np.float32)
    assert running.run({"x": x})[0].tolist() == [7, 0]
    assert x.tolist() == [0, 0] and x.flags.writeable


def test_random_values_are_the_same_in_every_run():
    text = "g () => (float[999] a, float[999] b) {{ a = {0} b = {0} }}"
    text = text.format("RandomNormal <shape = [999], mean = 5.0> ()")
    (a, b), (again, _) = evaluator(text).run({}), evaluator(text).run({})
    assert (a == again).all() and (a != b).all() and abs(a.mean() - 5) < 0.2


@pytest.mark.parametrize(
    ("node", "opset", "status", "words"),
    [
        ("Div (x, x)", 21, "error", "divides an integer by zero"),
        ("Add (x, nothing)", 21, "error", "nothing defines its input"),
        ("Cast <to = 1> (x)", 21, "error", "declared as int64, but is float32"),
        ("local.Unknown (x)", 21, "unsupported", "no such operator"),
        ("Neg (x)", 999, "too-new", "opset 999"),
    ],
)
def test_a_failure_says_whose_it_is(node, opset, status, words):
    text = f"g (int64[1] x) => (int64[1] y) {{ y = {node} }}"
    with pytest.raises(BackendError, match=words) as caught:
        evaluator(text, opsets=f'"": {opset}, "local": 1').run({"x": np.zeros(1, np.int64)})
    assert caught.value.status == status

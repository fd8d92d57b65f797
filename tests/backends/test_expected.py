"""Who computes the expected outputs, and which data sets a model gets."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxforge.backends.expected import DataRequest, expected_outputs
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.runner import Runner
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
    text = "g (float[3, 1, 1] x) => (float[3, 1, 1] y) { y = com.microsoft.Inverse(x) }"
    source = load_model(model(text, opsets='"": 21, "com.microsoft": 1'))
    expected = expected_outputs(source, oracles)
    (run,) = expected.data_sets
    x = run.inputs["x"]
    assert expected.oracle == ("onnxruntime",)
    np.testing.assert_allclose(run.outputs["y"], 1 / x, rtol=1e-4)


def test_a_random_model_is_marked_and_has_data(oracles):
    source = load_model(model("g (float[3] x) => (float[3] y) { y = RandomNormalLike(x) }"))
    expected = expected_outputs(source, oracles)
    assert expected.random and expected.data_sets[0].outputs["y"].shape == (3,)


def data_of(oracles, text, **options):
    return expected_outputs(load_model(model(text)), oracles, vary=True, **options)


def column(expected, name):
    return [{**data.inputs, **data.outputs}.get(name) for data in expected.data_sets]


class WrongSine(OnnxRuntimeBackend):
    """Computes a cosine in place of each sine."""

    def load(self, path, options):
        proto = onnx.load(path)
        for node in proto.graph.node:
            node.op_type = node.op_type.replace("Sin", "Cos")
        onnx.save(proto, path)
        return super().load(path, options)


SINE = "g (float[3] x) => (float[3] y) { a = Exp(x) [wave] b = Sin(a) y = Neg(b) }"


def test_a_disagreement_stores_nothing_unless_it_is_settled(oracles, monkeypatch):
    with Runner(WrongSine()) as wrong:
        both = replace(oracles, onnxruntime=wrong)
        expected = data_of(both, SINE)
        assert expected.data_sets == ()
        assert "disagree, first at Sin 'wave', in 'b': 3 of 3 values differ" in expected.reason

        for settled, oracle in ("Neg", ()), ("Sin", ("reference",)):
            monkeypatch.setattr(
                "onnxforge.backends.witnesses.onnxruntime_departure",
                lambda key, *_, settled=settled: key.name == settled,
            )
            assert data_of(both, SINE).oracle == oracle


def test_the_data_is_the_same_without_onnxruntime(oracles, monkeypatch):
    with_it = data_of(oracles, SINE)
    monkeypatch.setattr("onnxforge.backends.expected.is_installed", lambda backend: False)
    without = data_of(oracles, SINE)
    assert (without.oracle, without.tolerance) == (("reference",), with_it.tolerance)


def test_outputs_that_a_recipe_gives_stay_and_do_not_loosen_the_tolerance(oracles):
    request = DataRequest(outputs={"y": np.float32([7, 8, 9])})
    expected = expected_outputs(load_model(model(SINE)), oracles, [request])
    assert (expected.oracle, column(expected, "y")[0].tolist()) == (("recipe",), [7, 8, 9])
    assert expected.tolerance.atol < 1e-4


@pytest.mark.parametrize(
    ("ratio", "training", "random"), [(0.5, 1, True), (0.5, 0, False), (0, 1, False)]
)
def test_dropout_is_random_only_where_it_drops(oracles, ratio, training, random):
    text = f"""g (float[9] x) => (float[9] y) <float r = {{{ratio}}}, bool t = {{{training}}}> {{
        same = Identity(t)
        y = Dropout(x, r, same) }}"""
    assert data_of(oracles, text).random is random


def test_further_data_has_another_shape_and_reaches_both_bounds(oracles):
    text = """g (float[batch,8] x) => (float[batch,8] y) <float lo = {-20}, float hi = {6}> {
        y = Clip(x, lo, hi) }"""
    outputs = column(data_of(oracles, text), "y")
    assert [y.shape for y in outputs[:2]] == [(2, 8), (3, 8)]
    assert (min(y.min() for y in outputs), max(y.max() for y in outputs)) == (-20, 6)


def test_further_data_takes_the_other_side_of_a_computed_condition(oracles):
    text = """g (float[4] x) => (float y) <float limit = {30}> {
        total = ReduceSum <keepdims = 0> (x)
        above = Greater(total, limit)
        y = If(above) <
            then_branch = a () => (float one) { one = Constant <value_float = 1.0> () },
            else_branch = b () => (float two) { two = Constant <value_float = 2.0> () }> }"""
    assert sorted(map(float, column(data_of(oracles, text), "y"))) == [1, 2]


def test_further_data_keeps_within_an_operators_domain(oracles):
    text = "g (float[8] x) => (float[8] y) { a = Asin(x) y = Tanh(a) }"
    assert all(np.isfinite(y).all() for y in column(data_of(oracles, text), "y"))


def test_further_data_overrides_a_default_unless_it_is_fed_by_position(oracles):
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {2, 4}> { y = Mul(x, w) }"
    expected = data_of(oracles, text)
    x, w, y = (column(expected, name)[1] for name in "xwy")
    assert w.tolist() == [1, 2] and (y == x * w).all()
    assert column(data_of(oracles, text, by_position=True), "w") == [None]


class Unimportable(OnnxRuntimeBackend):
    def version(self):
        raise ImportError("a library is missing")


def test_an_onnxruntime_that_cannot_start_leaves_one_witness(oracles):
    with Runner(Unimportable()) as broken:
        expected = data_of(replace(oracles, onnxruntime=broken), SINE)
    assert expected.oracle == ("reference",)
    assert "a library is missing" in expected.warnings[0]

"""Naming the optimiser's pass, grouping by cause, and what is no finding."""

import numpy as np
import onnx
import pytest

from onnxforge.backends.choice import choose_runtime
from onnxforge.backends.verdict import Verdict, judge
from onnxforge.fuzz.causes import FaultCause
from onnxforge.fuzz.false_alarms import certain_tolerance, is_quantization_error
from onnxforge.fuzz.optimizer_passes import needed_passes
from onnxforge.fuzz.settings import Refused
from onnxforge.model import Model
from onnxforge.testdata.comparison import compare_outputs
from onnxforge.testdata.runtime_values import DataSet


def parsed(graph):
    return Model(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}'))


@pytest.mark.parametrize(
    ("needed", "named"),
    [
        ([], ()),
        (["EliminateIdentity"], ("EliminateIdentity",)),
        (["LayerNormFusionL2"], ("LayerNormFusion",)),
        (["GemmSumFusion", "NhwcTransformer"], ("GemmSumFusion", "NhwcTransformer")),
    ],
)
def test_the_passes_that_a_failure_needs(needed, named):
    assert needed_passes(lambda disabled: set(needed).isdisjoint(disabled)) == named


def test_options_change_for_one_block():
    pytest.importorskip("onnxruntime")
    model = parsed("(float[1] x) => (float[1] y) { y = Abs(x) }")
    data = [DataSet({"x": np.float32([-1])}, {"y": np.float32([1])})]
    with choose_runtime().runner() as runner:
        assert judge(runner, model, data).status == "pass"
        with runner.options_changed({"optimize": "no such level"}):
            assert judge(runner, model, data).status == "error"
        assert judge(runner, model, data).status == "pass"


def cause(symptom, operators, *passes):
    return FaultCause(symptom, frozenset(operators.split()), passes)


@pytest.mark.parametrize(
    ("known", "other", "is_same"),
    [
        (cause("values", "Div Mul", "DivMulFusion"), cause("shape", "Abs", "DivMulFusion"), True),
        (cause("values", "Div Mul", "DivMulFusion"), cause("values", "Div Mul"), False),
        (
            cause("run", "Pad", "TransposeOptimizer"),
            cause("run", "Tile", "TransposeOptimizer"),
            False,
        ),
        (cause("shape", "MaxPool"), cause("shape", "LpPool"), True),
        (cause("values", "ReduceL1"), cause("values", "ReduceL2"), False),
        (cause("load", "Abs Loop"), cause("load", "Loop Neg"), True),
        (cause("values", "Abs"), cause("crash", "Abs"), False),
    ],
)
def test_grouping(known, other, is_same):
    assert known.explains(other) == is_same


def test_a_known_operator_explains_only_a_failure_that_starts_there():
    known, other = cause("values", "Abs"), cause("values", "Abs Neg")
    assert known.explains(other, {"Abs"})
    assert not known.explains(other, {"Neg"})


def test_a_reduced_model_on_a_step_is_in_doubt():
    model = parsed("(float[1] x, float[1] z) => (float[1] y) { t = Div(x, z) \n y = Floor(t) }")
    assert certain_tolerance(model, {"x": np.float32([1]), "z": np.float32([0.3])})
    with pytest.raises(Refused):
        certain_tolerance(model, {"x": np.float32([0.9]), "z": np.float32([0.3])})


def test_a_reduced_model_with_a_scale_of_zero_is_in_doubt():
    model = parsed("(int8[1] x, float s) => (float[1] y) { y = DequantizeLinear(x, s) }")
    assert certain_tolerance(model, {"x": np.int8([1]), "s": np.array(1, np.float32)})
    with pytest.raises(Refused):
        certain_tolerance(model, {"x": np.int8([1]), "s": np.array(0, np.float32)})


@pytest.mark.parametrize(("error", "is_meant"), [(0.5, True), (3, False)])
def test_a_step_of_quantization_is_no_fault(error, is_meant):
    model = parsed(
        "(float[1] x) => (float[1] y) <float s = {0.5}> "
        "{ q = QuantizeLinear(x, s) \n y = DequantizeLinear(q, s) }"
    )
    data = DataSet({"x": np.float32([4])}, {"y": np.float32([4])})
    found = compare_outputs(data.outputs, [np.float32([4 + error])])
    verdict = Verdict("wrong", "compare", max_error=found.max_error, comparison=found)
    assert is_quantization_error(model, data, verdict) == is_meant

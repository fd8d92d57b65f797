"""The generator of every operator, and what onnxforge itself makes of its models."""

import os
import subprocess
import sys

import numpy as np
import pytest

from onnxforge.backends.choice import choose_runtime
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.verdict import judge
from onnxforge.errors import ForgeError
from onnxforge.fuzz.every_operator import operator_names, random_case
from onnxforge.fuzz.settings import FUNCTIONS, GeneratorSettings, NodeSignature
from onnxforge.model.descriptions import operator_names as operators_in
from tests.fuzz.ourselves import check_case, check_reduced, check_weights, picky_runner


@pytest.fixture(scope="module")
def cases():
    return [random_case(seed) for seed in range(20)]


def test_random_models_are_valid_and_finite(cases):
    for case in cases:
        check_case(case)
        for value in Evaluator(case.model).all_values(case.data_set.inputs).values():
            if isinstance(value, np.ndarray) and value.dtype != object:
                assert np.isfinite(value.astype(np.float64)).all()


def test_they_stay_valid_when_stripped_and_restored(cases):
    for case in cases[:10]:
        check_weights(case)


def test_they_stay_valid_when_reduced(cases):
    with picky_runner() as runner:
        for seed, case in enumerate(cases[:3]):
            assert check_reduced(case, seed, runner) < len(case.signatures) / 2


def test_every_operator_can_be_drawn():
    for name in operator_names():
        case = random_case(0, GeneratorSettings(nodes=1, operators=(name,)))
        assert name in operators_in(case.model.proto)
        check_case(case)


def test_onnxruntime_agrees_on_steps_and_ties():
    names = "Add ArgMax Cast Div Floor Greater MatMul QuantizeLinear Round Softmax Sub Tanh TopK"
    settings = GeneratorSettings(8, tuple(names.split()), (17,), ("float32", "float16"))
    with choose_runtime(["onnxruntime"], None, {"optimize": "none"}).runner() as runner:
        for seed in range(15):
            case = random_case(seed, settings)
            rtol, atol = case.tolerance.rtol, case.tolerance.atol
            verdict = judge(runner, case.model, [case.data_set], rtol=rtol, atol=atol)
            assert verdict.status == "pass", (seed, verdict.message)


def test_the_settings_are_kept():
    avoid = {("Mul", 14), FUNCTIONS}
    settings = GeneratorSettings(5, ("Add", "Mul", "Neg"), (15,), ("int32",), avoid)
    for seed in range(20):
        case = random_case(seed, settings)
        assert [entry.version for entry in case.model.proto.opset_import] == [15]
        assert len(case.signatures) == 5
        for signature in case.signatures.values():
            assert signature.operator in ("Add", "Neg")
            assert {*signature.inputs, *signature.outputs} == {"int32"}
    avoid.add(NodeSignature("Neg", 13, ("int32",), ("int32",)))
    assert {s.operator for s in random_case(0, settings).signatures.values()} == {"Add"}


def test_settings_that_allow_no_model_are_refused():
    with pytest.raises(ForgeError, match="no model"):
        random_case(0, GeneratorSettings(operators=("Sin",), dtypes=("int32",)))


def test_a_seed_gives_the_same_bytes_in_another_process(cases):
    code = (
        "import sys; from onnxforge.fuzz.every_operator import random_case\n"
        "for seed in range(8):\n"
        "    sys.stdout.buffer.write(random_case(seed).model.proto.SerializeToString())"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    written = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert written == b"".join(case.model.proto.SerializeToString() for case in cases[:8])

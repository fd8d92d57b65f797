import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from onnxforge.bundle import pack, unpack
from onnxforge.tensors.dtypes import dtype_of
from tests.bundle.helpers import NUMPY_DTYPES, assert_same, run_in_onnxruntime

RANDOM = np.random.default_rng(0)
SIGNED = RANDOM.normal(1, 3, (700, 500)).astype(np.float32)
POSITIVE = RANDOM.uniform(2, 5, (300, 300))


def attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def test_both_signs_give_a_normal_and_one_sign_a_uniform():
    model = pack([SIGNED, POSITIVE], randomize=True)
    assert [node.op_type for node in model.graph.node] == ["RandomNormal", "RandomUniform"]
    normal, uniform = map(attributes, model.graph.node)
    assert (normal["mean"], normal["scale"]) == pytest.approx((SIGNED.mean(), SIGNED.std()), 1e-5)
    assert (uniform["low"], uniform["high"]) == pytest.approx((POSITIVE.min(), POSITIVE.max()))
    assert model.ByteSize() < 1000


@pytest.mark.parametrize("read", [unpack, run_in_onnxruntime])
def test_tensors_are_drawn_from_their_distribution_each_with_its_own_seed(read):
    model = pack([SIGNED, SIGNED, POSITIVE], randomize=True)
    assert len({attributes(node)["seed"] for node in model.graph.node}) == 3
    first, second, third = read(model)
    assert (first.dtype, first.shape, third.dtype) == (np.float32, SIGNED.shape, np.float64)
    assert (first.mean(), first.std()) == pytest.approx((1, 3), abs=0.05)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
    assert POSITIVE.min() <= third.min() < 2.01
    assert 4.99 < third.max() <= POSITIVE.max()


def test_the_seed_decides_the_values():
    first, again, other = (unpack(pack(POSITIVE, randomize=True, seed=seed)) for seed in (1, 1, 2))
    assert_same(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("dtype", [d for d in NUMPY_DTYPES if dtype_of(d).kind == "float"], ids=str)
def test_every_float_type_gives_a_valid_model(dtype):
    signed = SIGNED[:20, :20] if dtype_of(dtype).name != "float8e8m0" else POSITIVE
    value = [signed.astype(dtype), POSITIVE[:20, :20].astype(dtype)]
    model = pack(value, randomize=True)
    assert not model.graph.initializer
    onnx.checker.check_model(model, full_check=True)
    for drawn in (unpack(model), ReferenceEvaluator(model).run(None, {})):
        assert [(a.dtype, a.shape) for a in drawn] == [(a.dtype, a.shape) for a in value]
        assert all(np.isfinite(array.astype(np.float32)).all() for array in drawn)


def test_onnxruntime_runs_a_random_float16():
    (drawn,) = run_in_onnxruntime(pack(SIGNED.astype(np.float16), randomize=True))
    assert drawn.dtype == np.float16
    assert drawn.astype(float).std() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    "value",
    [
        0.5,
        SIGNED[0, :63],
        np.arange(1000),
        np.append(POSITIVE[0], -np.inf),
        np.append(POSITIVE[0], np.nan),
        POSITIVE[0] * 1e300,
        np.full(100, 0.1),
    ],
    ids=["float", "small", "integer", "infinite", "nan", "past float32", "between two float32"],
)
def test_what_no_generator_can_stand_for_stays(value):
    assert_same(unpack(pack(value, randomize=True)), value)


def test_a_constant_tensor_is_drawn_as_that_constant():
    model = pack(np.zeros((100, 100), np.float32), randomize=True)
    assert model.ByteSize() < 500
    assert not unpack(model).any()
    assert not run_in_onnxruntime(model)[0].any()

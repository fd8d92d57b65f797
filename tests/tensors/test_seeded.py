import hashlib

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxforge.model.opsets import lowest_ir_version
from onnxforge.tensors.seeded import fan_in, uniform_array
from tests.model.helpers import model_of, weight


def test_values_follow_the_documented_formula():
    key = int.from_bytes(hashlib.sha256(b"42\0w").digest(), "little")
    word = int(np.random.PCG64(key).random_raw())
    expected = [((word >> shift) % 2**24) / 2**23 - 1 for shift in (8, 40)]
    assert uniform_array(42, "w", np.float32, [2], -1, 1).tolist() == expected


def test_a_longer_tensor_starts_with_the_shorter_one_and_other_names_differ():
    long = uniform_array(1, "w", np.float32, [200_001], -1, 1)
    assert np.array_equal(uniform_array(1, "w", np.float32, [70_001], -1, 1), long[:70_001])
    assert abs(long.mean()) < 0.01
    assert abs(long.var() - 1 / 3) < 0.01
    assert not np.array_equal(uniform_array(1, "v", np.float32, [9], -1, 1), long[:9])
    assert not np.array_equal(uniform_array(2, "w", np.float32, [9], -1, 1), long[:9])


@pytest.mark.parametrize("dtype", [np.int8, np.int64, ml_dtypes.int4])
def test_integers_reach_both_ends(dtype):
    assert set(uniform_array(0, "w", dtype, [999], -3, 2).tolist()) == {-3, -2, -1, 0, 1, 2}


def test_fan_in_follows_matmul_and_conv():
    assert [fan_in(shape) for shape in ([], [5], [16, 8], [4, 16, 3, 3])] == [1, 5, 16, 144]


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (11, 6), (13, 7), (18, 8), (21, 10)])
def test_the_ir_version_follows_the_opset(opset, ir_version):
    assert lowest_ir_version(model_of([], opset=opset)) == ir_version


def test_the_ir_version_follows_the_features():
    assert lowest_ir_version(model_of([], initializers=[weight("w")], opset=7)) == 4
    nibbles = numpy_helper.from_array(np.zeros(2, ml_dtypes.int4), "w")
    assert lowest_ir_version(model_of([], initializers=[nibbles], opset=13)) == 10
    optional = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    assert lowest_ir_version(model_of([], [helper.make_value_info("x", optional)], opset=13)) == 8

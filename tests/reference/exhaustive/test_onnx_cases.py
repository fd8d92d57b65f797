"""The reference against onnx's own operator cases."""

import re

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.model import Model
from onnxforge.testdata.comparison import compare_outputs

LEFT_OUT = re.compile(
    "bernoulli|training_dropout(?!_zero)"  # Random.
    "|image_decoder"  # Needs Pillow.
    # The stored output is wrong. onnxruntime agrees with the reference.
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


def as_value(stored):
    if isinstance(stored, onnx.TensorProto):
        return onnx.numpy_helper.to_array(stored)
    return np.asarray(stored) if isinstance(stored, np.generic) else stored


def failure(case):
    names = [info.name for info in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        try:
            feeds = dict(zip(names, map(as_value, inputs), strict=False))
            results = Evaluator(Model(case.model)).run(feeds)
        except BackendError as error:
            return str(error)
        if not (comparison := compare_outputs([*map(as_value, outputs)], results)):
            return comparison.message
    return None


@pytest.mark.filterwarnings("ignore")
def test_the_reference_gives_the_stored_outputs():
    cases = [case for case in collect_testcases(None) if not LEFT_OUT.search(case.name)]
    assert len(cases) > 1000
    assert {case.name: cause for case in cases if (cause := failure(case))} == {}

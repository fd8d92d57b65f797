"""Small weights are handled many at a time, and must come out as they do one by one."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxforge import restore_weights, sparsify, strip_weights
from onnxforge.tensors.seed_states import pcg64_streams

DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8]


def _values(dtype, shape):
    """Yield usual weights, with each kind of unusual one among them."""
    random = np.random.default_rng(0)
    for scale in (1, 20, 0, 1e-30, 1e30, 3):
        for offset in (0, 50):
            yield (random.standard_normal(shape) * scale + offset).astype(dtype)
    yield (random.integers(1, 9, shape) * (np.arange(shape[0]) % 4 < 2)[:, None]).astype(dtype)
    for odd in (np.nan, np.inf):
        yield np.where(random.random(shape) < 0.2, odd, random.random(shape)).astype(dtype)


def _model(dtype):
    with np.errstate(all="ignore"):
        arrays = [array for shape in ((4, 4), (16, 16)) for array in _values(dtype, shape)]
    weights = [numpy_helper.from_array(array, f"w{n}") for n, array in enumerate(arrays)]
    nodes = [
        helper.make_node("MatMul", [f"w{n}", f"v{n}"][:: -1 if n % 3 else 1], [f"v{n + 1}"])
        for n in range(len(weights))
    ]
    first, last = (
        helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, None) for n in (0, len(nodes))
    )
    return helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights))


def _outcomes(model):
    stripped = strip_weights(model)
    results = stripped, restore_weights(stripped.model), sparsify(model)
    return [(result.tensors, result.model.SerializeToString()) for result in results]


def test_streams_that_are_seeded_together_are_those_of_numpy():
    seeds = [0, 1, 2**32, 3**150, np.arange(1, 9, dtype=np.uint32)]
    expected = [np.random.PCG64(seed).state for seed in seeds]
    assert [stream.state for stream in pcg64_streams(seeds)] == expected


@pytest.mark.parametrize("dtype", DTYPES)
def test_batches_give_what_single_weights_do(dtype, monkeypatch):
    model = _model(dtype)
    batched = _outcomes(model)
    monkeypatch.setattr("onnxforge.weights.stored_values.SMALL_TENSOR_BYTES", 0)
    monkeypatch.setattr("onnxforge.weights.restoring.MAX_KEPT_BYTES", 0)
    assert _outcomes(model) == batched

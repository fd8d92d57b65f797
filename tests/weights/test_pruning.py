"""Pruning gives what a plain sort gives, for any dtype, rank, axis and pattern."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxforge.weights import kernel, pruning, sparsify
from tests.weights.helpers import (
    integers,
    matmul,
    model,
    node,
    normal,
    report_of,
    sorted_prune,
    values,
)

DTYPES = [
    np.float64,
    np.float32,
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    np.int8,
    np.uint8,
]


@st.composite
def cases(draw):
    group = draw(st.sampled_from([2, 3, 4, 4, 4, 5, 8, 16, 64, 65, 130]))
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    axis = draw(st.integers(0, len(shape) - 1))
    shape[axis] *= group
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    # Any bit pattern may come up, NaN included. A small pool of them makes ties.
    pool = random.integers(0, 256, draw(st.sampled_from([3, 9, 4000])) * dtype.itemsize, np.uint8)
    pool = pool.view(dtype)
    if draw(st.booleans()):  # Ordinary values take a quicker path.
        pool = (random.normal(size=pool.size) * 20).astype(np.int8).astype(dtype)
    array = random.choice(pool, shape)
    order = draw(st.permutations([other for other in range(len(shape)) if other != axis]))
    return array, [*order, axis], draw(st.integers(1, group - 1)), group


@pytest.fixture(params=["whole", "many blocks", "long strides", "huge slabs"])
def block_sizes(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(pruning, "BLOCK", 8)
    if request.param == "long strides":
        monkeypatch.setattr(kernel, "_LONG_STRIDE", 1)
    if request.param == "huge slabs":
        monkeypatch.setattr(pruning, "LARGEST_SLAB", 1)


def test_any_weight_is_pruned_as_by_a_stable_sort(block_sizes):
    @settings(max_examples=150)
    @given(cases())
    def check(case):
        array, order, kept, group = case
        nodes = [node("Transpose", "w", "t", perm=order), node("MatMul", "t x")]
        pattern = f"{kept}:{group}"
        result = sparsify(model(nodes, {"w": array}), pattern=pattern)
        expected = sorted_prune(array, order[-1], kept, group)
        with np.errstate(invalid="ignore"):
            dense = np.count_nonzero(expected.astype("f8")) < np.count_nonzero(array.astype("f8"))
        assert values(result.model).tobytes() == (expected if dense else array).tobytes()
        assert report_of(result).action == ("pruned" if dense else "kept")
        assert sparsify(result.model, pattern=pattern, check=True).ok
        assert sparsify(result.model, pattern=pattern).model == result.model

    check()


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("block", [0, 2, 4, 5])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_zero_is_the_zero_point_of_the_channel_or_block(block_sizes, axis, block, order):
    stored = integers("w", 8, 12, 20, dtype=np.uint8)
    seen = stored.transpose(order)
    shape = [1, 1, 1] if block == 0 else list(seen.shape)
    shape[axis] = -(-seen.shape[axis] // (block or 1))
    zero, scale = integers("z", *shape, dtype=np.uint8), np.exp2(integers("s", *shape) // 64)
    nodes = [
        node("Transpose", "w", "t", perm=order),
        node("DequantizeLinear", "t s z", "d", axis=axis, block_size=block),
        node("MatMul", "x d"),
    ]
    given_as = (lambda array: array) if block else np.ravel
    weights = {"w": stored, "s": given_as(scale.astype("f4")), "z": given_as(zero)}
    zero, scale = (a.take(np.arange(seen.shape[axis]) // (block or 1), axis) for a in (zero, scale))

    result = sparsify(model(nodes, weights))

    expected = sorted_prune(seen, 1, zero=zero, scale=scale)
    np.testing.assert_array_equal(values(result.model).transpose(order), expected)
    before, after = (np.square((a.astype(float) - zero) * scale).sum() for a in (seen, expected))
    assert report_of(result).energy == pytest.approx(after / before, abs=1e-4)
    assert sparsify(result.model, check=True).ok


def test_zero_points_line_up_across_the_blocks_of_a_large_weight():
    w, zero = integers("w", 300, 4, 500), integers("z", 300)
    nodes = [node("DequantizeLinear", "w s z", "d", axis=0), node("MatMul", "x d")]
    result = sparsify(model(nodes, {"w": w, "s": np.ones(300, "f4"), "z": zero}))
    expected = sorted_prune(w[:, :, ::50], 1, zero=zero[:, None, None])
    np.testing.assert_array_equal(values(result.model)[:, :, ::50], expected)


def test_a_weight_of_many_blocks_is_pruned_in_order():
    w = normal("w", 2048, 1200)
    pruned = values(sparsify(matmul(w)).model)
    np.testing.assert_array_equal(pruned[:, ::100], sorted_prune(w[:, ::100], 0))


def pruned_vector(*numbers):
    return values(sparsify(matmul(np.array(numbers, np.float32))).model)


def test_a_tie_zeroes_the_lower_index():
    assert pruned_vector(1, -1, 1, -1).tolist() == [0, 0, 1, -1]


def test_nan_outranks_infinity():
    np.testing.assert_array_equal(
        pruned_vector(np.nan, np.inf, 9, -np.inf), [np.nan, 0, 0, -np.inf]
    )


def test_pruned_values_become_plus_zero_and_a_kept_minus_zero_stays():
    result = pruned_vector(-1, -2, -3, -4, -0.0, 0, -0.0, 5)
    assert np.signbit(result).tolist() == [0, 0, 1, 1, 0, 0, 1, 0]


def test_minus_zero_counts_as_zero():
    assert sparsify(matmul(np.array([-0.0, 1, -0.0, 2], np.float32)), check=True).ok


def test_one_dense_group_at_the_very_end_is_found(block_sizes):
    w = sorted_prune(normal("w", 64, 40), 0)
    w[-4:, -1] = 1
    assert not sparsify(matmul(w), check=True).ok


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_energy_is_the_share_of_the_squares_at_any_size(size):
    result = sparsify(matmul(np.array([1, 2, 3, 4], np.float32) * np.float32(size)))
    assert report_of(result).energy == pytest.approx(25 / 30, abs=1e-4)

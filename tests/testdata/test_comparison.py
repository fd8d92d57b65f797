"""The comparison finds every difference, and says where it is."""

import ml_dtypes
import numpy as np
import pytest

from onnxforge import ForgeError, compare_outputs
from onnxforge.testdata.comparison import compare_value

ONES = np.ones((2, 2), np.float32)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0])


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (ONES, ONES + 1e-6),
        (ONES, ONES.astype(">f4")),
        (SPECIAL, np.float32([-np.nan, np.inf, -np.inf, -0.0])),
        (np.array(["é", ""], object), np.array(["é", ""])),
        (np.array(["é"], object), np.array(["é".encode()])),
        (np.array(1, np.float32), np.float32(1)),
        (np.array([1], ml_dtypes.bfloat16), np.array([1.0078125], ml_dtypes.bfloat16)),
        ([ONES, None, {"a": ONES}], [ONES, None, {"a": ONES}]),
    ],
)
def test_these_match(expected, actual):
    assert compare_value(expected, actual).matches


@pytest.mark.parametrize(
    ("expected", "actual", "kind", "words", "max_error"),
    [
        (
            np.float32([[100, 1], [0.25, 1]]),
            np.float32([[102, 1], [0.75, 1]]),
            "values",
            "2 of 4 values differ: largest error 2 at [0,0] (102.0, not 100.0); "
            "largest relative error 2 at [1,0] (0.75, not 0.25); rtol 0.001, atol 1e-05",
            2,
        ),
        (SPECIAL, SPECIAL[::-1], "values", "4 with NaN or infinity, first at [0] (0.0, not", None),
        (SPECIAL[1:2], np.float32([3e38]), "values", "not inf", None),
        (np.float64([1e308]), np.float64([-1e308]), "values", "1 of 1", None),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), "values", "largest error 2 ", 2),
        (np.int64([2**62]), np.int64([2**62 + 1]), "values", "largest error 1 ", 1),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), "values", f"{2**64 - 1:,}", 2.0**64),
        (np.uint8([0]), np.uint8([255]), "values", "(255, not 0)", 255),
        (np.array([-8], ml_dtypes.int4), np.array([7], ml_dtypes.int4), "values", "not -8", 15),
        (*np.array([[1], [1.125]], ml_dtypes.float8_e4m3fn), "values", "rtol 0,", 0.125),
        (np.array([True]), np.array([False]), "values", "(False, not True)", None),
        (np.array(["a"], object), np.array(["b\n"]), "values", r"('b\n', not 'a')", None),
        (ONES, ONES[0], "shape", "it is float32[2], not float32[2,2]", None),
        (ONES, ONES.astype(float), "dtype", "it is float64[2,2], not float32[2,2]", None),
        (None, ONES, "type", "not an empty optional", None),
        ([ONES], [ONES, ONES], "type", "a sequence of 2, not a sequence of 1", None),
        ([ONES, ONES], [ONES, -ONES], "values", "in item 1, 4 of 4", 2),
        ({1: ONES}, {2: ONES}, "type", "it lacks the key 1", None),
    ],
)
def test_these_differ(expected, actual, kind, words, max_error):
    result = compare_value(expected, actual)
    assert not result and (result.kind, result.max_error) == (kind, max_error)
    assert words in result.message


def test_the_tolerance_is_numpys():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=300) * 10.0 ** rng.integers(-4, 2, 300)
    actual = expected + rng.normal(size=300) * 1e-3
    wrong = np.count_nonzero(~np.isclose(actual, expected, rtol=1e-2, atol=1e-4))
    assert f": {wrong} of 300 " in compare_outputs(expected, actual, rtol=1e-2, atol=1e-4).message


def test_outputs_are_paired_by_name_or_by_position():
    expected = {"a": ONES, "b": 2 * ONES, "c": 3 * ONES}
    assert compare_outputs(expected, dict(reversed(expected.items())))
    result = compare_outputs(expected, [ONES] * 3)
    assert (result.output, result.max_error) == ("b", 2)
    assert result.message.endswith("(and 1 more output)")
    assert compare_outputs(expected, [ONES]).message == "it gives 1 output, not 3"
    assert compare_outputs(expected, {"a": ONES}).message == "output 'b' is missing"
    assert not compare_outputs(expected, {**expected, "d": ONES})


def test_a_random_case_has_only_its_dtype_and_shape():
    assert compare_outputs([ONES], [-ONES], random=True)
    assert not compare_outputs([ONES], [ONES[0]], random=True)


@pytest.mark.parametrize("atol", [-1, np.nan, np.inf])
def test_a_senseless_tolerance_is_refused(atol):
    with pytest.raises(ForgeError, match="atol must be"):
        compare_outputs([ONES], [ONES], atol=atol)

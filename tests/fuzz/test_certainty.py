"""A draft refuses a node whose result rounding decides, or that the spec leaves open."""

import numpy as np
import pytest

from onnxforge.fuzz.draft import Draft
from onnxforge.fuzz.estimates import Estimate
from onnxforge.fuzz.finishing import finish
from onnxforge.fuzz.settings import Refused
from onnxforge.fuzz.subgraphs import DraftBody, add_with_bodies


def f(*values, dtype=np.float32):
    return np.array(values, dtype)


def rounded(draft, *values, dtype=np.float32):
    """These values, as the result of arithmetic that a runtime may round in another way."""
    return draft.add("Div", draft.input(3 * f(*values, dtype=dtype)), f(3, dtype=dtype))


# An operator with its attributes and further operands; values on its step; values clear of it.
STEPS = [
    ("Floor", {}, [], (0.5, 2), (0.5, 2.01)),
    ("Round", {}, [], (1, 2.5), (1, 2.49)),
    ("Cast", {"to": 6}, [], (3,), (3.1,)),
    ("Greater", {}, [f(1)], (0, 1), (0, 1.01)),
    ("Equal", {}, [f(1)], (1,), (1.01,)),
    ("ArgMax", {}, [], (0, 2, 2), (0, 2, 2.01)),
    ("Hardmax", {}, [], (2, 2), (2, 2.01)),
    ("ThresholdedRelu", {}, [], (1,), (1.01,)),
    ("Mod", {"fmod": 1}, [f(2)], (4,), (4.5,)),
    ("Acos", {}, [], (1,), (0.9,)),
    ("Unique", {}, [], (1, 1), (1, 1.01)),
]


@pytest.mark.parametrize("row", STEPS, ids=lambda row: row[0])
def test_a_step_is_refused_only_where_rounding_reaches_it(row):
    name, attributes, others, on_step, clear = row
    for seed in range(5):
        draft = Draft(seed, opset=21)
        with pytest.raises(Refused):
            draft.add(name, rounded(draft, *on_step), *others, **attributes)
        draft.add(name, rounded(draft, *clear), *others, **attributes)
        # What is fed is exact, so there the spec decides.
        if name != "Acos":
            draft.add(name, draft.input(f(*on_step)), *others, **attributes)


@pytest.mark.parametrize(
    ("name", "operands", "attributes"),
    [
        ("Add", [np.int8([100]), np.int8([100])], {}),
        ("Sub", [np.uint8([1]), np.uint8([2])], {}),
        ("Neg", [np.int8([-128])], {}),
        ("Div", [np.int32([1]), np.int32([0])], {}),
        ("Div", [np.int8([-128]), np.int8([-1])], {}),
        ("ReduceMean", [np.int32([1, 2])], {}),
        ("Cast", [f(300)], {"to": 2}),
        ("Cast", [f(-0.5)], {"to": 2}),
        ("ReduceProd", [np.float16([300, 300, 0])], {}),
        ("ReduceL2", [np.float16([300])], {}),
        ("InstanceNormalization", [f([[3]]), f(2), f(0.02)], {}),
        ("Log", [f(0)], {}),
        ("Exp", [f(80)], {}),
        ("QuantizeLinear", [f(0.25), np.float32(0.1)], {}),
        ("Gather", [f(1, 2), np.int64([2])], {}),
        ("Add", [f(1, 2), f(1, 2, 3)], {}),
    ],
)
def test_an_open_or_invalid_node_is_refused(name, operands, attributes):
    with pytest.raises(Refused):
        Draft(0, opset=21).add(name, *operands, **attributes)


def test_a_float_that_may_be_zero_or_equal_is_not_tested():
    draft = Draft(0, opset=21)
    tiny = draft.add("Sigmoid", f(-80))
    for name, others, attributes in (
        ("NonZero", [], {}),
        ("Cast", [], {"to": 9}),
        ("Equal", [f(0)], {}),
    ):
        with pytest.raises(Refused, match="rounding"):
            draft.add(name, tiny, *others, **attributes)


def test_a_tie_in_float16_is_never_missed():
    for seed in range(40):
        draft = Draft(seed, opset=21)
        with pytest.raises(Refused, match="rounding"):
            draft.add("ArgMax", rounded(draft, 1.5, 1.5, dtype=np.float16))


def test_a_half_is_quantized_to_even_if_the_division_is_exact():
    levels = Draft(0, opset=21).add("QuantizeLinear", f(0.25, 0.75), np.float32(0.5))
    assert levels.data.tolist() == [0, 2]


def test_cancellation_is_refused_in_float16_but_not_in_float64():
    draft = Draft(0, opset=21)
    draft.add("Sub", rounded(draft, 100, dtype=np.float64), f(99.9, dtype=np.float64))
    with pytest.raises(Refused, match="rounding"):
        draft.add("Sub", rounded(draft, 100, dtype=np.float16), f(99.9, dtype=np.float16))


def test_a_refused_attempt_leaves_nothing_behind():
    draft = Draft(0, opset=21)
    x = draft.add("Neg", draft.input(f(1)))
    with draft.attempt():
        draft.add("Sqrt", draft.add("Mul", x, draft.input(f(2))))
    case = finish(draft)
    assert len(case.data_set.inputs) == 1
    assert [value.tolist() for value in case.data_set.outputs.values()] == [[-1]]


def test_every_iteration_of_a_loop_is_checked():
    def doubled(turns):
        draft = Draft(0, opset=21)
        x, body = draft.input(np.int8([20])), DraftBody(draft)
        _, going, state = (
            body.parameter(Estimate(np.array(one))) for one in (np.int64(0), True, x.data)
        )
        body.close([going, body.draft.add("Add", state, state)])
        return add_with_bodies(draft, "Loop", [np.int64(turns), None, x], {"body": body}, {}, 1)

    assert doubled(2)[0].data.tolist() == [80]
    with pytest.raises(Refused, match="overflows"):
        doubled(3)

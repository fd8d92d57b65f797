"""Axes whose names are formulas mean the same however they are spaced."""

import pytest
from onnx import TensorProto, helper

import onnxforge
from onnxforge.inference.formulas import parse_formula
from tests.inference.helpers import node, sizes, value
from tests.validation.helpers import errors, model, warnings

SPELLINGS = pytest.mark.parametrize("axis", ["a+b", "a + b", "b + a", "(a + b)"])


def named(text, **axes):
    """A model whose input and output axes are renamed, since the text syntax takes no formulas."""
    proto = model(text)
    for info in (*proto.graph.input, *proto.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param in axes:
                dim.dim_param = axes[dim.dim_param]
    return proto


@pytest.mark.parametrize(
    ("text", "size"),
    [("a+b", 9), (" a + b", 9), ("2*(a - b)", 10), ("a//b", 3), ("in * x.1", 15), ("b - a", None)],
)
def test_a_formula_is_evaluated(text, size):
    assert parse_formula(text).evaluate({"a": 7, "b": 2, "in": 3, "x.1": 5}) == size


@pytest.mark.parametrize("text", ["a", "3", "a b + 1", "2a + 1", "a**2", "f(a) + 1", "1.5*a", "-a"])
def test_other_text_is_a_name(text):
    assert parse_formula(text) is None


@SPELLINGS
def test_a_wrong_reshape_is_found(axis):
    text = """g (float[n,4] x) => (float[?,?] y) {
        twice = Concat<axis = 0>(x, x)
        shape = Shape(x)
        [view] y = Reshape(twice, shape)
    }"""
    assert errors(named(text, n=axis)) == ["shape-mismatch@view"]


@SPELLINGS
def test_a_right_reshape_is_accepted_across_spellings(axis):
    data = value("f")._replace(shape=(axis, 4))
    assert node("Reshape", data, sizes("a+b", -1, 2)).output.shape == ("a+b", 2, 2)
    assert node("Reshape", data, sizes("2*a + 2*b", 2)).rules == []


@pytest.mark.parametrize("declared", ["past+seq", "past + seq"])
def test_an_output_may_count_a_cache_that_the_model_lacks(declared):
    text = "g (float[seq] x) => (float[n] y) { y = Neg(x) }"
    assert warnings(named(text, n=declared)) == []


@pytest.mark.parametrize("declared", ["seq+1", "seq + 1"])
def test_an_output_that_is_declared_too_long_is_found(declared):
    text = "g (float[seq] x) => (float[n] y) { [neg] y = Neg(x) }"
    assert warnings(named(text, n=declared)) == ["symbolic-dimension-conflict@neg"]


def test_the_builder_declares_what_the_first_release_did():
    g = onnxforge.Graph(opset=21)
    x = g.input("x", "float32", ["a + b", 4])
    g.output("twice", g.Concat(x, x, axis=0))
    g.output("flat", g.Flatten(x))
    expected = [("twice", [None, 4]), ("flat", ["a + b", 4])]
    assert list(g.to_proto().graph.output) == [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in expected
    ]

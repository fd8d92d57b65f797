"""The inputs that are made for a model, with onnxruntime as the judge of whether they suit it."""

import numpy as np
import pytest

from onnxforge.errors import ForgeError
from onnxforge.testdata.inputs import InputSpec, NoInputsError, input_sets
from tests.testdata.helpers import branches, graph

# Sound models that fail on careless sizes or values: the inputs, the nodes and the constants.
FUSSY = {
    "count": ("float[n,c,h,w] x", "y = Reshape(x, k)", "int64[2] k = {1, 784}"),
    "multiple": ("float[n,m] x", "y = Reshape(x, k)", "int64[2] k = {-1, 7}"),
    "top": ("float[b,n] x", "y, i = TopK(x, k)", "int64[1] k = {50}"),
    "parts": ("float[b,n] x", "y, z = Split <axis = 1> (x, k)", "int64[2] k = {30, 11}"),
    "one": ("float[b,n] x", "y = Squeeze(x, k)", "int64[1] k = {1}"),
    "far index": ("float[b,n] x", "y = Gather <axis = 1> (x, k)", "int64 k = {700}"),
    "inner sizes": (
        "float[a,b] x, float[c,d] z, float[9,5] w",
        "t = MatMul(x, z) y = MatMul(t, w)",
    ),
    "rank": ("float[] x, float[6,4,3,3] w", "y = Conv(x, w)"),
    "image": (
        "float[n,3,h,w] x, float[8,3,7,7] k, float[968,10] f",
        "c = Conv <strides = [4, 4]> (x, k)  v = Flatten(c)  y = Gemm(v, f)",
    ),
    "shifted indices": (
        "int32[b,n] i, float[3,8] table",
        "c = Cast <to = 7> (i)  d = Add(c, two)  y = Gather(table, d)",
        "int64 two = {2}",
    ),
    "indices in a function": (
        "int64[b,n] i, float[2,8] table",
        "y = local.Pick(table, i)",
        "",
        "def Pick (a, b) => (c) { c = Gather(a, b) }",
    ),
    "index tuples": ("float[2,9] x, int64[5,2] i", "y = GatherND(x, i)"),
    "divisor": ("int64[50] x, int64[50] z", "y = Div(x, z)"),
    "shape": ("float[n,m] x, int64[3] k", "y = Reshape(x, k)"),
    "joined shape": (
        "float[2,6] x, int64[1] rows",
        "k = Concat <axis = 0> (rows, columns)  y = Reshape(x, k)",
        "int64[1] columns = {3}",
    ),
    "trip count": (
        "int64 n, float[2,3] x",
        """y = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[3] row) {
            on = Identity(go)  row = Gather(x, i) }>""",
    ),
    "position": ("seq(float[n]) items, int64 i", "y = SequenceAt(items, i)"),
    "late part": ("float[n,2] x", "s = SplitToSequence(x) y = SequenceAt(s, k)", "int64 k = {6}"),
    "digits": ("string[n] x", "y = Cast <to = 1> (x)"),
    "sizes by branch": (
        "bool c, float[n] x",
        branches("c", "Reshape(x, square)", "Reshape(x, column)"),
        "int64[2] square = {3, 3}, int64[2] column = {5, 1}",
    ),
}


def assert_first_inputs_run(runtime, model):
    with runtime.loaded(model) as loading:
        assert loading.ok, loading
        for inputs in input_sets(model):
            assert (result := runtime.run(inputs.values)).ok, result


@pytest.mark.parametrize("name", FUSSY)
def test_the_first_choice_of_inputs_runs(runtime, name):
    model = graph(*FUSSY[name])
    assert_first_inputs_run(runtime, model)


@pytest.mark.parametrize(
    ("dtype", "first", "second"),
    [
        ("string", 'cats_strings = ["red", "green"]', 'cats_strings = ["tall"]'),
        ("int64", "cats_int64s = [30, 70]", "cats_int64s = [2001, 2005]"),
    ],
)
def test_each_column_holds_the_categories_of_its_encoder(runtime, dtype, first, second):
    nodes = f"""table = Concat <axis = 1> (x, z)
        pair = ai.onnx.ml.ArrayFeatureExtractor(table, ends)
        a = Gather <axis = 1> (pair, zero)  b = Gather <axis = -1> (pair, one)
        p = ai.onnx.ml.OneHotEncoder <{first}, zeros = 0> (a)
        q = ai.onnx.ml.OneHotEncoder <{second}, zeros = 0> (b)
        y = Concat <axis = -1> (p, q)"""
    model = graph(
        f"{dtype}[n,1] x, {dtype}[n,3] z",
        nodes,
        "int64[2] ends = {3, 0}, int64[1] zero = {0}, int64[1] one = {1}",
        opsets='"": 21, "ai.onnx.ml": 3',
    )
    assert_first_inputs_run(runtime, model)


def test_a_condition_takes_both_values():
    model = graph("bool c, float[2] x", branches("c", "Neg(x)", "Abs(x)"))
    assert [inputs.values["c"].item() for inputs in input_sets(model)] == [True, False]


def test_a_number_that_is_compared_lies_on_both_sides():
    nodes = "c = Greater(step, ten)" + branches("c", "Neg(x)", "Abs(x)")
    model = graph("int64 step, float[2] x", nodes, "int64 ten = {10}")
    assert [inputs.values["step"] > 10 for inputs in input_sets(model)] == [True, False]


def test_values_lie_where_the_operator_is_defined():
    (inputs,) = input_sets(graph("float[99] x, float[99] z", "t = Log(x)  y = Acos(z)"))
    assert np.isfinite([np.log(inputs.values["x"]), np.arccos(inputs.values["z"])]).all()


def test_the_seed_alone_decides_the_values():
    model = graph("float[8] x", "y = Neg(x)")
    first, again, other = (input_sets(model, InputSpec(seed))[0].values["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_fixed_shape_sets_the_sizes_of_the_same_name():
    model = graph("float[b,n] x, float[n] z", "y = Add(x, z)")
    (inputs,) = input_sets(model, InputSpec(shapes={"x": [1, 13]}))
    assert [value.shape for value in inputs.values.values()] == [(1, 13), (13,)]


def test_an_input_with_a_default_is_left_to_it():
    (inputs,) = input_sets(graph("float[2] x, float[2] w = {1, 2}", "y = Add(x, w)"))
    assert list(inputs.values) == ["x"]


@pytest.mark.parametrize(
    ("inputs", "spec", "error", "message"),
    [
        ("float[1000000,1000000] x", InputSpec(), NoInputsError, "the limit is"),
        ("float[2] x", InputSpec(shapes={"x": [3]}), ForgeError, "cannot have the shape"),
        ("int64[1] x", InputSpec(values={"x": [0.5]}), ForgeError, "cannot hold the value"),
    ],
)
def test_inputs_that_cannot_be_made_are_refused(inputs, spec, error, message):
    with pytest.raises(error, match=message):
        input_sets(graph(inputs, "y = Neg(x)"), spec)

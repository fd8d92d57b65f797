"""Control flow and local functions."""

import numpy as np
import pytest

from onnxforge import Graph
from onnxforge.graph import GraphError
from tests.graph.helpers import attributes, checked, initializers, run

X = np.array([1, 2], np.float32)
YES, NO = np.array(True), np.array(False)


@pytest.fixture
def g():
    return Graph(opset=21)


@pytest.fixture
def x(g):
    return g.input("x", np.float32, [2])


@pytest.fixture
def cond(g):
    return g.input("cond", np.bool_, [])


def test_if_runs_one_branch(g, x, cond):
    y = g.If(cond, then_branch=lambda b: b.Mul(x, 2), else_branch=lambda b: b.Neg(x))
    assert (y.dtype, y.shape) == (np.float32, (2,))
    g.output("y", y)
    assert run(g, x=X, cond=YES)[0].tolist() == [2, 4]
    assert run(g, x=X, cond=NO)[0].tolist() == [-1, -2]


def test_a_branch_may_return_outer_values_literals_and_one_value_twice(g, x, cond):
    outer = g.Neg(x)
    results = g.If(
        cond,
        then_branch=lambda b: (outer, x, X * 5),
        else_branch=lambda b: [b.Abs(outer)] * 3,
    )
    for index, result in enumerate(results):
        g.output(f"y{index}", result)
    assert np.array(run(g, x=X, cond=YES)).tolist() == [[-1, -2], [1, 2], [5, 10]]
    assert np.array(run(g, x=X, cond=NO)).tolist() == [[1, 2]] * 3


def test_branches_share_the_main_graphs_weights_and_keep_their_own_constants(g, x, cond):
    def branch(b):
        return b.output("y_inner", b.Add(x, b.weight("w", np.float32, [2])), shape=["n"])

    def other(b):
        return b.Mul(branch(b), b.constant("local", [2, 2], np.float32))

    g.output("y", g.If(cond, then_branch=branch, else_branch=other))
    graph = checked(g).graph
    bodies = attributes(graph.node[0])
    assert list(initializers(graph)) == ["w"]
    assert list(initializers(bodies["then_branch"])) == []
    assert list(initializers(bodies["else_branch"])) == ["local"]
    assert bodies["then_branch"].output[0].name == "y_inner"
    np.testing.assert_array_equal(run(g, x=X, cond=NO)[0], (X + initializers(graph)["w"]) * 2)


def test_a_loop_carries_state_and_collects_values(g, x):
    def body(b, i, keep_going, total):
        assert total.shape == (2,)
        return keep_going, b.Add(total, x), b.Mul(i, i)

    total, squares = g.Loop(3, None, x, body=body)
    g.output("total", total)
    g.output("squares", squares)
    assert [result.tolist() for result in run(g, x=X)] == [[4, 8], [0, 1, 4]]


def test_the_state_of_a_loop_may_grow(g, x):
    def body(b, i, keep_going, state):
        return keep_going, b.Neg(b.Concat(state, x, axis=0))

    g.output("y", g.Loop(2, True, x, body=body)[0])
    inner = attributes(checked(g).graph.node[0])["body"]
    for value in (inner.input[2], inner.output[1]):
        assert not value.type.tensor_type.shape.dim[0].HasField("dim_value")
    assert run(g, x=X)[0].tolist() == [1, 2, 1, 2, -1, -2]


def test_scan_walks_along_an_axis(g, x):
    def body(b, total, column):
        assert column.shape == (2,)
        return [b.Add(total, column)] * 2

    columns = g.input("columns", np.float32, [2, 3])
    _, sums = g.Scan(x, columns, body=body, num_scan_inputs=1, scan_input_axes=[1])
    g.output("sums", sums)
    data = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(run(g, x=X, columns=data)[0], X + data.T.cumsum(0))


def test_sequence_map_visits_each_item(g, x):
    items = g.input("items", np.float32, [2], sequence=True)
    (sums,) = g.SequenceMap(items, x, body=lambda b, item, other: b.Add(item, other))
    g.output("sums", sums)
    assert np.array(run(g, x=X, items=[X, X * 2])[0]).tolist() == [[2, 4], [3, 6]]


def test_bodies_nest(g, x, cond):
    def body(b, i, keep_going, state):
        return keep_going, b.If(
            cond, then_branch=lambda c: c.Mul(state, 2), else_branch=lambda c: state
        )

    g.output("y", g.Loop(2, None, x, body=body)[0])
    assert run(g, x=X, cond=YES)[0].tolist() == [4, 8]


def test_a_body_that_returns_nothing_is_refused(g, x, cond):
    with pytest.raises(GraphError, match="else_branch returned None"):
        g.If(cond, then_branch=lambda b: x, else_branch=lambda b: None)


def test_a_function_serves_several_dtypes(g, x):
    increment = g.function("Increment", lambda f, value: f.Add(value, 1))
    counts = g.input("counts", np.int32, [3])
    assert g.output("a", g.call(increment, x)).shape == (2,)
    assert g.output("b", g.call(increment, counts)).dtype == np.int32
    results = run(g, x=X, counts=np.zeros(3, np.int32))
    assert [result.tolist() for result in results] == [[2, 3], [1, 1, 1]]


def test_a_function_has_attributes_and_calls_another(g, x):
    def leak(f, value, *, slope: float, axes=(0,)):
        return f.LeakyRelu(f.Neg(value), alpha=slope), f.Unsqueeze(
            value, f.Constant(value_ints=axes)
        )

    inner = g.function("Leak", leak)
    outer = g.function("First", lambda f, v, *, k=0.5: f.call(inner, v, slope=k)[0], domain="more")
    scaled, grown = g.call(inner, x, slope=3)
    assert grown.shape == (1, 2)
    g.output("scaled", scaled)
    g.output("halved", g.call(outer, x))
    assert [result.tolist() for result in run(g, x=X)] == [[-3, -6], [-0.5, -1]]
    with pytest.raises(GraphError, match="Did you mean 'slope'"):
        g.call(inner, x, slop=1)


def test_a_weight_in_a_function_becomes_a_constant_node(g, x, cond):
    def body(f, value, choice):
        w = f.weight("w", np.float32, [2], between=(3, 3))
        return f.If(choice, then_branch=lambda b: b.Mul(value, w), else_branch=lambda b: b.Neg(w))

    g.output("y", g.call(g.function("Choose", body), x, cond))
    assert not checked(g).graph.initializer
    assert run(g, x=X, cond=YES)[0].tolist() == [3, 6]


def test_an_attribute_of_a_function_needs_a_type(g):
    with pytest.raises(GraphError, match="needs a default, or an annotation"):
        g.function("F", lambda f, x, *, alpha: x)


def test_functions_that_double_their_calls_are_each_inferred_once(g, x):
    def twice(inner):
        return lambda f, value: f.call(inner, f.call(inner, value))

    function = g.function("Level0", lambda f, value: f.Neg(value))
    for level in range(1, 40):
        function = g.function(f"Level{level}", twice(function))
    assert g.call(function, x).shape == (2,)


def test_a_body_with_the_wrong_parameters_is_told_which_it_gets(g, x):
    with pytest.raises(GraphError, match=r"\(graph, iteration, cond, state\)"):
        g.Loop(3, None, x, body=lambda b, state: state)


def test_a_loop_body_that_forgets_its_condition_is_a_failure(g, x):
    (_,) = g.Loop(3, None, x, body=lambda b, iteration, cond, state: b.Neg(state))
    assert [failure.node for failure in g.failures] == ["Loop_0"]


@pytest.mark.parametrize("opset", [17, 18])  # axes is an attribute, and then an input
def test_an_attribute_of_a_function_serves_as_an_operand(opset):
    def scaled_peak(f, a, *, axes: list[int], factor=2.0):
        return f.Mul(f.ReduceMax(a, axes=axes, keepdims=0), factor)

    g = Graph(opset=opset)
    function = g.function("ScaledPeak", scaled_peak)
    x = g.input("x", np.float64, [2, 3])
    g.output("columns", g.call(function, x, axes=[0]))
    g.output("rows", g.call(function, x, axes=[1], factor=0.5))
    assert [(value.dtype, value.shape) for value in g.outputs] == [("f8", (3,)), ("f8", (2,))]
    columns, rows = run(g, x=np.arange(6.0).reshape(2, 3))
    assert (columns.tolist(), rows.tolist()) == ([6, 8, 10], [1, 2.5])

"""Inputs, constants, weights and outputs."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxforge import Graph
from onnxforge.graph import GraphError, export_graph
from onnxforge.model import write_model
from tests.graph.helpers import checked, initializers, run

NUMBERS = [number for number in onnx.helper.get_all_tensor_dtypes() if number != 8]


def weights(**shapes):
    g = Graph(opset=18, seed=shapes.pop("seed", 42))
    for name, shape in shapes.items():
        g.weight(name, np.float32, shape)
    return initializers(g.to_proto().graph)


@pytest.mark.parametrize("typed_field", [False, True])
@pytest.mark.parametrize("number", NUMBERS)
def test_onnx_reads_back_a_constant_of_every_dtype(number, typed_field):
    g = Graph(opset=18)
    g.constant("c", [1, 1, 1], number, typed_field=typed_field)
    (tensor,) = g.to_proto().graph.initializer
    assert (tensor.data_type, tensor.HasField("raw_data")) == (number, not typed_field)
    assert numpy_helper.to_array(tensor).tolist() == [1, 1, 1]


def test_strings_and_the_largest_integers_are_stored_exactly():
    g = Graph(opset=18)
    g.constant("text", ["é", b"raw", "trailing\0"])
    g.constant("large", [0, 2**64 - 1], np.uint64)
    text, large = g.to_proto().graph.initializer
    assert text.string_data == ["é".encode(), b"raw", b"trailing\0"]
    assert numpy_helper.to_array(large).tolist() == [0, 2**64 - 1]


def test_a_ready_tensor_is_written_as_it_is_even_if_malformed():
    short = onnx.TensorProto(data_type=1, dims=[4], float_data=[1])
    g = Graph(opset=18)
    g.output("y", g.Relu(g.constant("short", short)))
    assert g.to_proto().graph.initializer[0].float_data == [1]


def test_a_sparse_constant_is_a_sparse_initializer():
    values = numpy_helper.from_array(np.array([5], np.float32))
    sparse = onnx.helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([2])), [4])
    g = Graph(opset=18)
    g.output("y", g.Neg(g.constant("s", sparse)))
    assert run(g.to_proto())[0].tolist() == [0, 0, -5, 0]


def test_a_weight_depends_only_on_the_seed_and_its_name():
    alone = weights(b=[8, 8])["b"]
    together = weights(a=[8, 8], b=[8, 8])
    np.testing.assert_array_equal(alone, together["b"])
    assert (alone != together["a"]).all()
    assert (alone != weights(b=[8, 8], seed=1)["b"]).all()


@pytest.mark.parametrize(
    ("shape", "options", "low", "high"),
    [
        ([300, 20], {}, -0.1, 0.1),
        ([50, 3, 5, 5], {}, -0.2, 0.2),
        ([300, 20], {"fan_in": 12}, -0.5, 0.5),
        ([4000], {"between": (1, 2)}, 1, 2),
    ],
)
def test_a_weight_fills_its_range(shape, options, low, high):
    values = Graph(opset=18).weight("w", np.float32, shape, **options).values
    assert low <= values.min() < low + 0.01
    assert high - 0.01 < values.max() <= high


def test_the_same_weight_twice_is_one_value():
    g = Graph(opset=18)
    assert g.weight("w", np.float32, [2]) is g.weight("w", "float", (2,))
    assert len(g.to_proto().graph.initializer) == 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.float32, ["n"]), {}, "fixed sizes"),
        ((np.float32, [-1]), {}, "fixed sizes"),
        ((np.float32, 3), {}, "list of sizes"),
        ((np.int8, [3]), {}, "needs a range"),
        ((np.int8, [3]), {"between": (0, 200)}, "does not fit"),
        ((np.float16, [3]), {"between": (0, 1e6)}, "does not fit"),
        ((np.float32, [3]), {"between": (1, 0)}, "in order"),
        ((np.float32, [3]), {"fan_in": 0}, "1 or more"),
        ((np.float32, [3]), {"fan_in": 1, "between": (0, 1)}, "only one"),
        ((np.float32, [3]), {"data": np.ones(3)}, "must be a function"),
    ],
)
def test_a_weight_that_cannot_be_made_is_refused_at_once(arguments, options, message):
    with pytest.raises(GraphError, match=message):
        Graph(opset=18).weight("w", *arguments, **options)


@pytest.mark.parametrize("dtype", ["float16", "int4"])
def test_a_weight_takes_its_data_in_pieces_of_any_size(dtype):
    values = np.arange(15) % 7
    g = Graph(opset=21)
    g.weight("w", dtype, [3, 5], data=lambda: np.split(values, [1, 4, 13]))
    assert initializers(g.to_proto().graph)["w"].tolist() == values.reshape(3, 5).tolist()


@pytest.mark.parametrize("data", [np.ones([3, 2]), [np.ones(5)], [np.ones(7)], b"short", None])
def test_data_of_the_wrong_size_names_its_weight_and_its_line(data):
    g = Graph(opset=18)
    g.weight("w", np.float32, [2, 3], data=lambda: data)
    with pytest.raises(
        GraphError, match=r"The weight 'w'.*\n  test_inputs_outputs.py:\d+ +g.weight"
    ):
        g.to_proto()


def test_an_output_with_its_arguments_swapped_is_refused():
    g = Graph(opset=18)
    with pytest.raises(GraphError, match="its name first"):
        g.output(g.input("x", np.float32, [1]), "y")


def test_weights_are_never_all_in_memory(tmp_path):
    g = Graph(opset=18)
    x = g.input("x", np.float32, [1, 1024])
    tracemalloc.start()
    try:
        for layer in range(4):
            x = g.MatMul(x, g.weight(f"seeded{layer}", np.float32, [1024, 1024]))
            rows = lambda: (np.ones(1024) for _ in range(1024))  # noqa: E731
            x = g.MatMul(x, g.weight(f"given{layer}", np.float32, [1024, 1024], data=rows))
        g.output("y", x)
        write_model(export_graph(g), tmp_path / "m.onnx")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "m.onnx").stat().st_size / 8


def test_a_forgotten_name_is_refused():
    g = Graph(opset=18)
    with pytest.raises(GraphError, match="A name is a str"):
        g.input(np.float32, [4])
    with pytest.raises(GraphError, match="A name is a str"):
        g.constant(np.ones(2), np.ones(2))


def test_an_input_with_a_default_may_be_left_out():
    g = Graph(opset=18)
    g.output("y", g.Neg(g.input("x", np.float32, ["n"], default=[1, 2])))
    assert run(g)[0].tolist() == [-1, -2]
    assert run(g, x=np.ones(3, np.float32))[0].tolist() == [-1, -1, -1]


def test_sequence_optional_and_map_inputs():
    g = Graph(opset=18)
    items = g.input("items", np.float32, [2], sequence=True)
    maybe = g.input("maybe", np.int64, [], optional=True)
    scalar = onnx.helper.make_tensor_type_proto(1, [])
    table = g.input("table", onnx.helper.make_map_type_proto(7, scalar))
    g.output("last", g.SequenceAt(g.SequenceInsert(items, np.ones(2, np.float32)), -1))
    g.output("given", g.OptionalHasElement(maybe))
    g.output("row", g.DictVectorizer(table, int64_vocabulary=[3, 4]), shape=[1, 2])
    results = run(g, items=[np.zeros(2, np.float32)], maybe=None, table={4: 2.0})
    assert [result.tolist() for result in results] == [[1, 1], False, [[0, 2]]]


def test_an_output_goes_through_identity_only_if_it_must_keep_its_name():
    g = Graph(opset=18)
    x = g.input("x", np.float32, [2])
    y = g.Neg(x)
    for name, value in [("a", y), ("b", y), ("c", x), ("x", x)]:
        g.output(name, value)
    nodes = [(node.op_type, *node.input, *node.output) for node in checked(g).graph.node]
    assert nodes == [("Neg", "x", "a"), ("Identity", "a", "b"), ("Identity", "x", "c")]


def test_an_output_may_declare_its_own_axes():
    g = Graph(opset=18)
    past, new = g.input("past", np.float32, ["p", 2]), g.input("new", np.float32, ["n", 2])
    g.output("all", g.Concat(past, new, axis=0), shape=["p + n", 2])
    assert checked(g).graph.output[0].type.tensor_type.shape.dim[0].dim_param == "p + n"


def test_stored_tensors_sequences_and_dicts_as_outputs():
    g = Graph(opset=18)
    g.output("t", np.array([1, 2], np.int8))
    g.output_sequence("s", [np.zeros(1), np.ones(2)])
    g.output_sequence("none", [])
    g.output_dict("d", {"a": np.array([3]), "b": np.array([4])})
    g.output_dict("e", {})
    graph = checked(g).graph
    names = ["t", "s", "none", "d___keys", "d___values", "e___keys", "e___values"]
    assert [output.name for output in graph.output] == names
    assert {"t_t", "seq_s_0", "seq_s_1", "seq_d___values_1"} <= set(initializers(graph))
    results = [[np.asarray(item).tolist() for item in result] for result in run(g)]
    assert results == [[1, 2], [[0], [1, 1]], [], ["a", "b"], [[3], [4]], [], []]


def test_a_shape_may_be_any_iterable():
    assert Graph(opset=18).input("x", np.float32, reversed([3, "n"])).shape == ("n", 3)


def test_a_default_gives_its_shape_to_an_input_without_one():
    g = Graph(opset=18)
    g.output("y", g.Neg(g.input("x", np.float32, default=[1, 2])))
    assert run(g)[0].tolist() == [-1, -2]


def test_a_read_only_view_is_stored_as_it_was_when_given():
    g, row = Graph(opset=18), np.ones(2, np.float32)
    g.constant("c", np.broadcast_to(row, [2, 2]))
    row[:] = 9
    assert initializers(g.to_proto().graph)["c"].tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("values", [3, [1, 2.5], [[1, 2], [3, 4]]])
def test_the_data_of_a_weight_may_be_python_numbers(values):
    g = Graph(opset=18)
    g.weight("w", np.float16, np.shape(values), data=lambda: values)
    assert initializers(g.to_proto().graph)["w"].tolist() == values


@pytest.mark.parametrize("value", ["text", ["a", "b"], (1, 2), 1.5])
def test_a_constant_node_takes_any_literal(value):
    g = Graph(opset=18)
    g.output("y", g.Constant(value=value))
    assert run(g)[0].tolist() == np.array(value).tolist()

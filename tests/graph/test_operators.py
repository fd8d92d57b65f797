"""Helpers bind their arguments to the opset, promote literals and infer their results."""

import inspect

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import AttributeProto

from onnxforge import Graph
from onnxforge.graph import GraphError
from tests.graph.helpers import attributes, checked, initializers, run

DATA = np.arange(12, dtype=np.float32).reshape(3, 4)


def start(opset=18, dtype=np.float32, shape=(3, 4)):
    g = Graph(opset=opset)
    return g, g.input("x", dtype, shape)


def test_every_standard_operator_has_a_helper_with_its_arguments():
    for schema in onnx.defs.get_all_schemas():
        if schema.domain in ("", "ai.onnx.ml"):
            parameters = inspect.signature(getattr(Graph, schema.name)).parameters
            wanted = {formal.name for formal in schema.inputs} | set(schema.attributes)
            assert wanted <= set(parameters), schema.name


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18, 21])
def test_one_recipe_builds_at_any_opset(opset):
    g, x = start(opset)
    g.output("mean", g.ReduceMean(x, axes=[1], keepdims=0))
    g.output("grown", g.Unsqueeze(x, axes=0))
    g.output("clipped", g.Clip(x, min=2, max=5))
    g.output("sliced", g.Slice(x, [1], [3], axes=[1]))
    g.output("padded", g.Pad(x, [0, 1, 0, 0], 7))
    g.output("top", g.TopK(x, 2)[0])
    g.output("half", g.Split(x, axis=1, num_outputs=2)[1])
    g.output("part", g.Split(x, [1, 2])[1])
    expected = [
        DATA.mean(1),
        DATA[None],
        DATA.clip(2, 5),
        DATA[:, 1:3],
        np.pad(DATA, [(0, 0), (1, 0)], constant_values=7),
        DATA[:, :1:-1],
        DATA[:, 2:],
        DATA[1:],
    ]
    for actual, wanted in zip(run(g, x=DATA), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(("opset", "inputs"), [(10, 2), (11, 3), (13, 3)])
def test_an_input_that_moved_is_found_by_name(opset, inputs):
    g, x = start(opset, shape=[1, 1, 2, 2])
    g.output("y", g.Resize(x, scales=[1, 1, 2, 2]))
    assert len(checked(g).graph.node[0].input) == inputs
    assert run(g, x=np.ones([1, 1, 2, 2], np.float32))[0].shape == (1, 1, 4, 4)


def test_a_computed_value_cannot_stand_where_the_opset_wants_an_attribute():
    g, x = start(11)
    with pytest.raises(GraphError, match="'axes' is not an input at this opset"):
        g.ReduceSum(x, axes=g.input("axes", np.int64, [1]))


def test_an_attribute_takes_its_type_from_the_schema():
    g, x = start(13)
    g.LeakyRelu(x, alpha=1)
    g.ReduceMean(x, axes=[], keepdims=True)
    g.Cast(x, to="bfloat16")
    g.Constant(value_floats=[])
    g.Transpose(x, perm=np.array([1, 0]))
    types = [[item.type for item in node.attribute] for node in checked(g).graph.node]
    kinds = AttributeProto
    assert types == [
        [kinds.FLOAT],
        [kinds.INTS, kinds.INT],
        [kinds.INT],
        [kinds.FLOATS],
        [kinds.INTS],
    ]


def test_a_custom_operator_keeps_the_types_of_its_python_values():
    g, x = start()
    g.opsets["com.example"] = 3
    y, _ = g.node("Mix", x, domain="com.example", outputs=2, n=1, f=np.float32(1.5), s=["a"])
    assert (y.dtype, y.shape) == (None, None)
    g.output("z", g.Relu(g.declare(y, np.float32, [3, 4])))
    model = checked(g)
    assert attributes(model.graph.node[0]) == {"f": 1.5, "n": 1, "s": [b"a"]}
    assert [(i.domain, i.version) for i in model.opset_import] == [("", 18), ("com.example", 3)]
    assert [value.name for value in model.graph.value_info] == [y.name]


def test_the_ml_domain_follows_the_opset():
    g, x = start(13)
    g.output("y", g.Scaler(x, offset=[1], scale=[2]))
    assert checked(g).opset_import[1].version == 2
    np.testing.assert_array_equal(run(g, x=DATA)[0], (DATA - 1) * 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ml_dtypes.bfloat16, np.int32, np.uint8])
def test_a_literal_takes_the_dtype_of_its_type_variable(dtype):
    g, x = start(dtype=dtype)
    g.output("y", g.Sub(2, x))
    (stored,) = initializers(checked(g).graph).values()
    assert (stored.dtype, stored.shape, stored) == (dtype, (), 2)


def test_literals_without_a_tensor_agree_among_themselves():
    g, _ = start()
    assert g.Range(0, 1, 0.25).dtype == np.float32
    assert g.Range(0, 4, 1).dtype == np.int64
    assert g.Where(True, 1, np.float16(2)).dtype == np.float16
    assert g.Sqrt(4).dtype == np.float32
    assert g.failures == []


def test_a_literal_beside_an_unknown_dtype_is_cast_to_it():
    g, x = start(15)
    g.Add(g.node("Custom", x, domain="example"), 1)
    assert [node.op for node in g.nodes] == ["Custom", "CastLike", "Add"]
    old, x = start(13)
    with pytest.raises(GraphError, match=r"g\.declare"):
        old.Add(old.node("Custom", x, domain="example"), 1)


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [
        (np.int32, 0.5),
        (np.uint8, 256),
        (np.uint64, -1),
        (np.float16, 1e9),
        (np.float32, "a"),
        ("float4e2m1", 7),
        ("float8e4m3fn", np.inf),
    ],
)
def test_a_literal_that_would_change_is_refused(dtype, literal):
    g, x = start(dtype=dtype)
    with pytest.raises(GraphError, match="does not fit"):
        g.Add(x, literal)


def test_a_value_inside_a_list_is_refused():
    g, x = start()
    with pytest.raises(GraphError, match="Concat"):
        g.Reshape(x, [g.Size(x), 1])


def test_equal_literals_are_stored_once():
    g, x = start()
    g.output("y", g.Mul(g.Add(g.Add(g.Add(g.Add(x, 2), 2.0), 0.0), -0.0), np.float32(2)))
    assert [str(value) for value in initializers(checked(g).graph).values()] == [
        "2.0",
        "0.0",
        "-0.0",
    ]


def test_changing_an_array_later_does_not_change_the_model():
    g, x = start()
    array = np.ones(4, np.float32)
    g.output("y", g.Add(x, array))
    array[:] = 9
    np.testing.assert_array_equal(run(g, x=DATA)[0], DATA + 1)


def test_values_know_their_dtype_and_shape():
    g, x = start(shape=["batch", 4])
    y = g.MatMul(x, g.weight("w", np.float32, [4, 8]))
    assert (y.dtype, y.shape) == (np.float32, ("batch", 8))
    values, indices = g.TopK(y, [3])
    assert (values.shape, indices.dtype) == (("batch", 3), np.int64)


def test_optional_outputs_come_on_request():
    g, x = start()
    assert g.Dropout(x).name == "Dropout_0_out"
    assert [value.dtype for value in g.Dropout(x, outputs=2)] == [np.float32, np.bool_]
    g.LayerNormalization(x, np.ones(4, np.float32), outputs=["y", "", "inverse"])
    assert checked(g).graph.node[-1].output == ["y", "", "inverse"]


def test_a_failure_is_recorded_with_its_line_and_building_goes_on():
    g, x = start()
    bad = g.MatMul(x, x, name="bad")
    g.Relu(g.Add(bad, 1))
    (failure,) = g.failures
    assert (failure.node, failure.source.file) == ("bad", __file__)
    assert failure.source.text == 'bad = g.MatMul(x, x, name="bad")'


def test_a_misspelt_operator_suggests_the_nearest_and_prints_nothing(capfd):
    g, _ = start()
    with pytest.raises(AttributeError, match="Did you mean 'MatMul'"):
        g.Matmul()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("op", ["Gelu", "Upsample"])
def test_an_operator_that_the_opset_lacks_is_a_failure_and_not_an_exception(op):
    g, x = start(13)
    getattr(g, op)(*[x] * (1 + (op == "Upsample")))
    assert [failure.node for failure in g.failures] == [f"{op}_0"]
    assert g.to_proto().graph.node[0].input[0] == "x"


@pytest.mark.parametrize(("value", "dtype"), [(1.5, "f4"), (2, "i8"), (np.int32(2), "i4")])
def test_constant_of_shape_takes_a_lone_number(value, dtype):
    g = Graph(opset=18)
    g.output("y", g.ConstantOfShape([2], value=value))
    np.testing.assert_array_equal(run(g)[0], np.full(2, value, dtype), strict=True)


def test_nodes_that_are_nearly_alike_are_each_inferred_for_themselves():
    g = Graph(opset=18)
    x = g.input("x", np.float32, [2, 3])
    assert [g.Flatten(x, axis=axis).shape for axis in (0, 1, 0)] == [(1, 6), (2, 3), (1, 6)]
    assert [g.Reshape(x, shape).shape for shape in ([3, 2], [6, 1])] == [(3, 2), (6, 1)]
    for name in ("first", "second"):
        g.node("Flatten", x, axis=1.0, name=name)
    assert [failure.node for failure in g.failures] == ["first", "second"]

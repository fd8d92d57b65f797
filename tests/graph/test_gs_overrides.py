"""The builder beside graphsurgeon's own classes and methods."""

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

from onnxforge import Graph, register_ops
from onnxforge.graph import GraphError, export_graph
from tests.graph.helpers import attributes, checked, initializers, run

X = np.array([1, -2], np.float32)


@pytest.fixture(autouse=True)
def registry():
    """graphsurgeon's registry belongs to the whole process."""
    before = dict(gs.Graph.GLOBAL_FUNC_MAP)
    yield
    gs.Graph.GLOBAL_FUNC_MAP.clear()
    gs.Graph.GLOBAL_FUNC_MAP.update(before)


def start():
    g = Graph(opset=18)
    return g, g.input("x", np.float32, [2])


def exported(graph):
    model = export_graph(graph).to_proto()
    onnx.checker.check_model(model, full_check=True)
    return model


def test_a_registered_helper_is_a_method():
    @Graph.register()
    def swish(g, x):
        return g.Mul(x, g.Sigmoid(x))

    g, x = start()
    g.output("y", g.swish(x))
    np.testing.assert_allclose(run(g, x=X)[0], X / (1 + np.exp(-X)), rtol=1e-5)


@pytest.mark.parametrize("name", ["opset", "weight", "Relu"])
def test_a_helper_that_would_be_hidden_is_refused(name):
    def helper(g): ...

    helper.__name__ = name
    with pytest.raises(GraphError, match="never be called"):
        Graph.register()(helper)


@pytest.mark.parametrize("export", [gs.export_onnx, exported])
def test_register_ops_serves_a_plain_graph(export):
    register_ops()
    x = gs.Variable("x", np.float32, [2])
    graph = gs.Graph(inputs=[x], opset=13, ir_version=8)
    y = graph.Mul(graph.LeakyRelu(x, alpha=2), 3)
    (y,) = graph.layer(
        op="Neg", name="Add_0", inputs=[y], outputs=[gs.Variable("n", np.float32, [2])]
    )
    y = graph.Add(y, graph.weight("w", np.float32, [2], between=(1, 1)))
    y = graph.If(True, then_branch=lambda b: b.Mul(y, 3), else_branch=lambda b: y)
    graph.outputs = [y]
    model = export(graph.cleanup().toposort())
    assert len({node.name for node in model.graph.node}) == 5
    assert run(model, x=X)[0].tolist() == [-6, 39]


def test_graphsurgeons_own_edits_reach_the_model():
    g, x = start()
    g.Abs(g.Add(x, g.weight("dead", np.float32, [2])))
    y = g.LeakyRelu(g.Mul(x, g.weight("w", np.float32, [2])))
    y.inputs[0].attrs["alpha"] = 2
    y.i().i(1).values = np.array([3, 3], np.float32)
    (z,) = g.layer(op="Neg", inputs=[y], outputs=["z"])
    z.dtype, z.shape = np.float32, [2]
    g.outputs.append(z)
    g.nodes.reverse()
    g.cleanup().toposort()
    assert list(initializers(checked(g).graph)) == ["w"]
    assert run(g, x=X)[0].tolist() == [-3, 12]


def test_constants_fold():
    g, x = start()
    g.output("y", g.Add(x, g.Neg(g.weight("w", np.float32, [2], between=(2, 2)))))
    g.ir_version = 8
    g.fold_constants().cleanup()
    assert [node.op_type for node in checked(g).graph.node] == ["Add"]
    assert run(g, x=X)[0].tolist() == [-1, -4]


def test_a_copy_is_a_graph_of_its_own():
    g, x = start()
    w = g.weight("w", np.float32, [2])
    g.metadata["k"] = "v"
    y = g.Add(g.Mul(x, w), g.input("d", np.float32, [2], default=[1, 1]))
    g.output("y", g.If(True, then_branch=lambda b: b.Mul(y, w), else_branch=lambda b: b.Add(y, 1)))
    before = checked(g)
    twin = g.copy()
    assert checked(twin) == before
    twin.output("z", twin.Mul(twin.outputs[0], 2))
    twin.metadata.clear()
    assert len(checked(twin).graph.output) == 2
    assert checked(g) == before


@pytest.mark.parametrize(
    "array",
    [np.ones(3, ml_dtypes.float8_e4m3fnuz), np.ones(3, ml_dtypes.int4), np.array(["a", "b"])],
)
def test_a_plain_graph_keeps_the_dtypes_that_graphsurgeon_loses(array):
    y = gs.Variable("y", array.dtype, array.shape)
    node = gs.Node("Identity", inputs=[gs.Constant("c", array)], outputs=[y])
    stored = initializers(exported(gs.Graph([node], [], [y], opset=21)).graph)["c"]
    assert stored.tolist() == array.tolist()
    assert stored.dtype in (array.dtype, object)


def test_an_imported_model_keeps_its_outer_constants_and_functions():
    g, x = start()
    w = g.weight("w", np.float32, [2])
    leak = g.function("Leak", lambda f, v, *, slope=0.5: f.LeakyRelu(v, alpha=slope))
    cond = g.input("cond", np.bool_, [])
    g.output(
        "y", g.If(cond, then_branch=lambda b: b.Mul(x, w), else_branch=lambda b: b.call(leak, w))
    )
    original = checked(g)
    again = exported(gs.import_onnx(original))
    assert list(initializers(again.graph)) == ["w"]
    assert not any(body.initializer for body in attributes(again.graph.node[0]).values())
    for flag in (np.array(True), np.array(False)):
        np.testing.assert_array_equal(run(again, x=X, cond=flag), run(original, x=X, cond=flag))


def test_a_helper_written_with_layer_is_inferred_too():
    @Graph.register()
    def scale(self, x):
        return self.layer(op="Mul", inputs=[x, 2], outputs=["scaled"])[0]

    g, x = start()
    first = g.scale(x)
    g.output("y", g.scale(first))
    assert (first.name, first.shape) == ("scaled_0", (2,))
    assert run(g, x=X)[0].tolist() == [4, -8]


def test_a_long_reversed_chain_sorts():
    g, x = start()
    for _ in range(2000):
        x = g.Neg(x)
    g.output("y", x)
    before = checked(g)
    g.nodes.reverse()
    assert checked(g.toposort()) == before


def test_a_weight_may_be_swapped_for_a_constant_of_the_same_name():
    g, x = start()
    g.output("y", g.Mul(x, g.weight("w", np.float32, [2])))
    g.nodes[0].inputs[1] = gs.Constant("w", X)
    assert run(g, x=X)[0].tolist() == [1, 4]


def test_a_plain_graph_gets_the_output_types_that_it_leaves_out():
    x = gs.Variable("x", np.float32, [gs.Tensor.DYNAMIC, 3])
    graph = gs.Graph(inputs=[x], opset=13)
    graph.outputs = graph.layer(op="Transpose", inputs=[x], outputs=["y"])
    expected = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [3, None])
    assert exported(graph).graph.output[0].type == expected

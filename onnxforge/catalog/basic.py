"""Small valid models, each with one trait that tools tend to get wrong."""

import tempfile
from pathlib import Path

import numpy as np

from onnxforge import Context, Graph, recipe


@recipe(opset=11)
def reducable(g: Graph) -> None:
    """Two inputs and two outputs around one Add."""
    x = g.input("X0", np.float32, [1])
    y = g.input("Y0", np.float32, [1])
    total = g.Add(g.Identity(x), g.Identity(y))
    g.output("out0", g.Identity(total))
    g.output("out1", g.Identity(total))


@recipe(opset=11)
def reducable_with_const(g: Graph) -> None:
    """No inputs: a Constant node is the only source."""
    ones = g.Constant(value=np.ones([4, 4], np.float32))
    g.output("output", g.Identity(g.Identity(ones)))


@recipe(opset=11)
def add_with_dup_inputs(g: Graph) -> None:
    """One tensor feeds both inputs of a node."""
    inp = g.input("inp", np.float32, [4, 4])
    g.output("output", g.Add(inp, inp))


@recipe(opset=11)
def no_op_reshape(g: Graph) -> None:
    """A Reshape that changes nothing, for an optimizer to remove."""
    data = g.input("data", np.float32, [4, 4])
    g.output("output", g.Reshape(data, [4, 4]))


@recipe(opset=11)
def needs_constraints(g: Graph) -> None:
    """Adds and subtracts the largest float16, which overflows unless it runs in float32."""
    x = g.input("x", np.float32, [1, 1, 256, 256])
    identity = g.constant("I_rot90", np.eye(256).reshape(1, 1, 256, 256), np.float32)
    fp16_max = g.constant("fp16_max", [[[[65504]]]], np.float32)

    y = g.MatMul(x, identity, name="MatMul_0")
    y = g.Add(y, fp16_max, name="Add")
    y = g.Sub(y, fp16_max, name="Sub")
    g.output("output", g.MatMul(y, identity, name="MatMul_1"))


@recipe(opset=11)
def constant_fold_bloater(g: Graph) -> None:
    """A constant of 1 MiB that folding would turn into 10 MiB."""
    g.output("output", g.Tile(np.ones([1024, 256], np.float32), [1, 10]))


@recipe(opset=11)
def nonzero(g: Graph) -> None:
    """An output whose shape depends on the data."""
    g.output("output", g.NonZero(g.input("input", np.int64, [4])))


@recipe(opset=11)
def multi_output(g: Graph) -> None:
    """One output of a Split is a graph output, and the other feeds a node."""
    data = g.input("input", np.float32, [4, 5])
    top, bottom = g.Split(g.Identity(data), [2, 2], axis=0)
    g.output("top", g.Identity(top))
    g.output("bottom", bottom)


@recipe(opset=13)
def unbounded_dds(g: Graph) -> None:
    """A size that comes from the data and has no upper bound."""
    image = g.input("Input", np.float32, [1, 3, 10, 10])
    kernel_0 = g.Constant(value=np.ones([3, 3, 3, 3], np.float32))
    kernel_1 = g.Constant(value=np.ones([4, 1, 1, 1], np.float32))

    features = g.Conv(image, kernel_0, kernel_shape=[3, 3], name="Conv_0")
    peak = g.ReduceMax(features, keepdims=0, name="ReduceMax_0")
    steps = g.Range(0, g.Cast(peak, to=np.int64), 1, name="Range")
    column = g.Reshape(g.Cast(steps, to=np.float32), [1, 1, -1, 1], name="Reshape_1")
    g.output("Output", g.Conv(column, kernel_1, kernel_shape=[1, 1], name="Conv_1"))


@recipe(opset=13)
def empty(g: Graph) -> None:
    """No inputs, no nodes and no outputs."""


@recipe(opset=11)
def cleanable(g: Graph) -> None:
    """A dead node, and an input that only the dead node reads."""
    e = g.input("e", np.float32, [1, 1])
    f = g.input("f", np.float32, [1, 1])
    g.Concat(e, f, axis=0, name="G", outputs="g")
    h = g.Dropout(f, name="H", outputs="h")
    g.output("i", g.Identity(h, name="I"))


@recipe(opset=11)
def renamable(g: Graph) -> None:
    """Unnamed nodes, beside the very names that a tool would give them."""
    a = g.input("a", np.float32, [1, 1])
    b = g.Identity(a, name="", outputs="b")
    c = g.Dropout(b, name="polygraphy_unnamed_node_0", outputs="c")
    d = g.Identity(c, name="polygraphy_unnamed_node_0_0", outputs="d")
    g.output("e", g.Dropout(d, name=""))


@recipe(opset=11)
def toy_subgraph(g: Graph, domain: str = "toy") -> None:
    """A diamond of custom operators, for matching a plugin's pattern."""
    i0 = g.input("i0", np.float32, [1])
    i1 = g.node("O", i0, domain=domain, name="n1", outputs="i1")
    i2 = g.node("A", i1, domain=domain, name="n2", outputs="i2")
    i3 = g.node("B", i1, domain=domain, name="n3", outputs="i3")
    i4 = g.node("C", i2, i3, x=1, domain=domain, name="n4", outputs="i4")
    g.output("o1", g.node("D", i4, domain=domain, name="n5"), np.float32, [1])
    g.output("o2", g.node("E", i4, domain=domain, name="n6"), np.float32, [1])


@recipe(opset=21)
def const_fold_unary(g: Graph) -> None:
    """Exp of an expanded initializer, which folds to a constant."""
    g.output("output", g.Exp(g.Expand(1.0, [5])))


@recipe(opset=21)
def const_fold_binary(g: Graph) -> None:
    """The sum of two initializers, which folds to a constant."""
    g.output("output", g.Add([1.0, 2.0, 3.0, 4.0], 0))


@recipe(opset=21, external_data="weights.onnx_data")
def external_data(g: Graph) -> None:
    """An initializer whose data lies in a file beside the model."""
    inp = g.input("inp", np.float32, [1])
    g.output("output", g.Add(inp, g.constant("weights", [0, 1, 2, 3], np.float32)))


@recipe(opset=21)
def lora_model(g: Graph) -> None:
    """Two inputs with empty defaults, which a LoRA adapter overrides."""
    x = g.input("input", np.float32, [4, 4])
    a = g.input("lora_param_a", np.float32, [4, "dim"], default=np.zeros([4, 0]))
    b = g.input("lora_param_b", np.float32, ["dim", 4], default=np.zeros([0, 4]))
    weight = g.constant("weight_x", np.arange(1, 17).reshape(4, 4), np.float32)
    g.output("output", g.Add(g.MatMul(x, weight), g.MatMul(g.MatMul(x, a), b)))


@recipe(requires="onnxruntime")
def lora_adapter(ctx: Context) -> None:
    """The adapter for lora_model, as adapter.orl in onnxruntime's format."""
    import onnxruntime

    a = np.array([[3], [4], [5], [6]], np.float32)
    b = np.array([[7, 8, 9, 10]], np.float32)
    parameters = {
        "lora_param_a": onnxruntime.OrtValue.ortvalue_from_numpy(a),
        "lora_param_b": onnxruntime.OrtValue.ortvalue_from_numpy(b),
    }
    adapter = onnxruntime.AdapterFormat()
    adapter.set_adapter_version(1)
    adapter.set_model_version(1)
    adapter.set_parameters(parameters)
    with tempfile.TemporaryDirectory() as folder:  # onnxruntime writes only to a path
        path = Path(folder, "adapter.orl")
        adapter.export_adapter(str(path))
        ctx.write("adapter.orl", path.read_bytes())

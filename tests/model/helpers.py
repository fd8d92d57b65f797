"""Models for the model layer's tests, made with onnx's own helpers."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def weight(name, count=512, seed=0):
    values = np.random.default_rng([seed, *name.encode()]).standard_normal(count)
    return numpy_helper.from_array(values.astype(np.float32), name)


def vector(name, count=512):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [count])


def model_of(nodes, inputs=(), outputs=(), initializers=(), opset=18, **fields):
    graph = helper.make_graph(nodes, "g", list(inputs), list(outputs), list(initializers))
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, **fields)


def adder(seed=0, count=512, names=("a", "b")):
    """y = x + a + b"""
    return model_of(
        [helper.make_node("Sum", ["x", *names], ["y"], name="sum")],
        [vector("x", count)],
        [vector("y", count)],
        [weight(name, count, seed) for name in names],
    )


def tensors_everywhere():
    """A model with a large tensor in each place that can hold one."""
    sparse = helper.make_sparse_tensor(
        weight("sparse"), numpy_helper.from_array(np.arange(512), "at"), [1024]
    )
    branch = helper.make_graph(
        [helper.make_node("Constant", [], ["inner"], value=weight("c"))],
        "branch",
        [],
        [vector("inner")],
        [weight("in_branch")],
    )
    nodes = [
        helper.make_node("If", ["cond"], ["y"], "choose", then_branch=branch, else_branch=branch),
        helper.make_node("Constant", [], ["s"], sparse_value=sparse),
        helper.make_node("Many", [], ["m"], domain="x", ts=[weight("t0")], gs=[branch]),
    ]
    typed = [
        helper.make_tensor("floats", TensorProto.FLOAT, [512], np.arange(512) / 3),
        helper.make_tensor("doubles", TensorProto.DOUBLE, [512], np.arange(512) / 3),
    ]
    function = helper.make_function(
        "local",
        "F",
        [],
        ["out"],
        [helper.make_node("Constant", [], ["out"], value=weight("f"))],
        [helper.make_opsetid("", 18)],
        attribute_protos=[helper.make_attribute("default", weight("d"))],
    )
    model = model_of(nodes, [], [vector("y")], [weight("top"), *typed], functions=[function])
    model.graph.sparse_initializer.append(sparse)
    model.training_info.add().algorithm.initializer.append(weight("trained"))
    return model


def save_external(proto, path, location="m.data", **options):
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(copy, path, save_as_external_data=True, location=location, **options)
    return path


def values_of(source):
    """The initializers of a model or a file, as onnx reads them."""
    proto = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
    return {t.name: numpy_helper.to_array(t).tobytes() for t in proto.graph.initializer}

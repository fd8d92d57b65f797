"""Models with known errors, and no others: a few classic ones, and one for each fault."""

from functools import partial

import numpy as np

from onnxforge import Graph, inject_fault, list_faults, recipe


@recipe(opset=11, expect=["unsorted-nodes@second"])
def unsorted(g: Graph) -> None:
    """Two Identity nodes in reverse order."""
    x = g.input("input", np.float32, [1, 1])
    g.output("output", g.Identity(g.Identity(x, name="first"), name="second"))
    g.nodes.reverse()


@recipe(
    opset=11, expect=["shape-mismatch@MatMul_0", "shape-mismatch@Add_0", "shape-mismatch@MatMul_3"]
)
def bad_graph_with_parallel_invalid_nodes(g: Graph) -> None:
    """Three independent faults, and two nodes that only depend on them."""
    sizes = {"A": [1, 3], "B": [4, 4], "C": [3, 4], "D": [4, 1], "E": [1, 4], "F": [4, 1]}
    a, b, c, d, e, f = (g.input(name, np.float32, shape) for name, shape in sizes.items())
    mask = g.input("G", np.int64, [4, 4])

    left = g.MatMul(g.MatMul(a, b, name="MatMul_0"), g.Add(c, d, name="Add_0"), name="MatMul_2")
    single = g.Cast(g.MatMul(e, f, name="MatMul_1"), to=np.int64, name="cast_to_int64")
    product = g.MatMul(single, g.NonZero(mask, name="NonZero"), name="MatMul_3")
    right = g.Cast(product, to=np.float32, name="cast_to_float")
    g.output("output", g.Add(left, right, name="Add_1"), np.float32, [1, 4])


@recipe(opset=11, expect=["branch-mismatch@MatMul"])
def bad_graph_conditionally_invalid(g: Graph) -> None:
    """An input chooses between two branches, and only one of them fits the MatMul."""
    chosen = g.If(
        g.input("cond", np.bool_, [1]),
        then_branch=lambda b: b.Constant(value=np.array([[1], [2]], np.float32)),
        else_branch=lambda b: b.Constant(value=np.array([1, 2], np.float32)),
        name="If_Node",
    )
    z = g.constant("z", [[1, 2]], np.float32)
    g.output("output", g.MatMul(chosen, z, name="MatMul"), np.float32, [2, 2])


def _add_input_to_itself(g: Graph) -> None:
    x = g.input("inp", np.float32, [4, 4])
    g.output("output", g.Add(x, x))


@recipe(opset=11, expect=["empty-graph-name"])
def bad_graph_with_no_name(g: Graph) -> None:
    """The graph's name is empty."""
    _add_input_to_itself(g)
    g.name = ""


@recipe(opset=11, expect=["missing-opset-import"])
def bad_graph_with_no_import_domains(g: Graph) -> None:
    """The model imports no opset."""
    _add_input_to_itself(g)
    g.import_domains = []


@recipe(opset=11, expect=["duplicate-input"])
def bad_graph_with_dup_value_info(g: Graph) -> None:
    """The input is listed twice."""
    _add_input_to_itself(g)
    g.inputs.append(g.inputs[0])


@recipe(opset=11, expect=["empty-graph-name", "shape-mismatch@MatMul_0"])
def bad_graph_with_multi_level_errors(g: Graph) -> None:
    """An empty graph name, and a MatMul of [4,5] by [4,5]."""
    a, b = (g.input(name, np.float32, [4, 5]) for name in ("inp1", "inp2"))
    g.output("output", g.MatMul(a, b), np.float32, [4, 5])
    g.name = ""


@recipe(opset=11, expect=["duplicate-node-name@identical"])
def bad_graph_with_duplicate_node_names(g: Graph) -> None:
    """Two nodes have one name."""
    x = g.input("inp", np.float32, [4, 5])
    g.output("output", g.Identity(g.Identity(x, name="identical"), name="identical"))


# The valid models that the faults go into. Names that start with "_" are not built themselves.


@recipe(opset=13, name="layer")
def _layer(g: Graph) -> None:
    x = g.input("x", np.float32, [2, 4])
    hidden = g.MatMul(x, g.weight("w", np.float32, [4, 4]), name="project")
    g.output("y", g.Concat(hidden, x, axis=1, name="join"))


@recipe(opset=13, name="lookup")
def _lookup(g: Graph) -> None:
    row = g.Gather(g.input("x", np.float32, [2, 4]), 1, name="pick")
    g.output("y", g.Reshape(row, [2, 2], name="fold"))


@recipe(opset=13, name="branches")
def _branches(g: Graph) -> None:
    x = g.input("x", np.float32, [2, 4])
    cond = g.input("cond", np.bool_, [])
    chosen = g.If(cond, then_branch=lambda b: b.Relu(x), else_branch=lambda b: b.Neg(x))
    g.output("y", g.Add(chosen, x, name="join"))


@recipe(opset=13, name="call")
def _call(g: Graph) -> None:
    double = g.function("Double", lambda f, x: f.Add(x, x))
    g.output("y", g.call(double, g.input("x", np.float32, [2, 4]), name="double"))


_HOSTS = {
    "index-out-of-range": _lookup,
    "bad-operand-value": _lookup,
    "shadowed-name": _branches,
    "branch-mismatch": _branches,
    "duplicate-function": _call,
    "recursive-function": _call,
}

twins = [
    _HOSTS.get(fault.name, _layer).derive(
        fault.name, partial(inject_fault, fault=fault.name), summary=fault.summary
    )
    for fault in list_faults()
]

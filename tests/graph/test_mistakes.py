"""Python that would build something other than what it says is refused."""

import numpy as np
import onnx
import pytest

from onnxforge import Graph
from onnxforge.graph import GraphError

PROTO = onnx.numpy_helper.from_array(np.ones(2, np.float32))

MISTAKES = {
    "branch on 'Greater_0_out'": lambda g, x: x if g.Greater(x, 0) else g.Neg(x),
    "branch on 'w'": lambda g, x: g.weight("w", np.float32, [2]) or x,
    "compare 'Size_0_out'": lambda g, x: g.Size(x) == 0,
    "compare 'x'": lambda g, x: x != [1, 2],
    "test the attribute 'flip'": lambda g, x: g.function(
        "F", lambda f, a, *, flip=True: f.Neg(a) if flip else a
    ),
    "test the attribute 'mode'": lambda g, x: g.function(
        "F", lambda f, a, *, mode="neg": f.Neg(a) if mode == "neg" else a
    ),
    "what g.function returned": lambda g, x: g.call("F", x),
    "operator first": lambda g, x: g.node(x, "Relu"),
    "outputs is a count": lambda g, x: g.node("Relu", x, outputs=-1),
    "'x' is a value": lambda g, x: g.constant("c", x),
    "takes no dtype": lambda g, x: g.constant("c", PROTO, np.float16),
    "store it with g.constant": lambda g, x: g.Add(x, PROTO),
    "A shape is a list": lambda g, x: g.input("z", np.float32, 2.5),
    "needs between=": lambda g, x: g.weight("w", np.float32, [2], between=3),
    "opset is a whole number": lambda g, x: Graph(opset="13"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained(message):
    g = Graph(opset=21)
    with pytest.raises(GraphError, match=message):
        MISTAKES[message](g, g.input("x", np.float32, [2]))


def test_a_value_is_still_found_in_a_list():
    g = Graph(opset=21)
    x = g.input("x", np.float32, [2])
    assert [None, g.Neg(x), x].index(x) == 2

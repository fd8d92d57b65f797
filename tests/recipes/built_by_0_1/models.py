"""Release 0.1.0 built `out/` from this file with --test-data. Never build it again."""

import numpy as np

from onnxforge import Graph, recipe


@recipe(opset=13)
def clipped(g: Graph):
    x = g.input("x", np.float16, ["batch", 3])
    g.output("y", g.Clip(g.MatMul(x, g.weight("w", np.float16, [3, 2])), 0, 6))


@recipe(opset=13)
def noise(g: Graph):
    g.output("y", g.RandomNormalLike(g.input("x", np.float32, [2])))


@recipe(opset=11)
def softmax(g: Graph):
    """Its stored output is wrong: this opset takes axis 1 and all that follow as one."""
    g.output("y", g.Softmax(g.input("x", np.float32, [1, 2, 2]), axis=1))

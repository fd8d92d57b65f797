"""Recipes as release 0.2.0 read them."""

import numpy as np

from onnxforge import Graph, recipe


@recipe(opset=17)
def gate(g: Graph):
    x = g.input("x", np.float32, ["batch", 4])
    g.output("y", g.Relu(g.MatMul(x, g.weight("w", np.float32, [4, 8]))))


@recipe(opset=17)
def negated(g: Graph):
    g.output("y", g.Neg(g.input("x", np.float32, [3])))

"""Builds a chain of MatMul, Add, Relu and Softmax, with a weight for each MatMul, to a ModelProto.

Times leave out imports, and a row is the median pair of five. A recipe is also validated, and runs
with Python's cycle collector paused. graphsurgeon uses `Graph.layer`, without inference.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Command, Figure, python

TITLE = "The builder"

_CHAIN = """
import sys, time
import numpy as np
from onnxforge import Graph, build, recipe, validate

def chain(g: Graph):
    x = g.input("x", np.float32, ["batch", 4])
    for layer in range(int(sys.argv[1]) // 4):
        x = g.MatMul(x, g.weight(f"w{layer}", np.float32, [4, 4]))
        x = g.Softmax(g.Relu(g.Add(x, 0.5)), axis=1)
    g.output("y", x)
    return g

start = time.process_time()
%s
print(time.process_time() - start)
"""
_GRAPH = _CHAIN % "chain(Graph(opset=18)).to_proto()"
_RECIPE = _CHAIN % "build(recipe(opset=18)(chain)).model"

_GRAPHSURGEON = """
import sys, time
import numpy as np
import onnx_graphsurgeon as gs

start = time.process_time()
x = gs.Variable("x", np.float32, ["batch", 4])
g = gs.Graph(inputs=[x], opset=18)
for layer in range(int(sys.argv[1]) // 4):
    (x,) = g.layer(op="MatMul", inputs=[x, np.ones([4, 4], np.float32)], outputs=["t"])
    (x,) = g.layer(op="Add", inputs=[x, 0.5], outputs=["t"])
    (x,) = g.layer(op="Relu", inputs=[x], outputs=["t"])
    (x,) = g.layer(op="Softmax", inputs=[x], outputs=["t"], attrs={"axis": 1})
x.dtype = np.float32
g.outputs = [x]
gs.export_onnx(g)
print(time.process_time() - start)
"""


def figures(scratch: Path) -> Iterator[Figure]:
    """Time small and large graphs."""
    ours, theirs = _median_pair(python(_GRAPH, "2000"), python(_GRAPHSURGEON, "2000"))
    yield Figure(
        "Build 2,000 nodes",
        f"{ours:.2f} s",
        f"graphsurgeon: {theirs:.2f} s",
        f"{theirs / ours:.0f} times as fast",
    )
    for way, code in (("a recipe", _RECIPE), ("a bare `Graph`", _GRAPH)):
        small, large = _median_pair(python(code, "10000"), python(code, "100000"))
        yield Figure(
            f"Build 100,000 nodes, {way}",
            f"{large:.2f} s, {large * 10:.0f} µs a node",
            f"10,000 nodes: {small:.2f} s",
            f"{large / small:.1f} times as long",
            "at most 13 times",
            large <= 13 * small,
        )


def _median_pair(first: Command, second: Command) -> tuple[float, float]:
    pairs = [(_seconds(first), _seconds(second)) for _ in range(5)]
    return sorted(pairs, key=lambda pair: pair[1] / pair[0])[len(pairs) // 2]


def _seconds(command: Command) -> float:
    return float(subprocess.check_output(command))

"""A chain of 50,000 MatMuls, each with a weight of 1 KiB, beside onnx's full checker."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.harness import Figure, forge, measure, python

TITLE = "Many small weights"

_COUNT = 50_000
_CHECKER = "import sys, onnx; onnx.checker.check_model(sys.argv[1], full_check=True)"


def figures(scratch: Path) -> Iterator[Figure]:
    """Measure each command that visits every weight."""
    model, stripped, output = (scratch / f"{name}.onnx" for name in ("chain", "stripped", "out"))
    onnx.save(_chain(), model)
    checker = measure(python(_CHECKER, model))
    for command, most in (
        (("validate", model), 2),
        (("strip-weights", model, "-o", stripped), 3),
        (("restore-weights", stripped, "-o", output), 3),
        (("sparsify", model, "-o", output), 3),
    ):
        ours = measure(forge(*command, "-q"), repeat=2)
        ratio = ours.cpu / checker.cpu
        beside, result = f"full checker: {checker}", f"{ratio:.1f} times its time"
        yield Figure(f"`{command[0]}`", ours, beside, result, f"at most {most}", ratio <= most)


def _chain() -> onnx.ModelProto:
    values = np.random.default_rng(0).uniform(-0.5, 0.5, (_COUNT, 16, 16)).astype(np.float32)
    weights = [numpy_helper.from_array(value, f"w{n}") for n, value in enumerate(values)]
    nodes = [helper.make_node("MatMul", [f"v{n}", f"w{n}"], [f"v{n + 1}"]) for n in range(_COUNT)]
    first, last = (
        helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, ["batch", 16])
        for n in (0, _COUNT)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])

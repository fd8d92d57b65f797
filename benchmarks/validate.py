"""The full checker is `onnx.checker.check_model(path, full_check=True)`.

The large models are chains of MatMuls. The 100,000 nodes are blocks of MatMul, Add, Relu, Transpose
and Reshape, with a small weight for each MatMul. Polygraphy is stopped after a minute.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper

from benchmarks.harness import GIB, Command, Figure, forge, measure, python, tool
from benchmarks.published import PUBLISHED, published_model
from onnxforge.model import ExternalData, Model, write_model
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.seeded import sequential_uniform

TITLE = "Validation"

_WIDTH = 2048
_PATIENCE_SECONDS = 60
_CHECKER = """
import contextlib, sys, onnx
with contextlib.suppress(onnx.shape_inference.InferenceError):  # Kokoro has one.
    onnx.checker.check_model(sys.argv[1], full_check=True)
"""


def figures(scratch: Path) -> Iterator[Figure]:
    """Measure `validate` beside onnx's full checker and Polygraphy's lint."""
    for name in PUBLISHED:
        yield _published(name)
    yield _one_gib(scratch)
    yield _three_gib(scratch)
    yield from _many_nodes(scratch)


def _checker(path: Path) -> Command:
    return python(_CHECKER, path)


def _published(name: str) -> Figure:
    path = published_model(name)
    ours = measure(forge("validate", path), repeat=5, status=int(name == "kokoro"))
    theirs = measure(_checker(path), repeat=5)
    ratio = ours.cpu / theirs.cpu
    beside = f"full checker: {theirs}"
    return Figure(name, ours, beside, f"{ratio:.2f} times its time", "at most 1.5", ratio <= 1.5)


def _one_gib(scratch: Path) -> Figure:
    path = _write_matmuls(scratch / "one.onnx", GIB, None)
    ours, theirs = measure(forge("validate", path)), measure(_checker(path))
    path.unlink()
    speedup = theirs.cpu / ours.cpu
    beside = f"full checker: {theirs}"
    return Figure("1 GiB", ours, beside, f"{speedup:.1f} times as fast", "faster", speedup > 1)


def _three_gib(scratch: Path) -> Figure:
    path = _write_matmuls(scratch / "three.onnx", 3 * GIB, ExternalData("three.data"))
    ours = measure(forge("validate", path))
    (scratch / "three.data").unlink()
    peak = f"{ours.peak_mib:.0f} MiB at peak"
    return Figure("3 GiB of external data", ours, "", peak, "under 200 MiB", ours.peak_mib < 200)


def _many_nodes(scratch: Path) -> Iterator[Figure]:
    small, large = (_write_blocks(scratch / f"{size}.onnx", size) for size in (10_000, 100_000))
    ours = measure(forge("validate", large))
    with_time_limit = ["sh", "-c", f'ulimit -t {_PATIENCE_SECONDS}; exec "$@"', "sh"]
    command = [*with_time_limit, *tool("polygraphy", "check", "lint", large)]
    lint = measure(command, repeat=1, status=None)
    speedup = lint.cpu / ours.cpu
    beside, result = f"Polygraphy lint: {lint}", f"{speedup:.1f} times as fast"
    if lint.cpu > _PATIENCE_SECONDS - 1:
        beside, result = f"{beside}, stopped unfinished", f"more than {result}"
    yield Figure("100,000 nodes", ours, beside, result, "at least 4", speedup >= 4)
    tenth = measure(forge("validate", small))
    growth = ours.cpu / tenth.cpu
    beside, result = f"10,000 nodes: {tenth}", f"{growth:.1f} times as long"
    yield Figure("ten times the nodes", ours, beside, result, "at most 10", growth <= 10)


def _model(graph: GraphProto, last: str, shape: list[int]) -> onnx.ModelProto:
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    graph.output.append(helper.make_tensor_value_info(last, TensorProto.FLOAT, shape))
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _write_matmuls(path: Path, size: int, external: ExternalData | None) -> Path:
    graph, last = GraphProto(name="matmuls"), "x"
    for index in range(size // (4 * _WIDTH**2)):
        graph.initializer.add(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[_WIDTH] * 2)
        graph.node.append(helper.make_node("MatMul", [last, f"w{index}"], [f"y{index}"]))
        last = f"y{index}"
    model = Model(_model(graph, last, [1, _WIDTH]))
    for tensor in model.proto.graph.initializer:
        model.set_payload(
            tensor, sequential_uniform(0, tensor.name, dtype_of("float32"), tensor.dims, -1, 1)
        )
    write_model(model, path, external)
    return path


def _write_blocks(path: Path, nodes: int) -> Path:
    graph, last = GraphProto(name="blocks"), "x"
    graph.initializer.append(numpy_helper.from_array(np.array([4, -1], np.int64), "shape"))
    for block in range(nodes // 5):
        weight = f"w{block}"
        graph.initializer.append(numpy_helper.from_array(np.eye(4, dtype=np.float32), weight))
        steps = {
            "MatMul": [weight],
            "Add": [last],
            "Relu": [],
            "Transpose": [],
            "Reshape": ["shape"],
        }
        for op_type, operands in steps.items():
            name = f"{op_type}_{block}"
            node = graph.node.add(
                op_type=op_type, name=name, input=[last, *operands], output=[name]
            )
            if op_type == "Transpose":
                node.attribute.append(helper.make_attribute("perm", [1, 0]))
            last = name
    onnx.save(_model(graph, last, [4, 4]), path)
    return path

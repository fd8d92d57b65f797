"""Each command on a large job, compared with one a tenth of its size.

The jobs are a chain of MatMul and Relu nodes with a small weight for each MatMul, and a short
chain with large weights in one file. The last rows are files past the stated limits.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.harness import Figure, forge, measure
from onnxforge.model.wire import encode_varint
from onnxforge.system.limits import MAX_NODES

TITLE = "Growth and limits"

ALLOWED_GROWTH = 13


def save_chain(path: Path, layers: int, width: int) -> Path:
    """Write a chain of MatMul and Relu, with a square weight for each layer."""
    values = np.random.default_rng(0).standard_normal((width, width), np.float32)
    ends = [helper.make_tensor_value_info(f"t{i}", 1, [1, width]) for i in (0, layers)]
    model = helper.make_model(
        helper.make_graph([], "chain", ends[:1], ends[1:]),
        opset_imports=[helper.make_opsetid("", 18)],
    )
    for i in range(layers):
        model.graph.initializer.append(numpy_helper.from_array(values, f"w{i}"))
        model.graph.node.add(op_type="MatMul", input=[f"t{i}", f"w{i}"], output=[f"p{i}"])
        model.graph.node.add(op_type="Relu", input=[f"p{i}"], output=[f"t{i + 1}"])
    onnx.save(model, path)
    return path


def jobs(model: Path) -> dict[str, tuple[str | Path, ...]]:
    """Return the command lines to measure. Some read what an earlier one wrote."""
    out, stripped = model.with_suffix(".out.onnx"), model.with_suffix(".stripped.onnx")
    unsorted = model.with_suffix(".unsorted.onnx")
    return {
        "validate": ("validate", model),
        "show": ("show", model),
        "diff": ("diff", model, model),
        "sparsify": ("sparsify", model, "-o", out),
        "strip-weights": ("strip-weights", model, "-o", stripped),
        "restore-weights": ("restore-weights", stripped, "-o", out),
        "break": ("break", model, "--fault", "unsorted-nodes", "-o", unsorted),
        "fix": ("fix", unsorted, "-o", out),
        "extract": ("extract", model, "--from", "t1", "-o", out),
    }


def growth(what: str, usual: Path, large: Path) -> Iterator[Figure]:
    """Yield a row for each command."""
    for (name, small_job), large_job in zip(jobs(usual).items(), jobs(large).values(), strict=True):
        small, big = (measure(forge(*job), repeat=1) for job in (small_job, large_job))
        time, memory = big.cpu / small.cpu, big.peak_mib / small.peak_mib
        yield Figure(
            f"`{name}`, {what}",
            big,
            small,
            f"time × {time:.1f}, memory × {memory:.1f}",
            f"at most × {ALLOWED_GROWTH}",
            max(time, memory) <= ALLOWED_GROWTH,
        )


def refusals(scratch: Path) -> Iterator[Figure]:
    """Yield a row for each limit."""

    def field(tag: bytes, content: bytes) -> bytes:
        return tag + encode_varint(len(content)) + content

    nested = b""
    for _ in range(10_000):
        nested = field(b"\x0a", field(b"\x2a", field(b"\x32", nested)))
    claim = onnx.load(save_chain(scratch / "claim.onnx", 1, 4))
    claim.graph.initializer[0].dims[:] = [2**20, 2**20]
    marked = onnx.ModelProto.FromString(claim.SerializeToString())
    marked.graph.initializer[0].MergeFrom(TensorProto(raw_data=b"", doc_string="TRT_WEIGHTLESS/"))
    too_many = b"\x0a\x00" * (10 * MAX_NODES)
    for job, command, content in (
        ("subgraphs 10,000 deep", "sparsify", b"\x08\x0a" + field(b"\x3a", nested)),
        (f"{10 * MAX_NODES:,} nodes", "sparsify", b"\x08\x0a" + field(b"\x3a", too_many)),
        ("a weight that claims 4 TiB", "sparsify", claim.SerializeToString()),
        ("restoring 4 TiB", "restore-weights", marked.SerializeToString()),
    ):
        (scratch / "past.onnx").write_bytes(content)
        arguments = (command, scratch / "past.onnx", "-o", scratch / "never.onnx")
        usage = measure(forge(*arguments), repeat=1, status=2)
        met = usage.cpu < 5 and usage.peak_mib < 200
        yield Figure(f"Refusing {job}", usage, target="under 5 s and 200 MiB", met=met)


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield the rows for many nodes, for large weights and for the limits."""
    for what, layers, width in (("200,000 nodes", 10_000, 4), ("1,000 MiB", 25, 1024)):
        usual = save_chain(scratch / "usual.onnx", layers, width)
        yield from growth(what, usual, save_chain(scratch / "large.onnx", 10 * layers, width))
    yield from refusals(scratch)

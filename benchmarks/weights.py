"""Each command runs as a whole process on a file in the page cache, and its peer runs beside it.

The large models are chains of MatMuls with float32 weights of 16 MiB each, or float16 or int8 ones
where the row says so. `cp` is the floor for writing a model. Polygraphy's prune runs only on
MiniLM, because it needs minutes for a gigabyte. The long models alternate MatMul and Add, each
with a small weight of its own, and a tenfold model counts as linear if it takes at most 13 times
as long, once the time of a model of two nodes is taken off both. That difference magnifies noise,
so the three sizes run in turn, and the row shows the median of five rounds.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from benchmarks.harness import GIB, Command, Figure, Usage, forge, measure, python, tool
from benchmarks.published import published_model
from onnxforge.model import ExternalData, Model, write_model
from onnxforge.tensors import seeded
from onnxforge.tensors.dtypes import dtype_of

TITLE = "Weights"

_PEAK_MIB = 200
_LINEAR = 13
_TIMES_A_COPY = 3.5
_LOAD_AND_SAVE = "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield the speed, the memory and the growth of the three commands."""
    bench = _Bench(scratch)
    yield from _minilm(bench)
    yield from _one_gibibyte(bench)
    yield from _other_dtypes(bench)
    yield from _external_data(bench)
    yield from _many_nodes(bench)


class _Bench:
    """Runs commands that write `output`, which is removed before each run."""

    def __init__(self, scratch: Path) -> None:
        self.model = scratch / "model.onnx"
        self.stripped = scratch / "stripped.onnx"
        self.output = scratch / "output.onnx"

    def time(self, command: Command, repeat: int = 3) -> Usage:
        return measure(command, repeat=repeat, before=self._remove_output)

    def ours(self, command: str, model: Path, repeat: int = 3) -> Usage:
        return self.time(forge(command, model, "-o", self.output), repeat)

    def polygraphy(self, command: str, model: Path, repeat: int = 3) -> Usage:
        return self.time(tool("polygraphy", "surgeon", command, model, "-o", self.output), repeat)

    def copy(self, file: Path) -> Usage:
        return self.time(["cp", file, self.output])

    def all_three(self, repeat: int = 3) -> dict[str, Usage]:
        usages = {"sparsify": self.ours("sparsify", self.model, repeat)}
        usages["strip-weights"] = self.ours("strip-weights", self.model, repeat)
        self.output.replace(self.stripped)
        usages["restore-weights"] = self.ours("restore-weights", self.stripped, repeat)
        return usages

    def _remove_output(self) -> None:
        for file in self.output.parent.glob(f"{self.output.name}*"):
            file.unlink()


def _minilm(bench: _Bench) -> Iterator[Figure]:
    model = published_model("minilm")
    yield Figure("cp, MiniLM", "", bench.copy(model))
    peer = bench.polygraphy("prune", model, repeat=1)
    yield _race("sparsify, MiniLM", bench.ours("sparsify", model), "Polygraphy", peer, 15)
    peer = bench.polygraphy("weight-strip", model)
    yield _race("strip-weights, MiniLM", bench.ours("strip-weights", model), "Polygraphy", peer, 3)


def _one_gibibyte(bench: _Bench) -> Iterator[Figure]:
    _write_wide_model(bench.model, GIB)
    copy = bench.copy(bench.model)
    usages = bench.all_three()
    ratio = usages["sparsify"].cpu / copy.cpu
    yield Figure(
        "sparsify, 1 GiB",
        usages["sparsify"],
        f"cp: {copy}",
        f"{ratio:.1f} times its time",
        f"at most {_TIMES_A_COPY}",
        ratio <= _TIMES_A_COPY,
    )
    peer = bench.time(python(_LOAD_AND_SAVE, bench.model, bench.output))
    yield _race("sparsify, 1 GiB", usages["sparsify"], "onnx loading and saving", peer, 3)
    peer = bench.polygraphy("weight-strip", bench.model)
    yield _race("strip-weights, 1 GiB", usages["strip-weights"], "Polygraphy", peer, 3)
    peer = bench.polygraphy("weight-reconstruct", bench.stripped, repeat=1)
    yield _race("restore-weights, 1 GiB", usages["restore-weights"], "Polygraphy", peer, 5)
    yield from _peaks(usages, "1 GiB in one file")


def _other_dtypes(bench: _Bench) -> Iterator[Figure]:
    for dtype in ("float16", "int8"):
        _write_wide_model(bench.model, GIB, dtype)
        yield from _peaks(bench.all_three(repeat=1), f"1 GiB of {dtype}")


def _external_data(bench: _Bench) -> Iterator[Figure]:
    _write_wide_model(bench.model, 3 * GIB, external_data=ExternalData())
    data = bench.model.with_name(f"{bench.model.name}.data")
    yield Figure("cp, 3 GiB", "", bench.copy(data))
    yield from _peaks(bench.all_three(repeat=1), "3 GiB of external data")
    data.unlink()


def _many_nodes(bench: _Bench) -> Iterator[Figure]:
    rounds = [[_run_long_model(bench, nodes) for nodes in (2, 10_000, 100_000)] for _ in range(5)]
    for command in rounds[0][0]:
        trials = [[size[command] for size in sizes] for sizes in rounds]
        start, short, long = sorted(trials, key=lambda trial: _growth(*trial))[len(trials) // 2]
        growth = _growth(start, short, long)
        yield Figure(
            f"{command}, 100,000 nodes",
            long,
            f"10,000 nodes: {short}",
            f"{growth:.1f} times as long",
            f"at most {_LINEAR} times",
            growth <= _LINEAR,
        )


def _run_long_model(bench: _Bench, nodes: int) -> dict[str, Usage]:
    _write_long_model(bench.model, nodes)
    return bench.all_three(repeat=1)


def _growth(start: Usage, short: Usage, long: Usage) -> float:
    return (long.cpu - start.cpu) / (short.cpu - start.cpu)


def _race(job: str, ours: Usage, peer_name: str, peer: Usage, target: int) -> Figure:
    speed = peer.cpu / ours.cpu
    result = f"{speed:.1f} times as fast"
    return Figure(job, ours, f"{peer_name}: {peer}", result, f"{target} times", speed >= target)


def _peaks(usages: dict[str, Usage], model: str) -> Iterator[Figure]:
    for command, usage in usages.items():
        peak = f"{usage.peak_mib:.0f} MiB at peak"
        met = usage.peak_mib < _PEAK_MIB
        yield Figure(f"{command}, {model}", usage, "", peak, f"under {_PEAK_MIB} MiB", met)


def _write_wide_model(
    path: Path, size: int, dtype: str = "float32", external_data: ExternalData | None = None
) -> None:
    element, shape = dtype_of(dtype), (2048, 2048)
    count = size // element.raw_size(shape[0] * shape[1])
    is_float = element.kind == "float"
    nodes = []
    for index in range(count):
        weight = f"w{index}"
        if not is_float:
            nodes.append(helper.make_node("Cast", [weight], [f"f{index}"], to=TensorProto.FLOAT))
        operands = [f"x{index}", weight if is_float else f"f{index}"]
        nodes.append(helper.make_node("MatMul", operands, [f"x{index + 1}"]))
    model = _chain(nodes, element.number if is_float else TensorProto.FLOAT, shape[0])
    bound = seeded.weight_bound(shape[0]) if is_float else 127
    for index in range(count):
        tensor = model.proto.graph.initializer.add(name=f"w{index}", data_type=element.number)
        tensor.dims[:] = shape
        values = seeded.sequential_uniform(0, tensor.name, dtype, shape, -bound, bound)
        model.set_payload(tensor, values)
    write_model(model, path, external_data)


def _write_long_model(path: Path, count: int) -> None:
    kinds = [("MatMul", (4, 4)), ("Add", (4,))] * (count // 2)
    nodes = [
        helper.make_node(op_type, [f"x{index}", f"w{index}"], [f"x{index + 1}"])
        for index, (op_type, _) in enumerate(kinds)
    ]
    model = _chain(nodes, TensorProto.FLOAT, 4)
    random = np.random.default_rng(0)
    for index, (_, shape) in enumerate(kinds):
        model.proto.graph.initializer.add(
            name=f"w{index}",
            data_type=TensorProto.FLOAT,
            dims=shape,
            raw_data=random.random(shape, np.float32).tobytes(),
        )
    write_model(model, path)


def _chain(nodes: list, data_type: int, width: int) -> Model:
    ends = [
        [helper.make_tensor_value_info(name, data_type, [1, width])]
        for name in ("x0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "chain", *ends)
    return Model(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    )

"""Reduces models whose failure has a known cause, beside `polygraphy debug reduce`.

In the rows on nodes, the check is a program that fails while certain nodes are there: a chain of
three from the middle of the model, or one node each from its first and last tenth. Checks are
counted by that program, and ours include three runs of the original. Polygraphy gets the model
with static input shapes, and bisects. The times are of one run.
"""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness import Figure, forge, measure, tool
from benchmarks.published import published_model
from onnxforge.model import load_model, walk
from onnxforge.testdata.inputs import input_sets

TITLE = "Reducing"

FAULTY = Path(__file__).with_name("faulty_runtimes.py")


def nodes_of(path: Path) -> list[onnx.NodeProto]:
    """Return the nodes of a model, those of its subgraphs too."""
    return [node for scope in walk.scopes(load_model(path).proto) for node in scope.body.node]


def guilty_nodes(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Choose the nodes that a failure needs."""
    nodes = [node for node in graph.node if node.op_type != "Constant"]
    makers = {name: node for node in nodes for name in node.output}
    chains = [
        [first.name, second.name, third.name]
        for third in nodes
        for second in filter(None, map(makers.get, third.input))
        for first in filter(None, map(makers.get, second.input))
    ]
    distant = [nodes[len(nodes) // 10].name, nodes[-len(nodes) // 10].name]
    return {"Three connected nodes": chains[len(chains) // 2], "Two distant nodes": distant}


def check(placeholder: str, log: Path, names: list[str]) -> list[str]:
    """Return the program that fails while the nodes are there, with a fresh log."""
    log.write_text("")
    return [sys.executable, "-S", str(FAULTY), placeholder, str(log), *names]


def polygraphy(model: Path, names: list[str], scratch: Path) -> str:
    """Say what Polygraphy leaves."""
    log, result = scratch / "polygraphy.log", scratch / "polygraphy.onnx"
    result.unlink(missing_ok=True)
    inputs = input_sets(load_model(model))[0].values
    shapes = [f"{name}:{list(value.shape)}".replace(" ", "") for name, value in inputs.items()]
    command = tool("polygraphy", "debug", "reduce", model, "-o", result, "--mode", "bisect")
    command = [*command, "--model-input-shapes", *shapes]
    command += ["--check", *check("polygraphy_debug.onnx", log, names)]
    subprocess.run(command, cwd=scratch, capture_output=True, check=False)
    checks = len(log.read_text().split())
    left = f"{len(nodes_of(result))} nodes" if result.exists() else "no result"
    return f"Polygraphy: {left} in {checks} checks"


def named_nodes(job: str, model: Path, names: list[str], scratch: Path) -> Figure:
    """Reduce to certain nodes."""
    log, out = scratch / "checks.log", scratch / "out"
    fails = shlex.join(check("{model}", log, names))
    usage = measure(forge("reduce", model, "--fails", fails, "-o", out), repeat=1)
    left, size = nodes_of(out / "model.onnx"), (out / "model.onnx").stat().st_size
    checks = len(log.read_text().split())
    return Figure(
        f"{job}, of {len(nodes_of(model))}",
        usage,
        polygraphy(model, names, scratch),
        f"{len(left)} nodes, {size:,} B, {checks} checks",
        "those nodes, under 2 KB, 40 checks",
        sorted(node.name for node in left) == sorted(names) and size < 2000 and checks <= 40,
    )


def large_model(path: Path) -> None:
    """Write a chain of 64 MatMuls with 1 GiB of weights, each followed by a Relu."""
    nodes, weights = [], []
    weight = np.eye(2048, dtype=np.float32).tobytes()
    with path.with_suffix(".data").open("wb") as data:
        for layer in range(64):
            tensor = numpy_helper.from_array(np.zeros(0, np.float32), f"w{layer}")
            tensor.dims[:] = 2048, 2048
            onnx.external_data_helper.set_external_data(
                tensor, Path(data.name).name, data.tell(), len(weight)
            )
            tensor.ClearField("raw_data")
            data.write(weight)
            weights.append(tensor)
            nodes += [
                helper.make_node(
                    "MatMul", [f"x{layer}", tensor.name], [f"m{layer}"], f"mul{layer}"
                ),
                helper.make_node("Relu", [f"m{layer}"], [f"x{layer + 1}"], f"relu{layer}"),
            ]
    ends = ([helper.make_tensor_value_info(name, 1, [1, 2048])] for name in ("x0", "x64"))
    graph = helper.make_graph(nodes, "large", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def bytes_written() -> int:
    """Return what this process and its finished children have passed to `write`, on Linux."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def figures(scratch: Path) -> Iterator[Figure]:
    """Reduce each case once."""
    names = ("llama", "resnet", "bert", "gemma")
    measure(forge("build", *(f"arch/{name}" for name in names), "-o", scratch), repeat=1)
    for name in names[:3]:
        model = scratch / "arch" / name / "model.onnx"
        for job, guilty in guilty_nodes(load_model(model).proto.graph).items():
            yield named_nodes(f"{job} in {name}", model, guilty, scratch)

    measure(forge("build", "arch/t5", "-o", scratch), repeat=1)
    model = scratch / "arch/t5/decoder_model_merged.onnx"
    choice = next(node for node in load_model(model).proto.graph.node if node.op_type == "If")
    for number, (branch, graph) in enumerate(walk.subgraphs(choice)):
        job, guilty = list(guilty_nodes(graph).items())[number]
        yield named_nodes(f"{job} in t5's {branch}", model, guilty, scratch)

    def reduced(model: Path, *arguments: str) -> tuple[object, list[str], float]:
        usage = measure(forge("reduce", model, *arguments, "-o", scratch / "out"), repeat=1)
        return usage, [node.op_type for node in nodes_of(scratch / "out/model.onnx")], usage.wall

    usage, left, _ = reduced(scratch / "arch/gemma/model.onnx", "--runtime", "opencv")
    yield Figure(
        "OpenCV's crash on gemma", usage, "", ", ".join(left), "at most 9 nodes", len(left) <= 9
    )
    usage, left, wall = reduced(published_model("minilm"), "--runtime", f"{FAULTY}::wrong_erf")
    met = left == ["Erf"] and wall <= 60
    yield Figure("MiniLM, with a wrong Erf", usage, "", ", ".join(left), "one node, in 60 s", met)

    large_model(model := scratch / "large.onnx")
    fails = shlex.join(check("{model}", log := scratch / "checks.log", ["mul5", "mul58"]))
    before = bytes_written()
    usage, left, _ = reduced(model, "--fails", fails)
    copies = (bytes_written() - before) / 2**30
    yield Figure(
        "Two distant nodes in 1 GiB",
        usage,
        "",
        f"{len(left)} nodes, {len(log.read_text().split())} checks, {copies:.2f} GiB written",
        "no copy for each check",
        len(left) == 2 and copies < 2,
    )

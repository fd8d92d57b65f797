"""Polygraphy itself is the oracle: for its set, for its ties, and for its format both ways."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnxforge.weights import restore_weights, sparsify, strip_weights
from tests.weights.helpers import W, actions, is_lively, model, node, normal, run, sorted_prune

# One process for all commands, since starting Polygraphy takes longer than they do.
SCRIPT = """
from polygraphy.tools._main import main
for command, source in [
    ("weight-strip", "zoo"), ("weight-strip", "named_zoo"), ("weight-strip", "layers"),
    ("prune", "ties"), ("weight-reconstruct", "ours"),
]:
    assert main(["surgeon", command, f"{source}.onnx", "-o", f"{source}.theirs.onnx"]) == 0
"""


def zoo():
    """A weight for each rule by which Polygraphy takes or leaves one."""
    nodes, weights = [], {}

    def weight(*shape, dtype=np.float32):
        name = f"w{len(weights)}"
        weights[name] = np.ones(shape, dtype)
        return name

    def add(op_type, *inputs, **attributes):
        nodes.append(node(op_type, " ".join(inputs), f"t{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def quantized(name):
        return add("DequantizeLinear", add("QuantizeLinear", name, weight(4)), weight(4))

    def transposed(name):
        return add("Transpose", name, perm=[1, 0])

    ways = [str, transposed, quantized, lambda name: add("Cast", name, to=1)]
    ways += [lambda name: transposed(quantized(name)), lambda name: transposed(transposed(name))]
    for way in ways:
        for op_type, count in [("MatMul", 2), ("Gemm", 3), ("Conv", 3), ("ConvTranspose", 2)]:
            add(op_type, *(way(weight(4, 4)) for _ in range(count)))
    twice = transposed(weight(4, 4))
    add("MatMul", "x", twice), add("Relu", twice)
    add("MatMul", "x", add("DequantizeLinear", weight(4, 4, dtype=np.int8), weight()))
    add("MatMul", "x", weight(4, 4, dtype=np.uint8)), add("MatMul", "x", weight(4, 0))
    add("Gemm", "x", weight(4, 0), weight())
    add("Gather", weight(1024), "x"), add("Gather", weight(1023), "x")
    add("Slice", weight(1024, dtype=np.int64), "x", "x"), add("Slice", weight(1023), "x", "x")
    (
        add("Conv", "x", quantized(weight(4, 4))),
        add("Conv", add("Relu", "x"), transposed(weight(4, 4))),
    )
    add("Mine", weight(2), weight(2, dtype=np.int64), weight(2, dtype=np.uint8), domain="mine")
    add("Plugin", weight(1023), weight(1024), domain="mine")
    add("Add", weight(2048), "x"), add("LSTM", "x", weight(1, 4, 4), weight(1, 4, 1))
    return model(nodes, weights)


def named_zoo():
    """Polygraphy tells nodes apart by name, so it takes fewer weights once they have one."""
    made = zoo()
    for step in made.graph.node:
        step.name = f"make_{step.output[0]}"
    return made


def layers():
    nodes = [node("MatMul", "x w", "a"), node("Gemm", "a v b", "c", transB=1), node("Mul", "c g")]
    weights = {"w": sorted_prune(W, 0), "v": W, "b": normal("b", 8), "g": normal("g", 8)}
    made = model(nodes, weights)
    made.doc_string = "notes"
    return made


def ties():
    def few(name, *shape, dtype=np.float32):
        return normal(name, *shape).round().astype(dtype)

    nodes = [node("MatMul", "a b", "p"), node("Gemm", "c d", "q", transB=1), node("Conv", "x k")]
    weights = {name: few(name, 16, 16) for name in "abc"}
    return model(
        nodes, weights | {"d": few("d", 8, 16, dtype=np.float16), "k": few("k", 4, 8, 3, 3)}
    )


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("polygraphy")
    for make in (zoo, named_zoo, layers, ties):
        onnx.save(make(), folder / f"{make.__name__}.onnx")
    strip_weights(layers(), folder / "ours.onnx", select="polygraphy")
    subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    return lambda name: onnx.load(folder / f"{name}.theirs.onnx")


@pytest.mark.parametrize("make", [zoo, named_zoo])
def test_we_select_the_set_that_it_strips(theirs, make):
    initializers = theirs(make.__name__).graph.initializer
    expected = {tensor.name for tensor in initializers if tensor.doc_string}
    assert 20 < len(expected) < len(initializers) / 2
    assert actions(strip_weights(make(), select="polygraphy"), "stripped") == expected


def test_gather_keeps_its_indices_although_polygraphy_takes_them():
    gather = model([node("Gather", "x w")], {"w": np.arange(2048)})
    assert strip_weights(gather, select="polygraphy").model == gather


def test_without_statistics_we_write_the_same_file(theirs):
    assert strip_weights(layers(), select="polygraphy", stats=False).model == theirs("layers")


def test_we_restore_what_it_stripped(theirs):
    restored = restore_weights(theirs("layers")).model
    assert is_lively(run(restored))
    assert restored.doc_string == "notes"
    assert actions(sparsify(restored, check=True), "sparse") == {"w"}


def test_it_reconstructs_what_we_stripped(theirs):
    assert is_lively(run(theirs("ours")))
    assert actions(sparsify(theirs("ours"), check=True), "sparse") == {"w"}


def test_we_strip_again_what_it_reconstructed(theirs):
    assert actions(strip_weights(theirs("ours")), "stripped") == {"w", "v", "b", "g"}


def test_ties_fall_the_same_way(theirs):
    ours = sparsify(ties()).model.graph.initializer
    assert list(ours) == list(theirs("ties").graph.initializer)
    assert list(ours) != list(ties().graph.initializer)

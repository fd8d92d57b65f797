"""Names, model fields, deliberate faults, and the way from a finding back to the recipe."""

import os
import subprocess
import sys

import numpy as np
import pytest

from onnxforge import Graph
from onnxforge.graph import locate
from tests.graph.helpers import checked


@pytest.fixture
def g():
    return Graph(opset=13)


@pytest.fixture
def x(g):
    return g.input("x", np.float32, [2])


def test_automatic_names_count_per_scope_and_operator(g, x):
    g.Relu(g.Relu(x))
    with g.scope("encoder"), g.scope("layer.0"):
        g.Split(g.Relu(g.Mul(g.Add(x, g.weight("bias", np.float32, [2]), name="add"), 2)), [1, 1])
    graph = checked(g).graph
    inner = ["add", "Mul_0", "Relu_0", "Split_0"]
    assert [n.name for n in graph.node] == [
        "Relu_0",
        "Relu_1",
        *(f"encoder.layer.0.{n}" for n in inner),
    ]
    assert graph.node[0].output == ["Relu_0_out"]
    assert graph.node[-1].output == ["encoder.layer.0.Split_0_out0", "encoder.layer.0.Split_0_out1"]
    assert [t.name for t in graph.initializer] == ["encoder.layer.0.bias", "const_0", "const_1"]


def test_automatic_names_give_way_to_the_recipes_own(g, x):
    first = g.Add(x, 1)
    second = g.Add(first, g.constant("const_0", [5.0]), name="Add_0", outputs="Add_0_out")
    g.output("y", g.Neg(second))
    one, two, _ = checked(g).graph.node
    assert (two.name, two.input[1], two.output[0]) == ("Add_0", "const_0", "Add_0_out")
    assert one.name != two.name


def test_a_model_holds_nothing_that_the_recipe_did_not_say(g, x):
    g.output("y", g.Relu(g.Neg(x)))
    model = checked(g)
    assert [field.name for field, _ in model.ListFields()] == [
        "ir_version",
        "graph",
        "opset_import",
    ]
    assert (model.ir_version, list(model.graph.value_info)) == (7, [])


def test_metadata_is_written_in_order(g):
    g.metadata.update(b="2", a="1")
    g.doc_string, g.model_doc_string, g.model_version = "graph", "model", 3
    g.model_domain, g.producer_name = "org.example", "me"
    model = checked(g)
    assert [(entry.key, entry.value) for entry in model.metadata_props] == [("a", "1"), ("b", "2")]
    assert (model.graph.doc_string, model.doc_string, model.model_version) == ("graph", "model", 3)
    assert (model.domain, model.producer_name) == ("org.example", "me")


@pytest.mark.parametrize(("asked", "written", "inputs"), [(None, 4, 1), (3, 3, 2), (9, 9, 1)])
def test_the_ir_version_is_the_lowest_that_fits_unless_it_is_given(asked, written, inputs):
    g = Graph(opset=8, ir_version=asked)
    g.output("y", g.Add(g.input("x", np.float32, [2]), 1))
    model = checked(g)
    assert (model.ir_version, len(model.graph.input)) == (written, inputs)


def test_an_invalid_graph_is_written_as_it_stands(g, x):
    a = g.Neg(x, name="twin", outputs="same")
    b = g.Abs(a, name="twin", outputs="same")
    g.output("y", g.node("Relu", b, b, name="", alpha="text"))
    g.nodes.reverse()
    g.inputs.append(x)
    g.name, g.import_domains = "", []
    model = g.to_proto()
    nodes = [(node.name, *node.output) for node in model.graph.node]
    assert nodes == [("", "y"), ("twin", "same"), ("twin", "same")]
    assert [value.name for value in model.graph.input] == ["x", "x"]
    assert (model.graph.name, list(model.opset_import)) == ("", [])


def test_the_bytes_do_not_depend_on_the_hash_seed():
    script = (
        "from onnxforge import Graph\n"
        "g = Graph(opset=18)\n"
        "for name in 'qwertyuiop':\n"
        "    g.node('Op', 1.5, domain=name, **dict.fromkeys({*'abcd'}, 1))\n"
        "print(g.to_proto().SerializeToString().hex())"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_nodes_and_tensors_lead_back_to_their_lines(g, x):
    def branch(b):
        return b.Abs(x, name="twin")

    g.Neg(x, name="twin")
    g.Relu(x, name="")
    w = g.weight("w", np.float32, [2])
    g.output("y", g.If(True, then_branch=branch, else_branch=lambda b: w, name="choose"))
    assert locate(g, node="twin", path="main").text == 'g.Neg(x, name="twin")'
    assert "b.Abs" in locate(g, node="twin", path="main/choose/then_branch").text
    assert locate(g, node="Relu#1").text == 'g.Relu(x, name="")'
    assert str(locate(g, tensor="w")).startswith("test_export.py:")
    assert "g.output" in locate(g, tensor="y").text
    assert locate(g, node="absent") is None

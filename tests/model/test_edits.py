"""Edits of graphs, checked against onnx's checker and onnxruntime's outputs."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxforge.model import load_model, write_model
from onnxforge.model.edits import GraphEdits, drop_dead_code, sort_body
from onnxforge.model.outline import Outline
from onnxforge.system.payloads import MemoryPayload

X = np.array([1, -2], np.float32)
PAIR = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])

# The Loop's state hides the outer `a`. With c true: y = -2x + 2|x|. Else: y = -2x + 2(-x + w).
NESTED = """
<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
main (float[2] x, bool c) => (float[2] y) <float[2] w = {10, 20}, int64 n = {2}, float[2] b> {
  a = Neg(x)
  b = Abs(a)
  d = local.Twice(a)
  y = Loop(n, "", d) <body = turn (int64 i, bool go, float[2] a) => (bool on, float[2] next) {
    on = Identity(go)
    step = If(c) <
      then_branch = yes () => (float[2] t) { t = Identity(b) },
      else_branch = no () => (float[2] t) { m = Neg(x) t = Add(m, w) }
    >
    next = Add(a, step)
  }>
}
<domain: "local", opset_import: ["" : 18]>
Twice (p) => (q) { a = Identity(p) q = Add(a, p) }
"""


@pytest.fixture
def outline():
    return Outline.of(onnx.parser.parse_model(NESTED))


def body_named(outline, name):
    return next(body for body in outline.bodies if body.proto.name == name)


def run(proto, **feeds):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {name: np.asarray(value) for name, value in feeds.items()})[0].tolist()


def both_branches(proto, **feeds):
    return [run(proto, x=X, c=taken, **feeds) for taken in (True, False)]


def sort_nodes(outline):
    """Put producers before their readers in every graph, as far as cycles allow."""
    edits = GraphEdits(outline)
    for body in outline.all_bodies:
        if body.early_reads:
            sort_body(edits, body)
    edits.apply()


def operators(graph):
    return [node.op_type for node in graph.node]


def test_an_empty_batch_and_needless_passes_change_nothing(outline):
    before = outline.proto.SerializeToString()
    GraphEdits(outline).apply()
    sort_nodes(outline)
    drop_dead_code(outline, inputs=True)
    assert outline.proto.SerializeToString() == before
    assert both_branches(outline.proto) == [[0, 8], [16, 48]]


def test_rewiring_reaches_subgraphs_but_not_the_inserted_node(outline):
    edits = GraphEdits(outline)
    edits.insert(outline.main, 0, helper.make_node("Add", ["x", "x"], ["doubled"]))
    edits.rewire(outline.main, "x", "doubled")
    edits.apply()
    assert both_branches(outline.proto) == [[0, 16], [12, 56]]


def test_a_bypass_is_not_captured_by_an_inner_namesake(outline):
    edits = GraphEdits(outline)
    edits.bypass(outline.main.producer("b"), "a")
    edits.apply()
    assert run(outline.proto, x=X, c=True) == [-4, 8]
    assert not outline.proto.graph.value_info


def test_bypasses_chain_and_outputs_keep_their_names(outline):
    edits, function = GraphEdits(outline), body_named(outline, "Twice")
    edits.bypass(outline.main.producer("b"), "a")
    edits.bypass(outline.main.producer("a"), "x")
    edits.bypass(function.producer("q"), "a")
    edits.bypass(function.producer("a"), "p")
    edits.apply()
    assert operators(outline.proto.graph) == ["Twice", "Loop"]
    assert run(outline.proto, x=X, c=True) == [3, -6]


@pytest.mark.parametrize("seed", range(10))
def test_any_renaming_keeps_the_outputs(outline, seed):
    edits, chance = GraphEdits(outline), random.Random(seed)
    pool = sorted({name for body in outline.bodies for name in body.definitions})
    for body in outline.bodies:
        for old, new in zip(body.definitions, chance.sample(pool, len(pool)), strict=False):
            edits.rename(body, old, new)
    edits.apply()
    x, c = (value.name for value in outline.proto.graph.input)
    outputs = [run(outline.proto, **{x: X, c: taken}) for taken in (True, False)]
    assert outputs == [[0, 8], [16, 48]]


def test_the_subgraphs_of_an_inserted_node_follow_the_batch(outline):
    choice = onnx.parser.parse_node("""b = If(c) <
      then_branch = left () => (float[2] k) { k = Identity(a) },
      else_branch = right () => (float[2] k) { k = Neg(x) }>""")
    edits, old = GraphEdits(outline), outline.main.producer("b")
    edits.remove(old)
    edits.insert(outline.main, old.index, choice)
    edits.bypass(outline.main.producer("a"), "w")
    edits.rename(outline.main, "w", "k")
    edits.apply()
    assert run(outline.proto, x=X, c=True) == [40, 80]


def test_renaming_onto_a_taken_name_changes_nothing(outline):
    edits = GraphEdits(outline)
    edits.remove(outline.main.nodes[2])
    edits.rename(outline.main, "a", "b")
    with pytest.raises(ValueError, match="two values of main would be named 'b'"):
        edits.apply()
    assert outline.proto == onnx.parser.parse_model(NESTED)


def test_renaming_reaches_annotations_and_training(outline):
    proto = outline.proto
    annotation = proto.graph.quantization_annotation.add(tensor_name="b")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    algorithm = onnx.parser.parse_graph("step () => (float[2] new) { new = Neg(w) }")
    proto.training_info.add(algorithm=algorithm).update_binding.add(key="w", value="new")
    edits = GraphEdits(Outline.of(proto))
    for body in edits.outline.all_bodies:
        for name in {"w", "b", "new"} & body.definitions.keys():
            edits.rename(body, name, name.upper())
    edits.apply()
    assert not any(f'"{name}"' in str(proto) for name in ("w", "b", "new"))
    assert proto.training_info[0].update_binding[0].value == "NEW"


@pytest.mark.parametrize(
    ("graph", "name", "expected"),
    [
        ("main", "b", [[4, 12], [16, 48]]),
        ("main", "w", [[0, 8], [2, 16]]),
        ("no", "t", [[0, 8], [4, 12]]),
        ("turn", "a", [[4, 6], [12, 26]]),
        ("main", "y", [[3, 4], [3, 4]]),
    ],
)
@pytest.mark.parametrize("stored", [False, True])
def test_a_value_becomes_an_input_or_an_initializer(outline, graph, name, expected, stored):
    edits, body, feeds = GraphEdits(outline), body_named(outline, graph), {}
    values = np.array([3, 4], np.float32)
    if stored:
        edits.make_initializer(body, name, numpy_helper.from_array(values))
    else:
        feeds[edits.make_input(body, name, PAIR)] = values
    edits.apply()
    assert both_branches(outline.proto, **feeds) == expected
    drop_dead_code(Outline.of(outline.proto))
    assert both_branches(outline.proto, **feeds) == expected


def test_a_value_of_a_function_becomes_a_constant_but_no_input(outline):
    edits, function = GraphEdits(outline), body_named(outline, "Twice")
    with pytest.raises(ValueError, match="sees no input"):
        edits.make_input(function, "a", PAIR)
    edits.make_initializer(function, "a", numpy_helper.from_array(np.array([3, 4], np.float32)))
    edits.apply()
    assert run(outline.proto, x=X, c=True) == [4, 10]


def test_dead_code_in_a_subgraph_keeps_nothing_outside_alive(outline):
    edits, turn = GraphEdits(outline), body_named(outline, "turn")
    edits.set_input(turn.producer("next"), 1, "a")
    edits.set_input(outline.main.producer("y"), 2, "x")
    edits.apply()
    proto = outline.proto
    drop_dead_code(Outline.of(proto), inputs=True)
    assert operators(proto.graph) == ["Loop"]
    assert [tensor.name for tensor in proto.graph.initializer] == ["n"]
    assert not proto.functions
    assert run(proto, x=X) == [4, -8]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_nodes_are_sorted(outline, seed):
    edits, chance = GraphEdits(outline), random.Random(seed)
    for node in outline.nodes():
        edits.move(node, 0 if node.op_type == "Loop" else chance.randrange(1, 4))
    edits.apply()
    with pytest.raises(onnx.checker.ValidationError, match="topologically sorted"):
        onnx.checker.check_model(outline.proto)
    sort_nodes(Outline.of(outline.proto))
    assert both_branches(outline.proto) == [[0, 8], [16, 48]]


def test_sorting_does_not_make_a_subgraph_shadow_a_name():
    proto = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    main (float[2] x, bool c) => (float[2] y) {
      y = If(c) <then_branch = yes () => (float[2] t) { t = Neg(u) },
                 else_branch = no () => (float[2] t) { t = Identity(u) }>
      t = Abs(x)
      u = Add(t, t)
    }""")
    sort_nodes(Outline.of(proto))
    assert both_branches(proto) == [[-2, -4], [2, 4]]


def test_fresh_names_are_new_everywhere(outline):
    edits = GraphEdits(outline)
    names = [edits.fresh_name(stem) for stem in ("m", "q", "z", "z", "z_1", "m")]
    assert names == ["m_", "q_", "z", "z_1", "z_1_1", "m__1"]


def test_large_weights_are_not_read(tmp_path):
    proto = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    main (int64[2] x) => (float[2] y) { y = Gather(kept, x) }""")
    weight = np.arange(2**19, dtype=np.float32)
    proto.graph.initializer.extend(numpy_helper.from_array(weight, n) for n in ("dead", "kept"))
    onnx.save(proto, tmp_path / "in.onnx")
    model = load_model(tmp_path / "in.onnx")
    edits = GraphEdits(Outline.of(model.proto))
    edits.rename(edits.outline.main, "kept", "table")
    edits.apply()
    drop_dead_code(Outline.of(model.proto))
    assert model.proto.ByteSize() < 1000
    assert not isinstance(model.payload(model.proto.graph.initializer[0]), MemoryPayload)
    write_model(model, tmp_path / "out.onnx")
    edited = onnx.load(tmp_path / "out.onnx")
    assert [tensor.name for tensor in edited.graph.initializer] == ["table"]
    assert run(edited, x=[7, 500_000]) == [7, 500_000]

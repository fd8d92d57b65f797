import pytest
from onnx import GraphProto

from onnxforge.inference import UNKNOWN, BodyFacts, ValueFacts, body_inputs
from tests.inference.helpers import node, value

EMPTY = GraphProto(name="unread")
SEQUENCE = ValueFacts("sequence", element=value("f[2]"))


def body(inputs, outputs):
    return BodyFacts(tuple(map(value, inputs)), tuple(map(value, outputs)))


def branches(condition, then, otherwise):
    call = node("If", condition, then_branch=EMPTY, else_branch=EMPTY)
    return call.infer(bodies={"then_branch": body([], then), "else_branch": body([], otherwise)})


def loop(inputs, results, outputs=2):
    call = node("Loop", "i[]", "", "f[2]", body=EMPTY, outputs=outputs)
    return call.infer(bodies={"body": body(inputs, results)})


def scan(*specs, results=("f[2]", "f[4]"), **attributes):
    call = node("Scan", *specs, body=EMPTY, outputs=2, **{"num_scan_inputs": 1, **attributes})
    return call.infer(bodies={"body": body([""] * len(list(filter(None, specs))), results)})


def received(call):
    return [
        str(v) for v in body_inputs(call.proto, list(map(value, call.specs)), call.opsets)["body"]
    ]


def test_a_carried_value_enters_a_loop_without_its_shape():
    call = node("Loop", "", "", [1, 2], body=EMPTY)
    assert received(call) == ["int64[...]", "bool[...]", "int64[...]"]


def test_a_scanned_input_enters_without_its_axis():
    call = node("Scan", "f[2]", "f[3,5]", body=EMPTY, num_scan_inputs=1, scan_input_axes=[-1])
    assert received(call) == ["float32[2]", "float32[3]"]
    batched = node("Scan", "", "f[1,2]", "f[1,5,3]", body=EMPTY, num_scan_inputs=1, opset=8)
    assert received(batched) == ["float32[2]", "float32[3]"]


def test_a_mapped_sequence_enters_an_item_at_a_time():
    call = node("SequenceMap", SEQUENCE, "i[3]", body=EMPTY)
    assert received(call) == ["float32[2]", "int64[3]"]
    result = call.infer(bodies={"body": body(["", ""], ["b[2]"])})
    assert str(result.outputs[0]) == "sequence<bool[2]>"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (branches("b[]", ["f[2,3]"], ["f[2,4]"]), ["float32[2,?]"]),
        (branches("b[]", ["f[2]"], [UNKNOWN]), ["float32[...]"]),
        (branches(False, ["f[2]"], ["f[4,1]"]), ["float32[4,1]"]),
        (loop(["i[]", "b[]", "f[2]"], ["b[]", "f[4]", "i[3]"]), ["float32[?]", "int64[?,3]"]),
        (scan("f[2]", "f[5,3]", scan_output_axes=[-1]), ["float32[2]", "float32[4,5]"]),
        (scan("", "f[1,2]", "f[1,5,3]", opset=8), ["float32[1,2]", "float32[1,5,4]"]),
    ],
)
def test_outputs_follow_from_the_bodies(result, expected):
    assert result.problems == ()
    assert list(map(str, result.outputs)) == expected


@pytest.mark.parametrize(
    ("result", "rule"),
    [
        (branches("b[2]", ["f"], ["f"]), "shape-mismatch"),
        (branches("b[]", ["f"], ["i"]), "type-mismatch"),
        (branches("b[]", ["f"], ["f", "f"]), "wrong-output-count"),
        (loop(["i", "b"], ["b", "f", "f"]), "wrong-input-count"),
        (loop(["i", "b", "d"], ["b", "f", "f"]), "type-mismatch"),
        (loop(["i", "b", "f"], ["f", "f"]), "wrong-output-count"),
        (loop(["i", "b", "f"], ["i", "f", "f"]), "type-mismatch"),
        (loop(["i", "b", "f"], ["b", "i", "f"]), "type-mismatch"),
        (loop(["i", "b", "f"], ["b", "f", SEQUENCE]), "type-mismatch"),
        (scan("f[3]", "f[5,3]"), "shape-mismatch"),
        (scan("f[2]", "f[]"), "shape-mismatch"),
        (scan("f[4]", "f[5]", num_scan_inputs=2), "shape-mismatch"),
        (scan("f[5]", "f[5]", num_scan_inputs=3), "bad-attribute-value"),
        (scan("f[2]", "f[5]", scan_input_axes=[0, 0]), "bad-attribute-value"),
        (scan("f[2]", "f[5]", scan_output_axes=[2]), "bad-attribute-value"),
        (scan("", "f[2,2]", "f[1,5,3]", opset=8), "shape-mismatch"),
    ],
)
def test_a_body_that_does_not_fit_its_node_is_one_problem(result, rule):
    assert [problem.rule for problem in result.problems] == [rule]

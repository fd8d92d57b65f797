"""A fault hides no other that its repair would leave, and causes none that it might cure."""

import pytest

from tests.validation.helpers import errors, model

GRAPH = """g (float[2,4] x, int64[2,4] whole, float[3] three) => (int64 count)
    <int64[4] pads = {0, 0, 0, 0}, int64[1] far = {9}, float[2,4] declared> {
    [first] NODE
    [second] y = Add(t, OTHER)
    count = Size(y)
}"""


def errors_of(node, other, opset=21):
    text = GRAPH.replace("NODE", node).replace("OTHER", other)
    if node.startswith("declared"):
        text = text.replace("Add(t,", "Add(declared,")
    return errors(model(text, opsets=f'"": {opset}'))


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("t = LeakyRelu <alpha = 1> (x)", "wrong-attribute-type"),
        ("t = Softmax <axis = 7> (x)", "bad-attribute-value"),
        ('t = Pad <mode = "replicate"> (x, pads)', "bad-attribute-value"),
        ("t = Mul(x, whole)", "type-mismatch"),
        ("t = Gather(x, far)", "index-out-of-range"),
        ("t = Gelu(x)", "unknown-operator"),
        ("declared = Mystery(x)", "unknown-operator"),
    ],
)
def test_a_shape_that_no_repair_changes_is_still_checked(node, rule):
    assert errors_of(node, "x", opset=19) == [f"{rule}@first"]
    assert set(errors_of(node, "three", opset=19)) == {f"{rule}@first", "shape-mismatch@second"}


def test_a_type_is_still_checked_after_shapes_that_do_not_fit():
    assert errors_of("t = Mul(x, three)", "whole") == [
        "shape-mismatch@first",
        "type-mismatch@second",
    ]


@pytest.mark.parametrize(
    ("node", "other"),
    [
        ("t = Mul(x, three)", "three"),
        ("t = Mul(x, whole)", "whole"),
        ("t = ReduceSum <keepdims = 1.0> (x)", "three"),
        ("t = Transpose <permutation = [1, 0]> (x)", "x"),
        ("t = Gather(whole, x)", "three"),
    ],
)
def test_what_a_repair_might_change_is_not_held_against_the_next_node(node, other):
    (error,) = errors_of(node, other)
    assert error.endswith("@first")

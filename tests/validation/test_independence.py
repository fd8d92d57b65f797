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
        ("t = Add <fused = 1> (x, x)", "unknown-attribute"),
        ("t = Cast(x)", "missing-attribute"),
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
        ("t = Flatten <dim = 0> (x)", "three"),
        ("t = ReduceSum <dim = [1]> (x)", "three"),
        ("t = Add <broadcast = 1> (x, three)", "three"),
    ],
)
def test_what_a_repair_might_change_is_not_held_against_the_next_node(node, other):
    (error,) = errors_of(node, other)
    assert error.endswith("@first")


@pytest.mark.parametrize(
    ("channels", "expected"),
    [((3, 4), []), ((2, 4), ["shape-mismatch@first"]), ((3, 5), ["shape-mismatch@second"])],
)
def test_bad_padding_hides_no_fault_in_the_channels(channels, expected):
    text = f"""g (float[1,3,2,2] x, float[4,{channels[0]},3,3] v, float[1,{channels[1]},1,1] w)
        => (float[1,1,9,9] y) {{ [first] t = Conv <auto_pad = "SAME"> (x, v) [second] y = Conv(t, w)
    }}"""
    assert errors(text) == ["bad-attribute-value@first", *expected]


@pytest.mark.parametrize(
    ("inputs", "stored", "nodes", "fault"),
    [
        ("float[2] t, float[SIZE] t,", "", "", "duplicate-input@t"),
        ("", "<float[2] t = {1, 2}, float[SIZE] t = {ITEMS}>", "", "duplicate-initializer@t"),
        ("float[2] a, float[SIZE] b,", "", "t = Neg(a) [n] t = Neg(b)", "duplicate-producer@n"),
    ],
)
def test_a_name_that_is_defined_twice_keeps_what_both_agree_on(inputs, stored, nodes, fault):
    text = f"g ({inputs} float[3] w) => (float[3] y) {stored} {{ {nodes} [sum] y = Add(t, w) }}"
    alike = text.replace("SIZE", "2").replace("ITEMS", "1, 2")
    assert errors(alike) == [fault, "shape-mismatch@sum"]
    assert errors(text.replace("SIZE", "3").replace("ITEMS", "1, 2, 3")) == [fault]


def test_stale_declarations_put_no_blame_on_a_sound_node():
    text = """g (float[4,3] x) => (float[?,6] y) <float[2,3] a, float[2,3] b> {
        [first] a = Relu(x)  b = Neg(a)  y = Concat <axis = 1> (x, b) }"""
    assert errors(text) == ["declared-shape-mismatch@first"]


def test_a_fault_in_shapes_does_not_keep_the_checker_from_the_rest():
    proto = model("g (float[2] x, float[3] w) => (float[3] y) { [sum] y = Add(x, w) }")
    for value in "ab":
        proto.metadata_props.add(key="twice", value=value)
    assert errors(proto) == ["checker-rejected", "shape-mismatch@sum"]


@pytest.mark.parametrize("name", ["?", "None", "-1", "dynamic"])
def test_sizes_with_a_placeholder_for_a_name_need_not_be_equal(name):
    proto = model("""g (float[n] x, float[n] half) => (float[?,2] y) <int64[1] two = {2}> {
        rows = Shape(half)  target = Concat <axis = 0> (rows, two)  [cut] y = Reshape(x, target)
    }""")
    assert errors(proto) == ["shape-mismatch@cut"]
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = name
    assert errors(proto) == []


def test_a_missing_type_hides_no_fault_of_the_node_that_makes_or_reads_the_value():
    text = """g (float[2] x, float[3] w) => (y, t, float[3] z) {
        [made] y = Constant <value_ints = [1.5]> ()  t = Neg(x)  [read] z = Add(t, w) }"""
    assert errors(text) == [
        "missing-type@t",
        "missing-type@y",
        "shape-mismatch@read",
        "wrong-attribute-type@made",
    ]

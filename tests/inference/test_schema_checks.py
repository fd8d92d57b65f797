import numpy as np
import pytest
from onnx import AttributeProto, GraphProto, TensorProto, defs, helper, numpy_helper

from onnxforge.inference import UNKNOWN, ValueFacts, infer_node
from onnxforge.inference.ops import rules_for
from tests.inference.helpers import node, value

IMAGE = "f[1,1,4,4]"


@pytest.mark.parametrize(
    ("wrong", "rule", "words"),
    [
        (node("Gelu", "f[2]", opset=13), "unknown-operator", "came with opset 20"),
        (node("Matmul", "f[2]", "f[2]"), "unknown-operator", "Did you mean 'MatMul'?"),
        (node("SimplifiedLayerNormalization", "f[2]"), "unknown-operator", "onnxruntime"),
        (node("FusedMatMul", "f[2]"), "unknown-operator", "'com.microsoft'"),
        (node("Binarizer", "f[2]"), "unknown-operator", "'ai.onnx.ml'"),
        (node("", "f[2]"), "unknown-operator", "no op_type"),
        (node("Upsample", IMAGE, "f[4]", opset=10), "deprecated-operator", "use Resize"),
        (node("Add", "f[2]"), "wrong-input-count", "2 inputs (A, B), but the node has 1"),
        (node("Add", "f[2]", ""), "wrong-input-count", "input 1 (B) is required"),
        (node("ReduceMax", "f[2]", [0], opset=13), "wrong-input-count", "opset 18 allows it"),
        (node("Relu", "f[2]", outputs=2), "wrong-output-count", "1 output (Y)"),
        (
            node("BatchNormalization", IMAGE, *["f[1]"] * 4, outputs=2),
            "wrong-output-count",
            "1 or 3",
        ),
        (node("Concat", "f[2]"), "missing-attribute", "INT attribute 'axis'"),
        (node("Constant"), "missing-attribute", "value_int"),
        (node("Constant", value_int=1, value_float=1.0), "bad-attribute-value", "one value"),
        (node("LeakyRelu", "f[2]", alfa=0.1), "unknown-attribute", "Did you mean 'alpha'?"),
        (node("ReduceSum", "f[2]", axes=[0]), "unknown-attribute", "it is an input"),
        (node("Shape", "f[2]", start=0, opset=13), "unknown-attribute", "opset 15 allows it"),
        (node("LeakyRelu", "f[2]", alpha=1), "wrong-attribute-type", "is INT, but must be FLOAT"),
        (node("Pad", "f[2]", [0, 0], mode="reflct"), "bad-attribute-value", "mean 'reflect'?"),
        (node("Pad", "f[2]", [0, 0], mode="wrap", opset=18), "bad-attribute-value", "opset 19"),
        (node("Pad", "f[2]", [0, 0], mode=b"\xff"), "bad-attribute-value", "xff"),
        (
            node("GridSample", IMAGE, "f[1,2,2,2]", mode="bilinear"),
            "bad-attribute-value",
            "'linear'",
        ),
        (
            node("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[1, 0]),
            "bad-attribute-value",
            "least 1",
        ),
        (node("Cast", "f[2]", to=99), "bad-attribute-value", "element type"),
        (node("Cast", "f[2]", to=TensorProto.INT4, opset=19), "bad-attribute-value", "opset 21"),
        (
            node("BatchNormalization", IMAGE, *["f[1]"] * 4, training_mode=1),
            "bad-attribute-value",
            "onnx's",
        ),
        (node("Add", "f[2]", "i[2]"), "type-mismatch", "A 'a' is float32[2] and B 'b' is int64[2]"),
        (node("Relu", "i32[2]", opset=13), "type-mismatch", "opset 14 allows it"),
        (node("Reshape", "f[2,3]", [2.0, -1.0]), "type-mismatch", "takes int64"),
        (node("Relu", ValueFacts("sequence", element=value("f[2]"))), "type-mismatch", "sequence<"),
        (
            node("SequenceInsert", ValueFacts("sequence", element=value("f")), "i[2]"),
            "type-mismatch",
            "int64",
        ),
        (
            node("Constant", value=numpy_helper.from_array(np.array(1)), opset=8),
            "type-mismatch",
            "opset 9",
        ),
    ],
    ids=lambda case: str(case)[:40],
)
def test_a_node_that_breaks_its_schema_is_told_how(wrong, rule, words):
    assert wrong.rules == [rule]
    assert words in wrong.message
    assert set(wrong.infer().outputs) <= {UNKNOWN}


def test_independent_problems_of_one_node_are_all_reported():
    wrong = node("Conv", IMAGE, "d[1,1,2,2]", auto_pad="SAME", group=1.0, colour=1, outputs=2)
    assert sorted(wrong.rules) == [
        "bad-attribute-value",
        "type-mismatch",
        "unknown-attribute",
        "wrong-attribute-type",
        "wrong-output-count",
    ]
    assert node("Add", "f[2]", "i[3]").rules == ["type-mismatch", "shape-mismatch"]


def test_an_attribute_must_hold_what_its_type_says():
    wrong = node("LeakyRelu", "f[2]")
    wrong.proto.attribute.add(name="alpha", type=AttributeProto.FLOAT, i=3)
    assert "marked FLOAT, but holds INT" in wrong.message


def test_an_attribute_that_refers_to_a_functions_is_present_but_unknown():
    call = node("Concat", "f[2,3]", "f[2,4]")
    call.proto.attribute.add(name="axis", type=AttributeProto.INT, ref_attr_name="where")
    assert call.output == UNKNOWN


@pytest.mark.parametrize(
    "foreign",
    [node("Mine", "f[2]", domain="com.example", opset=1), node("Future", "f[2]", opset=999)],
    ids=str,
)
def test_an_operator_that_onnx_cannot_know_is_left_unchecked(foreign):
    result = foreign.infer()
    assert (result.checked, result.problems, result.outputs) == (False, (), (UNKNOWN,))


def test_the_default_domain_has_two_names():
    proto = helper.make_node("Relu", ["x"], ["y"], domain="ai.onnx")
    assert infer_node(proto, [value("f[2]")], {"": 13}).outputs == (value("f[2]"),)


def test_equal_nodes_are_each_blamed_by_their_own_names():
    for name in ("first", "second"):
        proto = helper.make_node("MatMul", [name, "w"], ["y"])
        (problem,) = infer_node(proto, [value("f[4,5]")] * 2, {"": 13}).problems
        assert problem.message == (
            f"A '{name}' is float32[4,5] and B 'w' is float32[4,5]: "
            "the inner sizes, 5 and 4, differ"
        )


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (node("GreaterOrEqual", "f[2,1]", "f[3]", opset=12), "bool[2,3]"),
        (node("MeanVarianceNormalization", IMAGE, opset=13), "float32[1,1,4,4]"),
        (node("Relu", "f[2]", opset=1), "float32[2]"),
        (node("Shape", UNKNOWN), "int64[?]"),
        (node("Add", UNKNOWN, "i[2]"), "int64[...]"),
        (node("Cast", UNKNOWN, to=TensorProto.BOOL), "bool[...]"),
        (node("Reshape", UNKNOWN, [2, 3]), "tensor[2,3]"),
        (node("Identity", UNKNOWN), "unknown"),
        (node("Pad", "f[2,4]", [1, 2], "", np.array([-1], np.int32)), "float32[2,7]"),
        (node("Constant", value_strings=["a", "b"]), "string[2]"),
    ],
    ids=str,
)
def test_outputs_are_inferred_where_onnx_alone_gives_up(call, expected):
    assert str(call.output) == expected


def test_a_graph_attribute_is_never_looked_into():
    call = node("If", "b[]", then_branch=GraphProto(), else_branch=GraphProto())
    assert call.output == UNKNOWN


def test_the_default_of_every_attribute_is_an_allowed_value():
    for schema in defs.get_all_schemas_with_history():
        rules = rules_for(schema.domain, schema.name, schema.since_version)
        for name, formal in schema.attributes.items():
            if (allowed := rules.attributes.get(name)) and formal.default_value.type:
                default = helper.get_attribute_value(formal.default_value)
                for item in default if isinstance(default, list) else [default]:
                    item = item.decode() if isinstance(item, bytes) else item
                    assert allowed.fault(item, schema.since_version) is None, (schema.name, name)

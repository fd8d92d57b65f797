"""The traits of operators, checked against onnx's schemas and its reference evaluator."""

import numpy as np
import pytest
from onnx import AttributeProto, defs, helper
from onnx.reference import ReferenceEvaluator

from onnxforge import strip_weights
from onnxforge.inference.operator_rules import OPERATOR_RULES
from onnxforge.operators import KEEPS_ORDER, MICROSOFT_DOMAIN, OperatorKey, Passes, traits
from onnxforge.operators.onnxruntime_operators import names_in
from onnxforge.operators.registry import CUSTOM, PLAIN, TRAITS
from onnxforge.testdata import ops  # noqa: F401
from onnxforge.testdata.operator_rules import OPERAND_RULES
from tests.weights.helpers import normal, tensor

NAMESAKES = sorted(name for name in names_in(MICROSOFT_DOMAIN) if defs.has(name))


@pytest.mark.parametrize("table", [TRAITS, OPERATOR_RULES, OPERAND_RULES])
def test_namesakes_of_onnxruntime_hit_no_standard_row(table):
    assert {"Attention", "Gelu", "Pad", "Range", "QuantizeLinear"} <= set(NAMESAKES)
    standard = {id(row) for key, row in table.items() if not key.domain}
    assert standard
    for name in NAMESAKES:
        assert id(table.get(OperatorKey(MICROSOFT_DOMAIN, name, 1))) not in standard, name


def test_an_operator_without_a_row_is_plain_only_if_it_has_a_schema():
    assert traits(OperatorKey("", "Gelu")) is PLAIN
    assert traits(OperatorKey("com.example", "Gelu")) is CUSTOM
    assert traits(OperatorKey("com.example", "Reshape")) is CUSTOM


@pytest.mark.parametrize(("domain", "role"), [("", "bias"), ("com.example", "offset")])
def test_only_a_standard_matmul_makes_a_bias_of_what_is_added_to_it(domain, role):
    nodes = [
        helper.make_node("MatMul", ["x", "x"], ["product"], domain=domain),
        helper.make_node("Add", ["product", "b"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, [32, 32]) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], [tensor("b", normal("b", 32))])
    assert [report.role for report in strip_weights(helper.make_model(graph)).tensors] == [role]


def test_the_wiring_names_the_subgraphs_of_each_standard_operator():
    for schema in defs.get_all_schemas():
        if not schema.domain:
            attributes = schema.attributes.items()
            graphs = {name for name, item in attributes if int(item.type) == AttributeProto.GRAPH}
            assert set(traits(OperatorKey("", schema.name)).wiring.bodies) == graphs, schema.name


def test_operators_that_keep_the_order_of_values_do_so_when_run():
    data = np.arange(6, dtype=np.float32).reshape(2, 1, 3)
    second = {"CastLike": np.float64([0]), "Reshape": [3, 2], "Squeeze": [1], "Unsqueeze": [2]}
    rows = [(key, row) for key, row in TRAITS.items() if row.operand(0).passes in KEEPS_ORDER]
    assert rows
    for key, row in rows:
        inputs = {"data": data} | ({"b": np.array(second[key.name])} if key.name in second else {})
        attributes = {"to": 7} if key.name == "Cast" else {}
        node = helper.make_node(key.name, list(inputs), ["y"], **attributes)
        (result,) = ReferenceEvaluator(node).run(None, inputs)
        assert result.ravel().tolist() == list(range(6)), key.name
        assert (result.shape == data.shape) == (row.operand(0).passes is Passes.IN_PLACE)

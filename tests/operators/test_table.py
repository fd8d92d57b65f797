"""The key of an operator, and tables that are keyed by it."""

import pytest
from onnx import helper

from onnxforge.operators import OperatorKey, OperatorTable


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
@pytest.mark.parametrize("imported", ["", "ai.onnx"])
def test_both_names_of_the_default_domain_give_one_key(domain, imported):
    node = helper.make_node("Relu", ["x"], ["y"], domain=domain)
    assert OperatorKey.of(node, {imported: 14, "other": 3}) == ("", "Relu", 14)


def test_a_row_holds_for_its_domain_and_opsets_alone():
    table = OperatorTable()
    table.add("Resize Upsample", "early", until=10)
    table.add("Resize", "late", domain="ai.onnx", since=11)
    assert [table.get(OperatorKey("", "Resize", opset)) for opset in (10, 11)] == ["early", "late"]
    assert table.get(OperatorKey("", "Resize")) == "late"
    assert table.get(OperatorKey("", "Upsample", 11)) is None
    assert table.get(OperatorKey("com.example", "Resize", 10)) is None


def test_two_rows_for_one_opset_are_refused():
    table = OperatorTable()
    table.add("Pad", "early", until=11)
    with pytest.raises(ValueError, match="already has a row"):
        table.add("Pad", "late", since=11)

"""The rules of an operator apply to it alone."""

import pytest
from onnx import defs, parser

from onnxforge.model import Model
from onnxforge.operators import MICROSOFT_DOMAIN
from onnxforge.testdata.inputs import input_sets
from onnxforge.testdata.operator_rules import OPERAND_RULES


def drawn(operator):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx": 21, "custom": 1]>'
    text = f"{header} g (float[64] x) => (float[64] y) {{ y = {operator}(x) }}"
    (inputs,) = input_sets(Model(parser.parse_model(text)))
    return inputs.values["x"]


def test_a_namesake_in_another_domain_gets_no_range():
    assert drawn("Log").min() > 0
    assert drawn("ai.onnx.Log").min() > 0
    assert drawn("custom.Log").min() < 0


@pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="an older onnx lacks some operators")
def test_every_definition_names_an_operator_of_its_domain():
    for key, _ in OPERAND_RULES.items():
        assert key.domain == MICROSOFT_DOMAIN or defs.has(key.name, key.domain), key

"""The typed helpers can write the nodes of onnx's own operator cases."""

import onnx
import pytest
from onnx import AttributeProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from onnxforge import Graph
from onnxforge.model.opsets import opsets


def essence(node):
    """A node's edges and attributes, without the differences that mean nothing."""

    def value(attribute):
        if attribute.type == AttributeProto.TENSOR:
            return repr(numpy_helper.to_array(attribute.t))
        return attribute.SerializeToString()

    inputs = ",".join(node.input).rstrip(",")
    return node.op_type, inputs, list(node.output), {a.name: value(a) for a in node.attribute}


def rebuilt(model):
    (node,) = model.graph.node
    imports = opsets(model)
    g = Graph(opset=imports.pop("", 18))
    g.opsets.update(imports)
    values = {value.name: g.input(value.name, value.type) for value in model.graph.input}
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    inputs = [values.get(name) for name in node.input]
    getattr(g, node.op_type)(*inputs, outputs=list(node.output), **attributes)
    return g


@pytest.mark.filterwarnings("ignore")
def test_every_single_node_case_is_rebuilt_exactly():
    seen = set()
    for case in collect_testcases(None):
        node, *others = case.model.graph.node
        has_body = any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute)
        is_legacy = opsets(case.model).get("", 18) < 7 and node.attribute
        if others or has_body or is_legacy or node.domain not in ("", "ai.onnx.ml"):
            continue
        g = rebuilt(case.model)
        assert g.failures == [], case.name
        assert essence(g.to_proto().graph.node[0]) == essence(node), case.name
        seen.add(node.op_type)
    assert len(seen) > 180

"""Runs one node in onnx's evaluator, for the operators that have no kernel of ours."""

import warnings
from copy import deepcopy
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto

from onnxforge.backends.reference.kernels import Kernel, KernelNode
from onnxforge.model import Model
from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import NEWEST_OPSETS, Operator, find_operator
from onnxforge.operators.table import LATEST


def onnx_kernel(node: NodeProto, key: OperatorKey, operator: Operator, model: Model) -> Kernel:
    """Return a kernel that leaves this node to onnx."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    graph = _graph_of(node, operator, model)
    try:
        evaluator = ReferenceEvaluator(graph, opsets={**NEWEST_OPSETS, key.domain: key.opset})
    except RuntimeError as error:
        raise NotImplementedError(f"onnx's evaluator lacks it at opset {key.opset}") from error
    inputs, outputs = graph.node[0].input[:], graph.node[0].output[:]

    def compute(_: KernelNode, *values: Any) -> tuple[Any, ...]:
        # Some of onnx's operators write into their operands.
        feeds = {name: deepcopy(value) for name, value in zip(inputs, values, strict=True) if name}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return tuple(evaluator.run(outputs, feeds))
            except Exception as error:
                # It fails on valid nodes too, so its failure says nothing about the model.
                cause = error.__cause__ or error
                raise NotImplementedError(f"onnx's evaluator fails on it ({cause})") from error

    return Kernel(compute, wide=_can_widen(node, operator))


def _can_widen(node: NodeProto, operator: Operator) -> bool:
    """Tell whether no subgraph fixes the dtypes, and a required input gives each result's."""
    if any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute):
        return False
    given = {formal.variable for formal in operator.inputs if formal.variable and formal.required}
    return all(formal.variable in given for formal in operator.outputs)


def _graph_of(node: NodeProto, operator: Operator, model: Model) -> GraphProto:
    graph = GraphProto()
    lone = graph.node.add(op_type=node.op_type, domain=operator.domain, attribute=node.attribute)
    lone.input.extend(f"input{index}" if name else "" for index, name in enumerate(node.input))
    count = max((index + 1 for index, name in enumerate(node.output) if name), default=1)
    lone.output.extend(f"output{index}" for index in range(count))
    for attribute in lone.attribute:
        if attribute.type == AttributeProto.TENSOR:
            attribute.t.CopyFrom(model.inline(attribute.t))
    # onnx would take the defaults of the newest version.
    given = {attribute.name for attribute in node.attribute}
    newest = find_operator(operator.name, operator.domain, LATEST) or operator
    for name, value in operator.defaults.items():
        if name not in given and value != newest.defaults.get(name):
            lone.attribute.append(value)
    return graph

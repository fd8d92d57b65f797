"""What a faulty node gives however its fault is mended, so that it hides no fault after it.

The node is inferred again without whatever a repair might change. An Add of a float and an
integer still has the shape of its operands, and a MatMul of unfit matrices still has their type.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import NodeProto

from onnxforge.inference import results
from onnxforge.inference.node import infer_node
from onnxforge.inference.operators import Operator, find_operator, first_opset, opset_of
from onnxforge.inference.results import Problem
from onnxforge.inference.values import UNKNOWN, Value

_ATTRIBUTE_RULES = frozenset(
    {
        results.MISSING_ATTRIBUTE,
        results.UNKNOWN_ATTRIBUTE,
        results.ATTRIBUTE_TYPE,
        results.ATTRIBUTE_VALUE,
    }
)
_VALUE_RULES = frozenset({results.INDEX_OUT_OF_RANGE, results.OPERAND_VALUE})

# Whatever their attributes, these give the type and shape of their first input.
_LIKE_INPUT = frozenset(
    """Abs BatchNormalization Celu Clip CumSum Dropout Elu Erf Exp Gelu GroupNormalization
    HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN LayerNormalization LeakyRelu
    Log LogSoftmax LpNormalization Mish Neg PRelu Relu ScatterElements ScatterND Selu Shrink Sigmoid
    Softmax Softplus Softsign Sqrt Swish Tanh ThresholdedRelu Trilu""".split()  # noqa: SIM905
)
# In any operator, these bear on values alone.
_INERT_ATTRIBUTES = frozenset(
    """activation_alpha activation_beta activations align_corners alpha antialias beta clip
    coordinate_transformation_mode count_include_pad cubic_coeff_a epsilon extrapolation_value fmod
    mode nearest_mode padding_mode select_last_index storage_order""".split()  # noqa: SIM905
)


def salvage(
    node: NodeProto, inputs: Sequence[Value], opsets: Mapping[str, int], problems: Sequence[Problem]
) -> tuple[Value, ...]:
    """What is certain of the first outputs of a node that `infer_node` found `problems` in."""
    rules = {problem.rule for problem in problems}
    operator = find_operator(node.op_type, node.domain, opset_of(node.domain, opsets) or 0)
    if operator is None:
        opset = first_opset(node.op_type, node.domain)
        return () if opset is None else _again(node, inputs, {node.domain: opset})
    if rules <= _ATTRIBUTE_RULES:
        if operator.name in _LIKE_INPUT and inputs:
            return (inputs[0].without_contents(),)
        return _again(_without_inert_attributes(node), inputs, opsets)
    if rules <= _VALUE_RULES:
        return _again(node, [value.without_contents() for value in inputs], opsets)
    if rules == {results.SHAPE_MISMATCH}:
        typed = _again(node, [value.without_shape() for value in inputs], opsets)
        return tuple(value.without_shape() for value in typed)
    if rules == {results.TYPE_MISMATCH} and _has_one_type(operator, inputs):
        return _again(node, [_untyped(value) for value in inputs], opsets)
    return ()


def _again(
    node: NodeProto, inputs: Sequence[Value], opsets: Mapping[str, int]
) -> tuple[Value, ...]:
    return tuple(value.without_contents() for value in infer_node(node, inputs, opsets).outputs)


def _without_inert_attributes(node: NodeProto) -> NodeProto:
    kept = [attribute for attribute in node.attribute if attribute.name not in _INERT_ATTRIBUTES]
    plain = NodeProto()
    plain.CopyFrom(node)
    del plain.attribute[:]
    plain.attribute.extend(kept)
    return plain


def _has_one_type(operator: Operator, inputs: Sequence[Value]) -> bool:
    """Where inputs differ in type by design, as Gather's do, a wrong type may mean a swap."""
    return len({operator.input(index).variable for index in range(len(inputs))}) == 1


def _untyped(value: Value) -> Value:
    return Value.tensor(0, value.shape) if value.kind == "tensor" else UNKNOWN

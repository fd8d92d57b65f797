"""What a faulty node gives however its fault is fixed, so that it hides no fault after it.

The node is inferred again without whatever a repair might change. An Add of a float and an
integer still has the shape of its operands, and a MatMul of unfit matrices still has their type.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, NodeProto, helper

from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.node import infer_as_onnxruntime, infer_node
from onnxforge.inference.ops import rules_for
from onnxforge.inference.problems import (
    ATTRIBUTE_TYPE,
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    MISSING_ATTRIBUTE,
    OPERAND_VALUE,
    SHAPE_MISMATCH,
    TYPE_MISMATCH,
    UNKNOWN_ATTRIBUTE,
    Inference,
    Problem,
)
from onnxforge.operators.onnxruntime_operators import DOMAINS
from onnxforge.operators.schemas import (
    Operator,
    find_onnxruntime_operator,
    find_operator,
    first_opset,
    versions_of,
)
from onnxforge.operators.table import opset_of

_ATTRIBUTE_RULES = frozenset(
    {
        MISSING_ATTRIBUTE,
        UNKNOWN_ATTRIBUTE,
        ATTRIBUTE_TYPE,
        ATTRIBUTE_VALUE,
    }
)
_VALUE_RULES = frozenset({INDEX_OUT_OF_RANGE, OPERAND_VALUE})

# In any operator, these bear on values alone.
_INERT_ATTRIBUTES = frozenset(
    """activation_alpha activation_beta activations align_corners alpha antialias beta clip
    coordinate_transformation_mode count_include_pad cubic_coeff_a epsilon extrapolation_value fmod
    mode nearest_mode padding_mode select_last_index storage_order""".split()  # noqa: SIM905
)


def salvage(
    node: NodeProto,
    inputs: Sequence[ValueFacts],
    opsets: Mapping[str, int],
    problems: Sequence[Problem],
) -> Inference:
    """What is certain of a node that `infer_node` found `problems` in.

    That is its first outputs, and the further problems that fixing those would bring to light.
    """
    rules = {problem.rule for problem in problems}
    imported = opset_of(node.domain, opsets) or int(node.domain in DOMAINS)
    operator = find_operator(node.op_type, node.domain, imported)
    if operator is None and (own := find_onnxruntime_operator(node.op_type, node.domain, imported)):
        if not own.domain:  # It breaks the spec by standing in the default domain, and runs.
            result = infer_as_onnxruntime(node, inputs, imported)
            return Inference(() if result.problems else result.outputs, result.problems)
        operator = own
    if operator is None:
        opset = first_opset(node.op_type, node.domain)
        return Inference(() if opset is None else _again(node, inputs, {node.domain: opset}))
    if rules <= _ATTRIBUTE_RULES:
        return _despite_attributes(node, operator, inputs, opsets)
    if rules <= _VALUE_RULES:
        return Inference(_again(node, [value.without_contents() for value in inputs], opsets))
    if rules == {SHAPE_MISMATCH}:
        typed = _again(node, [value.without_shape() for value in inputs], opsets)
        return Inference(tuple(value.without_shape() for value in typed))
    if rules == {TYPE_MISMATCH} and _has_one_type(operator, inputs):
        return Inference(_again(node, [value.without_dtype() for value in inputs], opsets))
    return Inference(())


def _again(
    node: NodeProto, inputs: Sequence[ValueFacts], opsets: Mapping[str, int]
) -> tuple[ValueFacts, ...]:
    return tuple(value.without_contents() for value in infer_node(node, inputs, opsets).outputs)


def _despite_attributes(
    node: NodeProto, operator: Operator, inputs: Sequence[ValueFacts], opsets: Mapping[str, int]
) -> Inference:
    kept = [given for given in node.attribute if _may_shape(given.name, node, operator)]
    result = infer_node(_with_attributes(node, kept), inputs, opsets)
    outputs = [value.without_contents() for value in result.outputs]
    if result.problems and any(given.name == "auto_pad" for given in kept):
        # This padding suits any image, and another would change only the spatial sizes.
        kept = [given for given in kept if given.name not in ("auto_pad", "pads")]
        kept.append(helper.make_attribute("auto_pad", "SAME_UPPER"))
        result = infer_node(_with_attributes(node, kept), inputs, opsets)
        outputs = [_without_spatial_sizes(value) for value in result.outputs]
    recover = rules_for(operator.domain, operator.name, operator.since).recover
    if recover and inputs:
        outputs = [recover(inputs[0])]
    misfits = (problem for problem in result.problems if problem.rule == SHAPE_MISMATCH)
    return Inference(tuple(outputs), tuple(misfits))


def _may_shape(name: str, node: NodeProto, operator: Operator) -> bool:
    """Whether an attribute, once it is fixed, may bear on shapes.

    An unknown one may be meant for another opset, or for an argument that the node lacks.
    """
    if name in _INERT_ATTRIBUTES:
        return False
    if any(name in version.attribute_types for version in versions_of(operator)):
        return True
    unset = operator.attribute_types.keys() - {given.name for given in node.attribute}
    return bool(unset - _INERT_ATTRIBUTES) or sum(map(bool, node.input)) < len(operator.inputs)


def _with_attributes(node: NodeProto, attributes: Sequence[AttributeProto]) -> NodeProto:
    changed = NodeProto()
    changed.CopyFrom(node)
    del changed.attribute[:]
    changed.attribute.extend(attributes)
    return changed


def _without_spatial_sizes(image: ValueFacts) -> ValueFacts:
    if image.shape is None:
        return image
    return ValueFacts.tensor(image.dtype, (*image.shape[:2], *[None] * len(image.shape[2:])))


def _has_one_type(operator: Operator, inputs: Sequence[ValueFacts]) -> bool:
    """Where inputs differ in type by design, as Gather's do, a wrong type may mean a swap."""
    return len({operator.input(index).variable for index in range(len(inputs))}) == 1

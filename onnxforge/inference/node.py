"""Judge and infer one node, in stages that each trust the ones before."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from onnx import NodeProto

from onnxforge.inference import equivalents, schema_checks
from onnxforge.inference.attribute_values import check_attribute_values
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import folded
from onnxforge.inference.control import BodyFacts, infer_control_flow
from onnxforge.inference.equivalents import Equivalent
from onnxforge.inference.facts import UNKNOWN, ValueFacts, merge, with_shape
from onnxforge.inference.onnx_inference import infer_with_onnx
from onnxforge.inference.operator_rules import OperatorRules
from onnxforge.inference.ops import rules_for
from onnxforge.inference.problems import (
    DEPRECATED_OPERATOR,
    INPUT_COUNT,
    UNKNOWN_OPERATOR,
    Inference,
    Problem,
)
from onnxforge.inference.rows import check_rows
from onnxforge.operators.onnxruntime_operators import DOMAINS
from onnxforge.operators.schemas import (
    deprecated_operator,
    find_onnxruntime_operator,
    find_operator,
    is_described,
    unknown_operator,
)
from onnxforge.operators.table import opset_of

if TYPE_CHECKING:
    from onnxforge.model import Model

# The results of sound nodes. A problem names the node's own values, so it is not kept.
_cache: dict[Hashable, Inference] = {}
_CACHE_SIZE = 1 << 14


def infer_node(
    node: NodeProto,
    inputs: Sequence[ValueFacts],
    opsets: Mapping[str, int],
    *,
    bodies: Mapping[str, BodyFacts] | None = None,
    model: Model | None = None,
) -> Inference:
    """Find a node's outputs and problems. What is unknown about an input never causes a problem.

    `inputs` has an entry for each name in `node.input`, even an empty one. `bodies` describes the
    subgraphs by attribute name, and `model` is where the node's tensor attributes keep their data.
    """
    op_type, domain = node.op_type, node.domain
    opset = opset_of(domain, opsets)
    if opset is None and domain in DOMAINS:
        opset = 1  # The only one, which onnxruntime assumes.
    operands = _operands(node, inputs)
    rules = rules_for(domain, op_type, opset or 0)
    # The result may depend on the model or on bodies, and other domains have large attributes.
    is_small = not domain or (domain in DOMAINS and not rules.takes_any_attribute)
    if not is_small or rules.infer or rules.control_flow:
        return _infer(node, rules, operands, opset, bodies or {}, model)
    attributes = [attribute.SerializeToString() for attribute in node.attribute[:]]
    use = (domain, op_type, opset, tuple(map(bool, node.output[:])), *attributes)
    result = _cache.get((use, operands))
    if result is None and rules.ignores_contents(operands):
        operands = _without_contents(operands)
        result = _cache.get((use, operands))
    if result is None:
        result = _infer(node, rules, operands, opset, {}, model)
        if not result.problems:
            if len(_cache) >= _CACHE_SIZE:
                _cache.clear()
            _cache[use, operands] = result
    return result


def infer_as_onnxruntime(node: NodeProto, inputs: Sequence[ValueFacts], opset: int) -> Inference:
    """Judge a node by the schema that onnxruntime has for it, in the default domain too."""
    rules = rules_for(node.domain, node.op_type, opset)
    return _infer_for_onnxruntime(node, rules, _operands(node, inputs), opset)


def body_inputs(
    node: NodeProto, inputs: Sequence[ValueFacts], opsets: Mapping[str, int]
) -> dict[str, tuple[ValueFacts, ...]]:
    """What the inputs of each subgraph receive, by attribute name; empty for other operators."""
    call = _bind(node, inputs, opsets)
    if call is None or (flow := call.rules.control_flow) is None:
        return {}
    return dict.fromkeys(call.wiring.bodies, tuple(flow.received(call)))


def is_misjudged(node: NodeProto, inputs: Sequence[ValueFacts], opsets: Mapping[str, int]) -> bool:
    """Whether a node is sound, and onnx's own inference is known to get it wrong."""
    rules = rules_for(node.domain, node.op_type, opset_of(node.domain, opsets) or 0)
    if not (rules.misjudged or rules.contested_axes or rules.bypasses_onnx):
        return False
    call = _bind(node, inputs, opsets)
    if call is None or call.is_template or infer_node(node, inputs, opsets).problems:
        return False
    is_contested = rules.contested_axes and list(rules.contested_axes(call))
    tests = filter(None, (rules.misjudged, rules.bypasses_onnx))
    return bool(is_contested) or any(test(call) for test in tests)


def doubt_about(
    node: NodeProto, inputs: Sequence[ValueFacts], opsets: Mapping[str, int]
) -> str | None:
    """Why runtimes may fail on a node that has no problem, if they may."""
    call = _bind(node, inputs, opsets)
    if call is None or call.rules.doubts is None or call.is_template:
        return None
    return None if infer_node(node, inputs, opsets).problems else call.rules.doubts(call)


def _bind(node: NodeProto, inputs: Sequence[ValueFacts], opsets: Mapping[str, int]) -> Call | None:
    opset = opset_of(node.domain, opsets) or 0
    operator = find_operator(node.op_type, node.domain, opset)
    rules = rules_for(node.domain, node.op_type, opset)
    return None if operator is None else Call(node, operator, rules, _operands(node, inputs))


def _operands(node: NodeProto, inputs: Sequence[ValueFacts]) -> tuple[ValueFacts | None, ...]:
    names = node.input[:]
    if all(names):
        return tuple(inputs)
    return tuple(value if name else None for name, value in zip(names, inputs, strict=True))


def _without_contents(inputs: Sequence[ValueFacts | None]) -> tuple[ValueFacts | None, ...]:
    return tuple(None if value is None else value.without_contents() for value in inputs)


def _infer(
    node: NodeProto,
    rules: OperatorRules,
    inputs: Sequence[ValueFacts | None],
    opset: int | None,
    bodies: Mapping[str, BodyFacts],
    model: Model | None,
) -> Inference:
    unknown = (UNKNOWN,) * len(node.output)
    if opset is None:
        return Inference(unknown, checked=False)
    if node.domain in DOMAINS:
        return _infer_for_onnxruntime(node, rules, inputs, opset)
    operator = find_operator(node.op_type, node.domain, opset)
    if operator is None:
        if not is_described(node.domain, opset):
            return Inference(unknown, checked=False)
        message = unknown_operator(node.op_type, node.domain, opset)
        return Inference(unknown, (Problem(UNKNOWN_OPERATOR, message),))
    if operator.schema.deprecated:
        return Inference(unknown, (Problem(DEPRECATED_OPERATOR, deprecated_operator(operator)),))
    result = _judge(Call(node, operator, rules, inputs), bodies, model)
    if not result.problems:
        return result
    if not is_described(node.domain, opset):
        # The operator may have changed in an opset that is newer than the installed onnx.
        return Inference(unknown, checked=False)
    return Inference(unknown, result.problems)


def _infer_for_onnxruntime(
    node: NodeProto, rules: OperatorRules, inputs: Sequence[ValueFacts | None], opset: int
) -> Inference:
    unknown = (UNKNOWN,) * len(node.output)
    operator = find_onnxruntime_operator(node.op_type, node.domain, opset)
    if operator is None:
        return Inference(unknown, checked=False)
    result = _judge(Call(node, operator, rules, inputs), {}, None)
    return Inference(unknown, result.problems) if result.problems else result


def _judge(call: Call, bodies: Mapping[str, BodyFacts], model: Model | None) -> Inference:
    problems = [
        *schema_checks.check_counts(call),
        *schema_checks.check_attributes(call),
        *check_attribute_values(call),
    ]
    is_complete = not problems and not call.is_template
    can_bind = all(problem.rule != INPUT_COUNT for problem in problems)
    if can_bind and (wrong_types := list(schema_checks.check_input_types(call))):
        problems += wrong_types
        # Shapes can still be judged, but items of the wrong type mean nothing.
        call = Call(call.node, call.operator, call.rules, _without_contents(call.inputs))
    if is_complete and (problem := _check_operands(call)):
        problems.append(problem)
    if problems or not is_complete:
        return Inference((UNKNOWN,) * len(call.node.output), tuple(problems))
    if call.rules.control_flow:
        result = infer_control_flow(call, call.rules.control_flow, bodies)
    elif call.rules.infer:
        result = call.rules.infer(call, model)
    else:
        result = _infer_outputs(call)
    problems += result.problems or schema_checks.check_output_types(call, result.outputs)
    return Inference(result.outputs, tuple(problems))


def _check_operands(call: Call) -> Problem | None:
    """The first way in which the operands' shapes or values do not fit."""
    if problem := check_rows(call, call.rules.rows):
        return problem
    return next(call.rules.check(call), None) if call.rules.check else None


def _with_equivalent_shape(call: Call, equivalent: Equivalent, typed: Inference) -> Inference:
    found = infer_node(*equivalent.node(call), {"": equivalents.OPSET})
    if found.problems:
        order = f" (with the axes in the order that {equivalent.op_type} takes)"
        note = order if equivalent.rearranges(call) else ""
        return Inference((), tuple(Problem(p.rule, p.message + note) for p in found.problems))
    first, *others = typed.outputs
    return Inference((with_shape(first, found.outputs[0].shape), *others))


def _infer_outputs(call: Call) -> Inference:
    result = infer_with_onnx(call)
    if result.problems or not result.outputs:
        return result
    rules = call.rules
    if rules.equivalent:
        result = _with_equivalent_shape(call, rules.equivalent(call), result)
        if result.problems:
            return result
    first, *others = rules.outputs(call, result.outputs) if rules.outputs else result.outputs
    if rules.shape:
        first = merge(first, with_shape(first, rules.shape(call)))
    if rules.fold:
        first = folded(call, rules.fold, first)
    return Inference((first, *others))

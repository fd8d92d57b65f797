"""Loops."""

from onnxforge.operators import OperatorKey, traits
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import ZERO, ValueRange

_TRIPS = 3


def _trip_count(step: TraceStep) -> ValueRange:
    carried = max(len(step.inputs) - traits(step.key).wiring.first_passed_input, 0)
    rows = [(traced.declared.shape or (None,))[0] for traced in step.outputs[carried:]]
    return ValueRange(0, next((size for size in rows if isinstance(size, int)), _TRIPS), full=True)


def _loop_condition(step: TraceStep) -> ValueRange:
    """True, unless nothing else would ever end the loop."""
    body = next((attribute.g for attribute in step.node.attribute if attribute.HasField("g")), None)
    if step.has(0) or body is None or len(body.input) < 2 or not body.output:
        return ValueRange(1, 1)
    identities = (node for node in body.node if OperatorKey.of(node).is_standard("Identity"))
    copies = {node.output[0]: node.input[0] for node in identities if node.input}
    result = body.output[0].name
    return ZERO if copies.get(result, result) == body.input[1].name else ValueRange(1, 1)


define("Loop", ranges={0: _trip_count, 1: _loop_condition})

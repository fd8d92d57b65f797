"""Chooses the operands that describe shapes and axes, where a model takes them as inputs.

Their items depend on each other and on the data's shape, so no range can describe them. Each is
worked out from the shape that the node's output declares, or else so that it changes little.
"""

from onnxforge.testdata.operand_site import OperandSite, item_count, route_from_input, settle
from onnxforge.testdata.ops import rules_for
from onnxforge.testdata.trace import TraceStep


def choose_operands(step: TraceStep) -> None:
    """Give values to those operands of the step that come straight from a free input."""
    rules = rules_for(step)
    if rules.prepare:
        rules.prepare(step)
    for index, choose in rules.choices.items():
        route = route_from_input(step.inputs[index]) if step.has(index) else []
        count = item_count(route[-1]) if route else None
        if count is None:
            continue
        values = choose(OperandSite(step, count))
        if len(values) != count:
            step.misfit = True
            continue
        settle(route, values)

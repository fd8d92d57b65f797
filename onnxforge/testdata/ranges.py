"""Works out the range of values that each input's users can take.

An operator states what it needs of an operand, and that need travels back through the operators
that hand values on, until it reaches an input.
"""

import math
from collections import Counter

from onnxforge.operators import KEEPS_VALUES, traits
from onnxforge.testdata.ops import rules_for
from onnxforge.testdata.trace import Step, Trace, Wire
from onnxforge.testdata.value_range import Requests, ValueRange

# Only a graph with a cycle narrows one wire's need more often than this to any purpose.
_MAX_NARROWINGS = 32


def _passed_back(wire: Wire, need: ValueRange) -> Requests:
    """Yield what must hold of the wires that this one is made from."""
    for source in wire.sources:
        yield source, need
    if wire.trip_count is not None:
        yield wire.trip_count, ValueRange(0, need.high + 1)
    step = wire.producer
    if step is None:
        return
    operand_traits = traits(step.key).operand
    # Ranges stop at ArrayFeatureExtractor, so that the inputs of such models keep their bytes.
    for index, operand in enumerate(() if step.key.domain else step.inputs):
        if operand_traits(index).passes in KEEPS_VALUES:
            yield operand, need
    if through := rules_for(step).through:
        yield from through(step, need)


def _stated(step: Step) -> Requests:
    for index, rule in rules_for(step).ranges.items():
        if step.has(index):
            yield step.inputs[index], rule if isinstance(rule, ValueRange) else rule(step)


def input_needs(trace: Trace) -> dict[str, ValueRange]:
    """Return what each input's users need of it. Where they disagree, the first user counts."""
    needs: dict[Wire, ValueRange] = {}
    narrowings: Counter[Wire] = Counter()
    for step in trace.steps:
        pending = list(_stated(step))
        while pending:
            wire, need = pending.pop()
            known = needs.get(wire, ValueRange())
            if need.low <= need.high and need.low < math.inf and need.high > -math.inf:
                needs[wire] = known.meet(need)
            if needs.get(wire, known) != known and narrowings[wire] < _MAX_NARROWINGS:
                narrowings[wire] += 1
                pending += _passed_back(wire, need)
    return {name: needs.get(wire, ValueRange()) for name, wire in trace.inputs.items()}

"""Works out the range of values that each input's users can take.

An operator states what it needs of an operand, and that need travels back through the operators
that hand values on, until it reaches an input.
"""

import math
from collections import Counter

from onnxforge.operators import KEEPS_VALUES, traits
from onnxforge.testdata.ops import rules_for
from onnxforge.testdata.trace import Trace, TracedValue, TraceStep
from onnxforge.testdata.value_range import Requests, ValueRange

# Only a graph with a cycle narrows one value's range more often than this to any purpose.
_MAX_NARROWINGS = 32


def _passed_back(traced: TracedValue, need: ValueRange) -> Requests:
    """Yield what must hold of the values that this one is made from."""
    for source in traced.sources:
        yield source, need
    if traced.trip_count is not None:
        yield traced.trip_count, ValueRange(0, need.high + 1)
    step = traced.producer
    if step is None:
        return
    operand_traits = traits(step.key).operand
    # Ranges stop at ArrayFeatureExtractor, so that the inputs of such models keep their bytes.
    for index, operand in enumerate(() if step.key.domain else step.inputs):
        if operand_traits(index).passes in KEEPS_VALUES:
            yield operand, need
    if through := rules_for(step).through:
        yield from through(step, need)


def _stated(step: TraceStep) -> Requests:
    for index, rule in rules_for(step).ranges.items():
        if step.has(index):
            yield step.inputs[index], rule if isinstance(rule, ValueRange) else rule(step)


def input_needs(trace: Trace) -> dict[str, ValueRange]:
    """Return what each input's users need of it. Where they disagree, the first user counts."""
    needs: dict[TracedValue, ValueRange] = {}
    narrowings: Counter[TracedValue] = Counter()
    for step in trace.steps:
        pending = list(_stated(step))
        while pending:
            traced, need = pending.pop()
            known = needs.get(traced, ValueRange())
            if need.low <= need.high and need.low < math.inf and need.high > -math.inf:
                needs[traced] = known.meet(need)
            if needs.get(traced, known) != known and narrowings[traced] < _MAX_NARROWINGS:
                narrowings[traced] += 1
                pending += _passed_back(traced, need)
    return {name: needs.get(traced, ValueRange()) for name, traced in trace.inputs.items()}

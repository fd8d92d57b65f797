"""The rule on axes that are open in name only."""

from __future__ import annotations

from collections.abc import Iterator

from onnxforge.inference import ValueFacts
from onnxforge.inference.fixed_axes import fixed_axes
from onnxforge.inference.propagate import propagate
from onnxforge.inference.symbols import names_in
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Body
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.wording import quoted

# Axes without a name are followed by a second pass of inference.
_MAX_NODES_FOR_UNNAMED = 5000


@rule(
    "fixed-dynamic-axis",
    "warning",
    "shapes",
    "An input leaves an axis open, but a node works at only one size of it.",
    why="An exporter that traces writes the sizes of its example into the graph: as the target of "
    "a Reshape, a recurrent state, indices or a declared shape. Opening the axis on the input "
    "changes none of those, so other sizes fail or give wrong shapes.",
    fix="Export again with that size computed from the input, or declare the one size. "
    "`--dims NAME=1,3` lists every node that fails at other sizes.",
    phase=Phase.INFERENCE,
    once=True,
)
def fixed_dynamic_axis(main: Body, context: CheckContext) -> Iterator[Issue]:
    facts = context.facts
    assert facts
    places: dict[str, str] = {}
    renamed: dict[str, ValueFacts] = {}
    stored = set(main.initializers)
    for index, name in enumerate(main.inputs):
        value = facts.value(main, name)
        shape = list(value.shape or ()) if name not in stored else []
        for axis, size in enumerate(shape):
            if size is None and len(main.nodes) <= _MAX_NODES_FOR_UNNAMED:
                shape[axis] = symbol = f"input{index}.axis{axis}"
                places[symbol] = f"axis {axis} of the input {quoted(name)} is open"
                renamed[name] = value._replace(shape=tuple(shape))
            elif isinstance(size, str) and names_in(size) == (size,):
                place = f"the axis {quoted(size)} (axis {axis} of the input {quoted(name)}) is open"
                places.setdefault(size, place)
    if not places:
        return
    if renamed:
        inputs = {**context.fixed, **renamed}
        facts = propagate(
            context.outline, model=context.model, inputs=inputs, distrusted=context.unsound
        )
    faulty = {problem.at for problem in facts.problems}
    for pin in fixed_axes(main, facts, imports_of(context.outline.proto, main), places):
        if pin.node not in faulty:
            yield Issue(
                f"{places[pin.symbol]}, but only the size {pin.size} works: {pin.reason}", pin.node
            )

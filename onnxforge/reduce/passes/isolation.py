"""The pass that goes straight to the node at which wrong values begin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxforge.backends.tolerance import assumed_tolerance
from onnxforge.model.edits import set_outputs
from onnxforge.model.outline import Node
from onnxforge.reduce.candidate import Candidate
from onnxforge.reduce.passes.nodes import NodeCutter
from onnxforge.reduce.real_values import REFERENCE
from onnxforge.reduce.search import Reducer
from onnxforge.reduce.symptoms import WrongOutput, wrong_outputs
from onnxforge.testdata.runtime_values import RuntimeValue

_MOST_SUSPECTS = 4


def isolate_node(reducer: Reducer) -> None:
    """Run with every value as an output, and try alone the nodes that add most to the error.

    An error may grow or fade on its way. So if the reference, given one node's wrong values, ends
    with the original error, that node's own error is the one to keep from then on.
    """
    base, goal = reducer.best, reducer.goal
    if goal.wrong is None or not base.oracle or len(base.outline.main.nodes) < 2:
        return
    actual = _runtime_values(reducer)
    wrong: dict[str, WrongOutput] = {}
    for name, value in actual.items():
        usual = assumed_tolerance([base.values[name]])
        for found in wrong_outputs({name: base.values[name]}, [value], usual.rtol, usual.atol):
            wrong[name] = found

    def worst(names: Sequence[str]) -> WrongOutput | None:
        return max((wrong[n] for n in names if n in wrong), key=lambda w: w.size, default=None)

    def growth(node: Node) -> float:
        before, after = worst(node.reads), worst(node.outputs)
        return (after.size if after else 0) - (before.size if before else 0)

    suspects = [node for node in base.outline.main.order if growth(node) > 0]
    likeliest = sorted(suspects, key=growth, reverse=True)[:_MOST_SUSPECTS]
    cutter = NodeCutter(base)
    for node in dict.fromkeys([*likeliest, *suspects[:1]]):
        if base.oracle == REFERENCE:
            if not _explains(reducer, node, actual, goal.wrong):
                continue
            reducer.goal = replace(goal, wrong=worst(node.outputs))
        if reducer.accepts(cutter.keeping([node])):
            return
        reducer.goal = goal


def _runtime_values(reducer: Reducer) -> dict[str, RuntimeValue]:
    """Return nothing if the runtime cannot give them, or gives them all right."""
    base = reducer.best
    made = (name for node in base.outline.main.nodes for name in node.outputs)
    names = [name for name in made if isinstance(base.values.get(name), np.ndarray)]
    exposed = base.edited(same_values=True)
    set_outputs(exposed.model.proto.graph, {name: base.type_of(name) for name in names})
    if not names or not reducer.is_new(exposed):
        return {}
    source = reducer.source_of(exposed.model)
    outputs = reducer.check.judge(source, exposed.data_set, 0, 0, False).outputs
    return dict(zip(names, outputs, strict=True)) if len(outputs) == len(names) else {}


def _explains(
    reducer: Reducer, node: Node, actual: Mapping[str, RuntimeValue], goal: WrongOutput
) -> bool:
    base: Candidate = reducer.best

    def plant(current: Node, _: Sequence[Any], outputs: Sequence[Any]) -> list[Any] | None:
        if current is not node:
            return None
        return [actual.get(name, own) for name, own in zip(node.outputs, outputs, strict=False)]

    if (values := reducer.values.watch(base, plant)) is None:
        return False
    expected = base.data_set.outputs
    planted = [values[name] for name in expected]
    wrong = wrong_outputs(expected, planted, *reducer.check.tolerances(base))
    return any(output.is_like(goal) for output in wrong)

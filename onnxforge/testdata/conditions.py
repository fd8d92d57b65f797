"""Finds the inputs that choose a branch of an If, and the settings that reach every branch."""

import math
from collections.abc import Iterator
from itertools import product

from onnx import TensorProto

from onnxforge.operators import KEEPS_ORDER, OperatorTable, traits
from onnxforge.testdata.trace import Trace, TracedValue, TraceStep

Setting = dict[str, float]
"""The value that fills each of the inputs that choose a branch."""

# A condition that these make of a switch still changes with it, as it does through a reshape.
# The number is how many of the operands may be switches.
_RELAYS = OperatorTable({"And Or": 2, "Not Gather Slice ReduceMax ReduceMin ReduceSum": 1})
# What to add to the constant that the first operand is compared with, for true and for false.
_COMPARISONS = OperatorTable(
    {"Equal LessOrEqual": (0, 1), "Greater": (1, 0), "GreaterOrEqual": (0, -1), "Less": (-1, 0)}
)
_MAX_SETTINGS = 8


def settings(trace: Trace) -> list[Setting]:
    """Return all switches on, all off, and then other mixtures; or one empty setting."""
    names = {traced: name for name, traced in trace.inputs.items()}
    switches: dict[str, tuple[float, float]] = {}
    for step in trace.steps:
        if step.key.is_standard("If") and step.inputs:
            for traced, values in _switches(step.inputs[0]):
                switches.setdefault(names[traced], values)
    if not switches:
        return [{}]
    count = len(switches)
    choices = [(0,) * count, (1,) * count]
    if 2**count <= _MAX_SETTINGS:
        choices += product((0, 1), repeat=count)
    else:
        choices += [tuple(int(i == off) for i in range(count)) for off in range(_MAX_SETTINGS)]
    return [
        {name: values[side] for (name, values), side in zip(switches.items(), choice, strict=True)}
        for choice in list(dict.fromkeys(choices))[:_MAX_SETTINGS]
    ]


def _switches(condition: TracedValue) -> Iterator[tuple[TracedValue, tuple[float, float]]]:
    """Yield the free inputs behind a condition, each with a value for either outcome."""
    pending: list[tuple[TracedValue, tuple[float, float]]] = [(condition, (1, 0))]
    seen = set()
    while pending:
        traced, values = pending.pop()
        if traced in seen:
            continue
        seen.add(traced)
        step = traced.producer
        if traced.free and _is_switch(traced):
            yield traced, values
        pending += [(source, values) for source in traced.sources]
        if step is not None:
            pending += [(operand, values) for operand in _relayed(step)]
            pending += _compared(step)


def _relayed(step: TraceStep) -> list[TracedValue]:
    if traits(step.key).operand(0).passes in KEEPS_ORDER:
        return step.inputs[:1]
    return step.inputs[: _RELAYS.get(step.key) or 0]


def _is_switch(traced: TracedValue) -> bool:
    """Tell a flag from data, which may decide a branch too but must not be all one value."""
    shape = traced.value.shape
    single = shape is not None and all(size == 1 for size in shape)
    return traced.value.dtype != TensorProto.STRING and (
        single or traced.value.dtype == TensorProto.BOOL
    )


def _compared(step: TraceStep) -> Iterator[tuple[TracedValue, tuple[float, float]]]:
    offsets = _COMPARISONS.get(step.key)
    if offsets is None or len(step.inputs) != 2:
        return
    when_true, when_false = offsets
    for index, sign in ((0, 1), (1, -1)):
        bound = step.operand(1 - index).scalar
        if bound is not None and math.isfinite(bound):
            yield step.inputs[index], (bound + sign * when_true, bound + sign * when_false)

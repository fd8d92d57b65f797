"""Finds the inputs that choose a branch of an If, and the settings that reach every branch."""

import math
from collections.abc import Iterator
from itertools import product

from onnx import TensorProto

from onnxforge.testdata.trace import Step, Trace, Wire

Setting = dict[str, float]
"""The value that fills each of the inputs that choose a branch."""

# A condition that these make of a switch still changes with that switch.
_RELAYS = frozenset(
    """And Cast CastLike Flatten Gather Identity Not Or ReduceMax ReduceMin ReduceSum Reshape Slice
    Squeeze Unsqueeze""".split()  # noqa: SIM905
)
# What to add to the constant that the first operand is compared with, for true and for false.
_COMPARISONS = {
    "Equal": (0, 1),
    "Greater": (1, 0),
    "GreaterOrEqual": (0, -1),
    "Less": (-1, 0),
    "LessOrEqual": (0, 1),
}
_MAX_SETTINGS = 8


def settings(trace: Trace) -> list[Setting]:
    """Return all switches on, all off, and then other mixtures; or one empty setting."""
    names = {wire: name for name, wire in trace.inputs.items()}
    switches: dict[str, tuple[float, float]] = {}
    for step in trace.steps:
        if step.operator == "If" and step.inputs:
            for wire, values in _switches(step.inputs[0]):
                switches.setdefault(names[wire], values)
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


def _switches(condition: Wire) -> Iterator[tuple[Wire, tuple[float, float]]]:
    """Yield the free inputs behind a condition, each with a value for either outcome."""
    pending: list[tuple[Wire, tuple[float, float]]] = [(condition, (1, 0))]
    seen = set()
    while pending:
        wire, values = pending.pop()
        if wire in seen:
            continue
        seen.add(wire)
        step = wire.producer
        if wire.free and _is_switch(wire):
            yield wire, values
        pending += [(source, values) for source in wire.sources]
        if step is not None and step.operator in _RELAYS:
            operands = step.inputs if step.operator in ("And", "Or") else step.inputs[:1]
            pending += [(operand, values) for operand in operands]
        elif step is not None and step.operator in _COMPARISONS and len(step.inputs) == 2:
            pending += _compared(step)


def _is_switch(wire: Wire) -> bool:
    """Tell a flag from data, which may decide a branch too but must not be all one value."""
    shape = wire.value.shape
    single = shape is not None and all(size == 1 for size in shape)
    return wire.value.dtype != TensorProto.STRING and (
        single or wire.value.dtype == TensorProto.BOOL
    )


def _compared(step: Step) -> Iterator[tuple[Wire, tuple[float, float]]]:
    when_true, when_false = _COMPARISONS[step.operator]
    for index, sign in ((0, 1), (1, -1)):
        bound = step.operand(1 - index).scalar
        if bound is not None and math.isfinite(bound):
            yield step.inputs[index], (bound + sign * when_true, bound + sign * when_false)

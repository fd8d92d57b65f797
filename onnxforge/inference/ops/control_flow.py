"""If, Loop, Scan and SequenceMap: what their bodies receive, and what they make of the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from onnx import TensorProto

from onnxforge.inference.attribute_values import FLAG, POSITIVE
from onnxforge.inference.call import Call
from onnxforge.inference.control import CONFLICT_RULES, BodyFacts, ControlFlow
from onnxforge.inference.facts import UNKNOWN, Dim, ValueFacts, better_dim, conflict, merge, union
from onnxforge.inference.operator_rules import define
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    OUTPUT_COUNT,
    SHAPE_MISMATCH,
    TYPE_MISMATCH,
    Problem,
)
from onnxforge.inference.rows import Holds
from onnxforge.wording import count_of

_ONE_CONDITION = Holds("prod(cond) == 1", "a condition must have exactly one element")


def _check_carried(
    call: Call, first: int, results: Sequence[ValueFacts], *, fixed_shape: bool
) -> Iterator[Problem]:
    """Compare each carried value, from input `first` on, with what the body makes of it."""
    for index, result in enumerate(results, first):
        initial = call.input(index)
        if initial.kind == "optional" and result.kind != "optional":
            initial = initial.element or UNKNOWN
        kind = conflict(initial, result)
        if kind == "type" or (kind and fixed_shape):
            message = f"{call.describe(index)}, but the body returns {result} for it"
            yield Problem(CONFLICT_RULES[kind], f"{message}: a carried value keeps its {kind}")


def _check_collected(results: Sequence[ValueFacts], first: int) -> Iterator[Problem]:
    for index, result in enumerate(results[first:], first):
        if result.kind not in ("tensor", "unknown"):
            message = f"output {index} of body is {result}, but only tensors can be collected"
            yield Problem(TYPE_MISMATCH, message)


def _too_few_outputs(call: Call, carried: int) -> Problem:
    message = f"the node carries {count_of(carried, 'value')} and needs an output for each"
    return Problem(OUTPUT_COUNT, f"{message}, but has {len(call.node.output)}")


def _with_axis(value: ValueFacts, axis: int, size: Dim) -> ValueFacts:
    if value.shape is None:
        return ValueFacts.tensor(value.dtype)
    shape = list(value.shape)
    shape.insert(axis % (len(shape) + 1), size)
    return ValueFacts.tensor(value.dtype, shape)


def _has_axis(value: ValueFacts, axis: int, added: int = 0) -> bool:
    return value.shape is not None and -len(value.shape) - added <= axis < len(value.shape) + added


def _without_axis(value: ValueFacts, axis: int) -> ValueFacts:
    if value.shape is None or not _has_axis(value, axis):
        return ValueFacts.tensor(value.dtype)
    shape = list(value.shape)
    del shape[axis]
    return ValueFacts.tensor(value.dtype, shape)


def _check_if(call: Call, then: BodyFacts, otherwise: BodyFacts) -> Iterator[Problem]:
    for index, (one, other) in enumerate(zip(then.outputs, otherwise.outputs, strict=True)):
        kind = conflict(one, other)
        if kind == "type" or (kind and call.operator.since < 11):
            message = f"output {index} is {one} in then_branch and {other} in else_branch"
            when = " before opset 11" if kind == "shape" else ""
            yield Problem(CONFLICT_RULES[kind], f"{message}: both must give one {kind}{when}")


def _if_outputs(call: Call, then: BodyFacts, otherwise: BodyFacts) -> list[ValueFacts]:
    condition = call.input(0).scalar
    if condition is not None:
        return list(then.outputs if condition else otherwise.outputs)
    return [
        merge(merge(one.without_shape(), other.without_shape()), union(one, other))
        for one, other in zip(then.outputs, otherwise.outputs, strict=True)
    ]


define("If", _ONE_CONDITION, control_flow=ControlFlow(lambda call: [], _check_if, _if_outputs))


def _loop_received(call: Call) -> list[ValueFacts]:
    passed = range(call.wiring.first_passed_input, len(call.inputs))
    carried = [call.input(index).without_shape() for index in passed]
    return [ValueFacts.tensor(TensorProto.INT64), ValueFacts.tensor(TensorProto.BOOL), *carried]


def _check_loop(call: Call, body: BodyFacts) -> Iterator[Problem]:
    first, extra = call.wiring.first_passed_input, call.wiring.extra_outputs
    carried = max(len(call.inputs) - first, 0)
    if len(call.node.output) < carried:
        yield _too_few_outputs(call, carried)
        return
    if conflict(ValueFacts.tensor(TensorProto.BOOL), body.outputs[0]):
        message = f"output 0 of body, the condition, is {body.outputs[0]}, but must be bool"
        yield Problem(TYPE_MISMATCH, message)
    yield from _check_carried(call, first, body.outputs[extra : extra + carried], fixed_shape=False)
    yield from _check_collected(body.outputs, extra + carried)


def _loop_outputs(call: Call, body: BodyFacts) -> list[ValueFacts]:
    outputs, wiring = [], call.wiring
    for index, result in enumerate(body.outputs[wiring.extra_outputs :], wiring.first_passed_input):
        if index >= len(call.inputs):
            outputs.append(_with_axis(result, 0, None))
        elif result.kind not in (call.input(index).kind, "unknown"):
            outputs.append(result.without_shape())
        else:
            # The initial value is the result of a loop that runs no iteration.
            initial = call.input(index)
            outputs.append(merge(initial.without_shape(), union(initial, result)))
    return outputs


define(
    "Loop",
    _ONE_CONDITION,
    Holds("prod(M) == 1", "a trip count must have exactly one element"),
    control_flow=ControlFlow(_loop_received, _check_loop, _loop_outputs),
)


# At opset 8 Scan has one more input, and every value has a batch axis.


@dataclass(frozen=True, slots=True)
class _ScanLayout:
    batched: bool
    #: The indices of the inputs that are carried.
    states: range
    #: The axis to scan along, by the index of the input.
    scanned: Mapping[int, int]


def _scan_layout(call: Call) -> _ScanLayout:
    batched = call.operator.since < 9
    count = call.attributes.get("num_scan_inputs") or 0
    first = min(max(len(call.inputs) - count, int(batched)), len(call.inputs))
    axes = dict(enumerate(call.attributes.get("scan_input_axes") or (), first))
    scanned = {index: axes.get(index, int(batched)) for index in range(first, len(call.inputs))}
    return _ScanLayout(batched, range(int(batched), first), scanned)


def _scan_received(call: Call) -> list[ValueFacts]:
    layout = _scan_layout(call)
    received = [call.input(index).without_contents() for index in layout.states]
    received += [_without_axis(call.input(index), axis) for index, axis in layout.scanned.items()]
    return [_without_axis(value, 0) for value in received] if layout.batched else received


def _scan_lengths(call: Call, layout: _ScanLayout) -> dict[int, Dim]:
    return {
        index: shape[axis]
        for index, axis in layout.scanned.items()
        if (shape := call.input(index).shape) and _has_axis(call.input(index), axis)
    }


def _check_scan(call: Call, body: BodyFacts) -> Iterator[Problem]:
    layout = _scan_layout(call)
    carried = len(layout.states)
    if len(call.node.output) < carried:
        yield _too_few_outputs(call, carried)
        return
    yield from _check_scan_attributes(call, layout, body.outputs[carried:])
    yield from _check_scanned_inputs(call, layout)
    states = body.outputs[:carried]
    if layout.batched:
        states = tuple(_with_axis(state, 0, None) for state in states)
    yield from _check_carried(call, layout.states.start, states, fixed_shape=True)
    yield from _check_collected(body.outputs, carried)


def _check_scan_attributes(
    call: Call, layout: _ScanLayout, collected: Sequence[ValueFacts]
) -> Iterator[Problem]:
    if (call.attributes["num_scan_inputs"] or 0) > len(layout.scanned):
        message = f"the node has only {count_of(len(layout.scanned), 'input')} to scan"
        yield Problem(ATTRIBUTE_VALUE, f"{call.quote('num_scan_inputs')}, but {message}")
    for names, count, noun in (
        (("directions", "scan_input_axes", "scan_input_directions"), len(layout.scanned), "input"),
        (("scan_output_axes", "scan_output_directions"), len(collected), "output"),
    ):
        for name in names:
            if (items := call.attributes.get(name)) is not None and len(items) != count:
                message = f"{call.quote(name)}, but the node has {count_of(count, f'scan {noun}')}"
                yield Problem(ATTRIBUTE_VALUE, message)
    for value, axis in zip(collected, call.attributes.get("scan_output_axes") or (), strict=False):
        if value.shape is not None and not _has_axis(value, axis, added=1):
            message = f"a stack of {value} has no axis {axis}"
            yield Problem(ATTRIBUTE_VALUE, f"{call.quote('scan_output_axes')}, but {message}")


def _check_scanned_inputs(call: Call, layout: _ScanLayout) -> Iterator[Problem]:
    for index, axis in layout.scanned.items():
        if call.input(index).shape is not None and not _has_axis(call.input(index), axis):
            yield Problem(SHAPE_MISMATCH, f"{call.describe(index)}: it has no axis {axis} to scan")
    yield from _check_equal(call, _scan_lengths(call, layout), "lengths of the scanned axes")
    if layout.batched:
        batches = {index: value.shape[0] for index, value in call.operands() if value.shape}
        yield from _check_equal(call, batches, "batch sizes")


def _check_equal(call: Call, sizes: Mapping[int, Dim], what: str) -> Iterator[Problem]:
    known = [(index, size) for index, size in sizes.items() if isinstance(size, int)]
    for index, length in known[1:]:
        first, expected = known[0]
        if length != expected:
            yield Problem(
                SHAPE_MISMATCH,
                f"{call.describe(first)} and {call.describe(index)}: "
                f"the {what}, {expected} and {length}, differ",
            )
            return


def _scan_outputs(call: Call, body: BodyFacts) -> list[ValueFacts]:
    layout = _scan_layout(call)
    length = reduce(better_dim, _scan_lengths(call, layout).values(), None)
    axes = dict(enumerate(call.attributes.get("scan_output_axes") or ()))
    collected = [
        _with_axis(result, axes.get(index, 0), length)
        for index, result in enumerate(body.outputs[len(layout.states) :])
    ]
    if layout.batched:
        batch = (call.input(len(call.inputs) - 1).shape or (None,))[0]
        collected = [_with_axis(value, 0, batch) for value in collected]
    return [call.input(index).without_contents() for index in layout.states] + collected


define(
    "Scan",
    attributes={
        "num_scan_inputs": POSITIVE,
        "directions": FLAG,
        "scan_input_directions": FLAG,
        "scan_output_directions": FLAG,
    },
    control_flow=ControlFlow(_scan_received, _check_scan, _scan_outputs),
)


def _map_received(call: Call) -> list[ValueFacts]:
    values = (call.input(index) for index in range(len(call.inputs)))
    return [value.element or UNKNOWN if value.kind == "sequence" else value for value in values]


def _check_map(call: Call, body: BodyFacts) -> Iterator[Problem]:
    return _check_collected(body.outputs, 0)


def _map_outputs(call: Call, body: BodyFacts) -> list[ValueFacts]:
    return [ValueFacts("sequence", element=result.without_contents()) for result in body.outputs]


define("SequenceMap", control_flow=ControlFlow(_map_received, _check_map, _map_outputs))

"""The one analysis behind all three commands: what each stored tensor is used for.

Two things are worked out. A tensor's roles come from all that its values flow into. Its uses are
the operators that get it whole, where we still know which axis is which.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from onnxforge.model import Model
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.weights.dataflow import Dataflow, Step, Value
from onnxforge.weights.roles import (
    NO_ROLE,
    QUANTIZATION_ROLES,
    ROLE_BESIDE,
    SETTING_ROLES,
    Flow,
    Operand,
    Role,
    leading_role,
)
from onnxforge.weights.stored_values import StoredValues, find_stored

_EXACT_FLOWS = (Flow.SAME, Flow.TRANSPOSED, Flow.QUANTIZED, Flow.DEQUANTIZED)
_SHIFTED_ROLES = SETTING_ROLES | Role.VARIANCE
_LOOKED_UP_ROLES = _SHIFTED_ROLES | QUANTIZATION_ROLES


@dataclass(frozen=True)
class Parameter:
    """A scale or a zero point, and how it is spread over the tensor that it quantizes."""

    value: Value
    axes: tuple[int, ...]  # for each axis that the operator sees, the stored tensor's
    axis: int
    block_size: int


@dataclass(frozen=True)
class Route:
    """What has happened to a tensor on its way to an operator."""

    axes: tuple[int, ...]  # for each axis that the operator sees, the stored tensor's
    quantization: Flow | None = None  # the first change of units, which says what zero is
    scale: Parameter | None = None
    zero_point: Parameter | None = None


@dataclass(frozen=True)
class Use:
    """An operator that reads a tensor's values."""

    op_type: str
    role: Role
    route: Route
    summed_axis: int | None = None  # of the stored tensor
    is_grouped: bool = False
    result_roles: Role = NO_ROLE  # what becomes of the operator's outputs


@dataclass(eq=False)
class Weight:
    """A stored tensor, learned or not, with what the model does with it."""

    stored: StoredValues
    values: list[Value]
    roles: Role
    uses: list[Use] = field(default_factory=list)

    @property
    def role(self) -> Role:
        """The role that takes precedence."""
        return leading_role(self.roles)

    @property
    def label(self) -> str:
        """What reports call its role."""
        return self.role.label if self.roles else "unused"


@dataclass(frozen=True)
class Analysis:
    """All stored tensors of a model, and the values that are nothing but one of them."""

    weights: list[Weight]
    sources: dict[Value, Weight]


def analyse(model: Model) -> Analysis:
    """Work out what a model does with each tensor that it stores. No values are read."""
    flow = Dataflow(model, find_stored(model))
    _mark_static(flow)
    _mark_converted(flow.steps)
    _spread_roles(flow.steps)
    analysis = Analysis([], {})
    for stored, values in flow.values.items():
        roles = Role.STRUCTURE if stored.is_indices else flow.attribute_roles.get(stored, NO_ROLE)
        for value in values:
            roles |= value.roles
        weight = Weight(stored, values, roles)
        weight.uses += _trace(weight, analysis.sources)
        if stored in flow.attribute_roles:
            route = Route(tuple(range(len(stored.shape))))
            weight.uses.append(Use("an attribute", flow.attribute_roles[stored], route))
        analysis.weights.append(weight)
    return analysis


def _mark_static(flow: Dataflow) -> None:
    """Find the steps that work on constants and shapes alone."""
    waiting = {step: sum(1 for _ in _read_inputs(step)) for step in flow.steps}
    ready = [value for values in flow.values.values() for value in values]
    for step, count in waiting.items():
        if count == 0:
            step.is_static = True
            ready += step.outputs
    while ready:
        value = ready.pop()
        if value.is_static:
            continue
        value.is_static = True
        for step, position in value.readers:
            if step.operator.operand(position).flow is not Flow.UNREAD:
                waiting[step] -= 1
                if waiting[step] == 0:
                    step.is_static = True
                    ready += step.outputs


def _mark_converted(steps: list[Step]) -> None:
    """Find the values that become floats, also after they are looked up, moved or unpacked."""
    pending = [step.input(0) for step in steps if _converts_to_float(step)]
    while pending:
        value = pending.pop()
        if value is None or value.becomes_float:
            continue
        value.becomes_float = True
        for step in value.makers:
            pending += [v for _, v, operand in _read_inputs(step) if operand.flow is not Flow.NONE]


def _converts_to_float(step: Step) -> bool:
    if step.op_type in ("Cast", "BitCast"):
        target = DTYPES.get(step.integer("to"))
        return target is not None and target.kind == "float"
    return step.op_type == "DequantizeLinear"


def _spread_roles(steps: list[Step]) -> None:
    """Give each value the roles of its readers, and pass roles back to where values come from."""
    changed = []
    for step in steps:
        for position, value, operand in _read_inputs(step):
            if role := _role_at(step, position, operand):
                value.roles |= role
                changed.append(value)
    while changed:
        made = changed.pop()
        for step in made.makers:
            if made.roles in step.roles:
                continue
            step.roles |= made.roles
            for _, value, operand in _read_inputs(step):
                passed = _passed_back(step, operand)
                if passed not in value.roles:
                    value.roles |= passed
                    changed.append(value)


def _passed_back(step: Step, operand: Operand) -> Role:
    """The roles of a step's outputs that one of its inputs shares."""
    if operand.flow in _EXACT_FLOWS or operand.flow is Flow.MOVED:
        return step.roles & _LOOKED_UP_ROLES if operand.role else step.roles
    # A size that is computed from activations, as a speech model's durations are, does not turn
    # the weights before it into structure.
    if not step.is_static:
        return NO_ROLE
    if operand.flow is Flow.SHIFTED:
        return step.roles & _SHIFTED_ROLES
    return step.roles & SETTING_ROLES


def _read_inputs(step: Step) -> Iterator[tuple[int, Value, Operand]]:
    for position, value in enumerate(step.inputs):
        operand = step.operator.operand(position)
        if value is not None and operand.flow is not Flow.UNREAD:
            yield position, value, operand


def _role_at(step: Step, position: int, operand: Operand) -> Role:
    if operand.flow is Flow.SHIFTED and len(step.inputs) == 2:
        other = step.inputs[1 - position]
        if other is not None and other.makers:
            return ROLE_BESIDE.get((step.op_type, other.makers[0].op_type), operand.role)
    return operand.role


def _trace(weight: Weight, sources: dict[Value, Weight]) -> Iterator[Use]:
    """Follow a tensor for as long as each of its values keeps a known place."""
    start = Route(tuple(range(len(weight.stored.shape))))
    pending = [(value, start) for value in weight.values]
    seen = set()
    while pending:
        value, route = pending.pop()
        if value in seen:  # Only an invalid model has a cycle.
            continue
        seen.add(value)
        if route == start:
            sources[value] = weight
        for step, position in value.readers:
            operand = step.operator.operand(position)
            if operand.flow is Flow.UNREAD:
                continue
            onward = _through(step, operand, route)
            if onward is None:
                yield _use(step, position, operand, route)
            else:
                pending += [(output, onward) for output in step.outputs[:1]]


def _through(step: Step, operand: Operand, route: Route) -> Route | None:
    """The route on the far side of a step, or None if it ends there."""
    if operand.flow is Flow.SAME:
        return route
    if operand.flow is Flow.TRANSPOSED:
        unmoved = list(range(len(route.axes)))
        order = step.attributes["perm"].ints if "perm" in step.attributes else unmoved[::-1]
        if sorted(order) != unmoved:
            return None
        return replace(route, axes=tuple(route.axes[axis] for axis in order))
    if operand.flow in (Flow.QUANTIZED, Flow.DEQUANTIZED):
        return _quantized(route, operand.flow, step, operand, step.integer("axis", 1))
    return None


def _quantized(route: Route, flow: Flow, step: Step, operand: Operand, axis: int) -> Route:
    if route.quantization is not None:
        return route

    def parameter(position: int | None) -> Parameter | None:
        value = step.input(position)
        if value is None:
            return None
        return Parameter(value, route.axes, axis, step.integer("block_size"))

    return Route(route.axes, flow, parameter(operand.scale), parameter(operand.zero_point))


def _use(step: Step, position: int, operand: Operand, route: Route) -> Use:
    axes = route.axes
    if len(axes) >= 3 and step.integer(operand.rotated_by):
        axes = (*axes[1:-1], axes[0], axes[-1])
    if len(axes) >= 2 and step.integer(operand.transposed_by):
        axes = (*axes[:-2], axes[-1], axes[-2])
    if axes != route.axes:
        route = replace(route, axes=axes)
    if operand.zero_point is not None:
        route = _quantized(route, Flow.DEQUANTIZED, step, operand, operand.channel_axis)
    summed = None
    if operand.summed_axis is not None and axes and operand.summed_axis < len(axes):
        # MatMul sums over the only axis of a vector, on either side.
        summed = axes[max(operand.summed_axis, -len(axes))]
    role = _role_at(step, position, operand)
    return Use(step.op_type, role, route, summed, step.integer("group", 1) > 1, step.roles)

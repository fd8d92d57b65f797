"""The one analysis behind all three commands: what each stored tensor is used for.

Two things are worked out. A tensor's roles come from all that its values flow into. Its uses are
the operators that get it whole, where we still know which axis is which.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from onnxforge.model import Model
from onnxforge.model.outline import Outline
from onnxforge.operators import KEEPS_VALUES, OperatorTable, Passes
from onnxforge.operators.registry import OperandTraits
from onnxforge.operators.roles import NO_ROLE, QUANTIZATION_ROLES, SETTING_ROLES, Role, leading_role
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.weights.dataflow import Dataflow, Edge, FlatNode
from onnxforge.weights.einsum import contracted_axis
from onnxforge.weights.stored_values import StoredValues, find_stored

_SHARES_ROLES = (*KEEPS_VALUES, Passes.ALTERED, Passes.QUANTIZED, Passes.DEQUANTIZED)
# Python 3.11 is slow to look a member up in its enum, and every operand is asked about these.
_CONSUMED, _SHIFTED = Passes.NO, Passes.SHIFTED
_SHIFTED_ROLES = SETTING_ROLES | Role.VARIANCE
_LOOKED_UP_ROLES = _SHIFTED_ROLES | QUANTIZATION_ROLES

# Layers that exporters spell as two nodes: an operator's roles, by what makes its other input.
_ROLE_BESIDE = OperatorTable(
    {
        "Add": OperatorTable({"MatMul MatMulInteger ConvInteger": Role.BIAS}),
        "Mul": OperatorTable({"DynamicQuantizeLinear": Role.SCALE}),
    }
)


@dataclass(frozen=True)
class QuantParameter:
    """A scale or a zero point, and how it is spread over the tensor that it quantizes."""

    edge: Edge
    axes: tuple[int, ...]  # for each axis that the operator sees, the stored tensor's
    axis: int
    block_size: int


class Route(NamedTuple):
    """What has happened to a tensor on its way to an operator."""

    axes: tuple[int, ...]  # for each axis that the operator sees, the stored tensor's
    quantization: Passes | None = None  # the first change of units, which says what zero is
    scale: QuantParameter | None = None
    zero_point: QuantParameter | None = None


@dataclass(eq=False, slots=True)  # A frozen one takes four times as long to make.
class Use:
    """An operator that reads a tensor's values."""

    op_type: str
    role: Role
    route: Route
    summed_axis: int | None = None  # of the stored tensor
    is_grouped: bool = False
    result_roles: Role = NO_ROLE  # what becomes of the operator's outputs
    node: FlatNode | None = None
    position: int = 0  # among the node's inputs


@dataclass(eq=False, slots=True)
class Weight:
    """A stored tensor, learned or not, with what the model does with it."""

    stored: StoredValues
    edges: list[Edge]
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

    outline: Outline
    weights: list[Weight]
    sources: dict[Edge, Weight]
    nodes: list[FlatNode]


def analyse(model: Model) -> Analysis:
    """Work out what a model does with each tensor that it stores. No values are read."""
    outline = Outline.of(model.proto)
    flow = Dataflow(outline, find_stored(model, outline), model.label)
    _mark_static(flow)
    _mark_converted(flow.nodes)
    _spread_roles(flow.nodes)
    analysis = Analysis(outline, [], {}, flow.nodes)
    for stored, edges in flow.edges.items():
        roles = Role.STRUCTURE if stored.is_indices else flow.attribute_roles.get(stored, NO_ROLE)
        for edge in edges:
            roles |= edge.roles
        weight = Weight(stored, edges, roles)
        weight.uses += _trace(weight, analysis.sources)
        if stored in flow.attribute_roles:
            route = _untouched(len(stored.shape))
            weight.uses.append(Use("an attribute", flow.attribute_roles[stored], route))
        analysis.weights.append(weight)
    return analysis


def _mark_static(flow: Dataflow) -> None:
    """Find the nodes that work on constants and shapes alone."""
    waiting = {node: len(node.reads) for node in flow.nodes}
    ready = [edge for edges in flow.edges.values() for edge in edges]
    for node, count in waiting.items():
        if count == 0:
            node.is_static = True
            ready += node.outputs
    while ready:
        edge = ready.pop()
        if edge.is_static:
            continue
        edge.is_static = True
        for node, _ in edge.readers:
            waiting[node] -= 1
            if waiting[node] == 0:
                node.is_static = True
                ready += node.outputs


def _mark_converted(nodes: list[FlatNode]) -> None:
    """Find the values that become floats, also after they are looked up, moved or unpacked."""
    pending = [node.input(0) for node in nodes if _converts_to_float(node)]
    while pending:
        edge = pending.pop()
        if edge is None or edge.becomes_float:
            continue
        edge.becomes_float = True
        for node in edge.makers:
            pending += [v for _, v, operand in node.reads if operand.passes is not Passes.NO]


def _converts_to_float(node: FlatNode) -> bool:
    if node.key.is_standard("Cast", "BitCast"):
        target = DTYPES.get(node.integer("to"))
        return target is not None and target.kind == "float"
    return node.traits.operand(0).passes is Passes.DEQUANTIZED


def _spread_roles(nodes: list[FlatNode]) -> None:
    """Give each value the roles of its readers, and pass roles back to where values come from."""
    changed = []
    for node in nodes:
        for position, edge, operand in node.reads:
            if (role := _role_at(node, position, operand)) is not NO_ROLE:
                edge.roles |= role
                if edge.makers:
                    changed.append(edge)
    while changed:
        made = changed.pop()
        for node in made.makers:
            if (roles := node.roles | made.roles) is node.roles:
                continue
            node.roles = roles
            for _, edge, operand in node.reads:
                passed = _passed_back(node, operand)
                if passed is not NO_ROLE and passed not in edge.roles:
                    edge.roles |= passed
                    changed.append(edge)


def _passed_back(node: FlatNode, operand: OperandTraits) -> Role:
    """The roles of a node's outputs that one of its inputs shares."""
    if operand.passes in _SHARES_ROLES:
        return node.roles & _LOOKED_UP_ROLES if operand.role else node.roles
    # A size that is computed from activations, as a speech model's durations are, does not turn
    # the weights before it into structure.
    if not node.is_static:
        return NO_ROLE
    if operand.passes is Passes.SHIFTED:
        return node.roles & _SHIFTED_ROLES
    return node.roles & SETTING_ROLES


def _role_at(node: FlatNode, position: int, operand: OperandTraits) -> Role:
    if operand.passes is _SHIFTED and len(node.inputs) == 2:
        other = node.inputs[1 - position]
        if other is not None and other.makers and (beside := _ROLE_BESIDE.get(node.key)):
            return beside.get(other.makers[0].key) or operand.role
    return operand.role


@lru_cache(maxsize=16)
def _untouched(rank: int) -> Route:
    return Route(tuple(range(rank)))


def _trace(weight: Weight, sources: dict[Edge, Weight]) -> Iterator[Use]:
    """Follow a tensor for as long as each of its values keeps a known place."""
    start = _untouched(len(weight.stored.shape))
    pending = [(edge, start) for edge in weight.edges]
    seen = set()
    while pending:
        edge, route = pending.pop()
        if edge in seen:  # Only an invalid model has a cycle.
            continue
        seen.add(edge)
        if route == start:
            sources[edge] = weight
        for node, position in edge.readers:
            operand = node.traits.operand(position)
            onward = _through(node, operand, route)
            if onward is None:
                yield _use(node, position, operand, route)
            else:
                pending += [(output, onward) for output in node.outputs[:1]]


def _through(node: FlatNode, operand: OperandTraits, route: Route) -> Route | None:
    """The route on the far side of a node, or None if it ends there."""
    if operand.passes is _CONSUMED:
        return None
    if operand.passes is Passes.IN_PLACE:
        return route
    if operand.passes is Passes.TRANSPOSED:
        unmoved = list(range(len(route.axes)))
        order = node.attributes["perm"].ints if "perm" in node.attributes else unmoved[::-1]
        if sorted(order) != unmoved:
            return None
        return route._replace(axes=tuple(route.axes[axis] for axis in order))
    if operand.passes in (Passes.QUANTIZED, Passes.DEQUANTIZED):
        return _quantized(route, operand.passes, node, operand, node.integer("axis", 1))
    return None


def _quantized(
    route: Route, passes: Passes, node: FlatNode, operand: OperandTraits, axis: int
) -> Route:
    if route.quantization is not None:
        return route

    def parameter(position: int | None) -> QuantParameter | None:
        edge = node.input(position)
        if edge is None:
            return None
        return QuantParameter(edge, route.axes, axis, node.integer("block_size"))

    return Route(route.axes, passes, parameter(operand.scale), parameter(operand.zero_point))


def _use(node: FlatNode, position: int, operand: OperandTraits, route: Route) -> Use:
    axes, is_grouped = route.axes, False
    if node.attributes:
        if len(axes) >= 3 and node.integer(operand.rotated_by):
            axes = (*axes[1:-1], axes[0], axes[-1])
        if len(axes) >= 2 and node.integer(operand.transposed_by):
            axes = (*axes[:-2], axes[-1], axes[-2])
        route, is_grouped = route._replace(axes=axes), node.integer("group", 1) > 1
    if operand.zero_point is not None:
        route = _quantized(route, Passes.DEQUANTIZED, node, operand, operand.channel_axis)
    summed = None
    if operand.summed_axis is not None and axes and operand.summed_axis < len(axes):
        # MatMul sums over the only axis of a vector, on either side.
        summed = axes[max(operand.summed_axis, -len(axes))]
    elif node.key.is_standard("Einsum") and (axis := contracted_axis(node, position)) is not None:
        summed = axes[axis] if -len(axes) <= axis < len(axes) else None
    role = _role_at(node, position, operand)
    return Use(node.key.name, role, route, summed, is_grouped, node.roles, node, position)

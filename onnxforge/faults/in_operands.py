"""Faults in what a node is given. Each puts a small node before it, so no other user is hurt."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxforge.faults import sites
from onnxforge.faults.definition import RUNTIME, fault, first, require
from onnxforge.faults.sites import NodeSite
from onnxforge.inference.facts import INDEX_TYPES, ValueFacts
from onnxforge.system.limits import MAX_RANK
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.encoding import make_tensor

_FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9
_FIRST_OPSET_WITHOUT_UPSAMPLE = 10
_MOST_INDICES = 64


def _feed(site: NodeSite, position: int, *nodes: NodeProto) -> None:
    """Put `nodes` before the site's node, and have it read the last one's output."""
    site.edits.insert(site.body, site.node.index, *nodes)
    site.edits.set_input(site.node, position, nodes[-1].output[0])


def _node(site: NodeSite, operator: str, inputs: list[str], **attributes: Any) -> NodeProto:
    name = site.edits.fresh_name(f"injected_{operator}")
    return helper.make_node(
        operator, inputs, [site.edits.fresh_name(f"{name}_out")], name, **attributes
    )


def _constant(site: NodeSite, values: NDArray[Any]) -> NodeProto:
    return _node(site, "Constant", [], value=make_tensor("", values))


def _tensor_inputs(site: NodeSite) -> Iterator[tuple[int, ValueFacts]]:
    """Yield the inputs that are tensors of a known dtype, last first: weights tend to be last."""
    for position, value in reversed(list(enumerate(site.inputs))):
        if site.node.inputs[position] and value.kind == "tensor" and value.dtype:
            yield position, value


def _breaks(site: NodeSite, rule: str, position: int, value: ValueFacts) -> bool:
    inputs = site.inputs
    inputs[position] = value
    return site.would_break(rule, site.proto, inputs)


@fault("deprecated-operator", sites.nodes, "a float32 operand of known rank, from opset 10 on")
def insert_upsample(site: NodeSite) -> None:
    """Passes an operand through Upsample, with scales of one."""
    require(site.opsets.get("", 0) >= _FIRST_OPSET_WITHOUT_UPSAMPLE)
    position, rank = first(
        (position, len(value.shape))
        for position, value in _tensor_inputs(site)
        if value.dtype == TensorProto.FLOAT and value.shape
    )
    scales = _constant(site, np.ones(rank, np.float32))
    upsample = _node(site, "Upsample", [site.node.inputs[position], scales.output[0]])
    _feed(site, position, scales, upsample)


@fault("type-mismatch", sites.nodes, "a node that does not take every dtype")
def cast_operand(site: NodeSite) -> None:
    """Casts one operand to a dtype that its operator or its partner rules out."""
    position, dtype = first(
        (position, dtype)
        for dtype in (TensorProto.DOUBLE, TensorProto.INT32, TensorProto.BOOL)
        for position, value in _tensor_inputs(site)
        if _breaks(site, "type-mismatch", position, ValueFacts.tensor(dtype, value.shape))
    )
    _feed(site, position, _node(site, "Cast", [site.node.inputs[position]], to=dtype))


def _doubled(value: ValueFacts) -> Iterator[tuple[int, ValueFacts]]:
    """Yield each axis of known size, with the value that is twice as long there."""
    shape = value.shape or ()
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            yield (
                axis,
                ValueFacts.tensor(value.dtype, (*shape[:axis], 2 * size, *shape[axis + 1 :])),
            )


@fault("shape-mismatch", sites.nodes, "operands whose known sizes must agree")
def double_operand(site: NodeSite) -> None:
    """Doubles one axis of an operand, with a Concat."""
    position, axis = first(
        (position, axis)
        for position, value in _tensor_inputs(site)
        # Doubling a shape operand changes a rank, which is a fault of another kind.
        if not (value.dtype in INDEX_TYPES and value.contents is not None)
        for axis, longer in _doubled(value)
        if _breaks(site, "shape-mismatch", position, longer)
    )
    _feed(site, position, _node(site, "Concat", [site.node.inputs[position]] * 2, axis=axis))


def _filled(value: ValueFacts, fills: list[int]) -> Iterator[NDArray[Any]]:
    """Yield a constant of each fill that could stand for a small integer operand."""
    if value.dtype in INDEX_TYPES and value.shape is not None:
        shape = [size if isinstance(size, int) else 1 for size in value.shape]
        if 0 < math.prod(shape) <= _MOST_INDICES and len(shape) <= MAX_RANK:
            yield from (np.full(shape, fill, DTYPES[value.dtype].numpy) for fill in fills)


def _replace_integers(site: NodeSite, rule: str, fills: list[int]) -> None:
    position, values = first(
        (position, values)
        for position, value in _tensor_inputs(site)
        for values in _filled(value, fills)
        if _breaks(site, rule, position, ValueFacts.from_array(values))
    )
    if site.opsets.get("", 0) >= _FIRST_OPSET_WITH_INTEGER_CONSTANTS:
        _feed(site, position, _constant(site, values))
    else:
        floats = _constant(site, values.astype(np.float64))
        cast = _node(site, "Cast", [floats.output[0]], to=site.inputs[position].dtype)
        _feed(site, position, floats, cast)


@fault("index-out-of-range", sites.nodes, "a Gather or the like, on an axis of known size", RUNTIME)
def index_past_end(site: NodeSite) -> None:
    """Replaces a node's indices with a constant that lies just past the end."""
    shape = first(site.inputs).shape or ()
    sizes = sorted(size for size in shape if isinstance(size, int) and size < 2**31)
    _replace_integers(site, "index-out-of-range", sizes)


@fault("bad-operand-value", sites.nodes, "a Reshape, a Slice or the like")
def spoil_operand(site: NodeSite) -> None:
    """Replaces a shape, a count or a step with a constant that is not allowed."""
    _replace_integers(site, "bad-operand-value", [0, -2])


@fault("branch-mismatch", sites.nodes, "an If that an input of the model steers", RUNTIME)
def widen_one_branch(site: NodeSite) -> None:
    """Doubles the last axis of what one branch gives."""
    require(site.node.is_standard("If") and site.node.inputs[0] in site.copy.outline.main.inputs)
    branch = first(body for body in site.node.bodies if body.attribute == "else_branch")
    assert isinstance(branch.proto, GraphProto)
    result = first(value for value in branch.proto.output if value.type.HasField("tensor_type"))
    wider = _node(site, "Concat", [result.name] * 2, axis=-1)
    site.edits.insert(branch, len(branch.nodes), wider)
    result.name = wider.output[0]
    result.type.tensor_type.ClearField("shape")

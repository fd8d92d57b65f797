"""`dims=`: gives a model's axes fixed sizes, and computes all that follows from them alone."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ValueInfoProto

from onnxforge.architectures.forms.rewriting import Rewrite
from onnxforge.backends.reference.steps import operator_step
from onnxforge.errors import UnsupportedError
from onnxforge.inference.propagate import ModelFacts, propagate
from onnxforge.model import Model
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators import OperatorKey

# A larger mask or table of positions stays a node with static inputs.
_MOST_FOLDED_ITEMS = 2**22
# The builder's name for the numbers in a formula, as against weights.
_LITERAL = "const_"


def make_static(model: Model, sizes: Mapping[str, int]) -> None:
    """Fix every axis of the inputs, each of which is in `sizes`, and fold the shape arithmetic."""
    for info in model.proto.graph.input:
        for axis in info.type.tensor_type.shape.dim:
            if axis.dim_param:
                axis.dim_value = sizes[axis.dim_param]
    for _, info in _declared(Outline.of(model.proto)):
        for axis in info.type.tensor_type.shape.dim:
            axis.ClearField("dim_param")
    constants: dict[str, NDArray[Any]] = {}
    while True:
        rewrite = Rewrite(model)
        facts = propagate(rewrite.outline, model=model)
        if facts.problems:
            problem = facts.problems[0]
            raise UnsupportedError(
                f"the model cannot take these dims: {problem.at}: {problem.message}"
            )
        if not _fold(rewrite, facts, constants):
            break
        rewrite.finish()
    _state_shapes(rewrite, facts)
    rewrite.finish()


def _declared(outline: Outline) -> Iterator[tuple[Body, ValueInfoProto]]:
    for body in outline.all_bodies:
        if isinstance(graph := body.proto, GraphProto):
            for info in (*graph.input, *graph.value_info, *graph.output):
                yield body, info


def _fold(rewrite: Rewrite, facts: ModelFacts, constants: dict[str, NDArray[Any]]) -> bool:
    """Store what depends on no input and no weight. Returns whether anything did."""
    for name in rewrite.stored:
        if name.startswith(_LITERAL) and name not in constants:
            constants[name] = rewrite.weight(name).to_array()
    folded = []
    for node in rewrite.nodes:
        if (results := _computed(rewrite.model, node, facts, constants)) is not None:
            constants.update(zip(node.outputs, results, strict=True))
            folded.append(node)
    gone = set(folded)
    needed = {name for node in rewrite.nodes if node not in gone for name in node.inputs}
    renamed = {}
    for node in folded:
        rewrite.edits.remove(node)
        for name in (name for name in node.outputs if name in needed):
            renamed[name] = rewrite.store(f"{name}_static", constants[name])
            constants[renamed[name]] = constants[name]
    for node in rewrite.nodes:
        for position, name in enumerate(node.inputs):
            if name in renamed and node not in gone:
                rewrite.edits.set_input(node, position, renamed[name])
    return bool(folded)


def _computed(
    model: Model, node: Node, facts: ModelFacts, constants: Mapping[str, NDArray[Any]]
) -> list[NDArray[Any]] | None:
    """The outputs of a node, if they are known before the model runs."""
    if node.domain or node.bodies or any(name in node.body.outputs for name in node.outputs):
        return None
    inputs: list[Any]
    if node.op_type in ("Shape", "Size"):
        if (shape := facts.inputs_of(node)[0].static_shape) is None:
            return None
        inputs = [np.broadcast_to(np.zeros((), bool), shape)]
    elif all(name in constants for name in node.inputs if name):
        inputs = [constants.get(name) for name in node.inputs]
        shape = facts.value(node.body, node.outputs[0]).static_shape
        if shape is not None and math.prod(shape) > _MOST_FOLDED_ITEMS:
            return None
    else:
        return None
    step = operator_step(node.proto, OperatorKey.of(node.proto, opsets(model.proto)), {}, model)
    try:
        with np.errstate(all="ignore"):
            return list(step(inputs))
    except (ValueError, IndexError, NotImplementedError) as error:
        raise UnsupportedError(f"the model cannot take these dims: {node}: {error}") from error


def _state_shapes(rewrite: Rewrite, facts: ModelFacts) -> None:
    """Declare every size, and write out the sizes that a Reshape copies or works out."""
    targets: dict[tuple[int, ...], str] = {}
    for node in rewrite.nodes:
        for name in filter(None, node.outputs):
            if (shape := facts.value(node.body, name).static_shape) is None:
                raise UnsupportedError(f"dims does not apply: {node} has no static shape")
            if node.is_standard("Reshape") and all(shape):
                if shape not in targets:
                    targets[shape] = rewrite.store("shape", np.array(shape, np.int64))
                rewrite.edits.set_input(node, 1, targets[shape])
    for body, info in _declared(rewrite.outline):
        info.type.CopyFrom(facts.value(body, info.name).to_type())

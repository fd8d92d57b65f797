"""Warnings about nodes that the spec does not forbid, and that runtimes fail on or differ on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from onnx import GraphProto, TensorProto

from onnxforge.errors import ForgeError
from onnxforge.inference import conflict
from onnxforge.inference.node import doubt_about
from onnxforge.inference.operator_rules import OPERATOR_RULES
from onnxforge.model.markers import is_stripped
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Body, Node
from onnxforge.operators import MICROSOFT_DOMAIN, OperatorKey, OperatorTable
from onnxforge.tensors.encoding import element_count
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.wording import count_of, quoted

_DOUBTED = frozenset(key.name for key, rules in OPERATOR_RULES.items() if rules.doubts)
_MAX_SCALES = 1 << 16

#: The position of the scale that an operator divides its result by.
_OUTPUT_SCALES = OperatorTable({"QuantizeLinear": 1, "QLinearConv QLinearMatMul": 6})
for _names, _position in {
    "QLinearConcat": 0,
    "QuantizeLinear": 1,
    "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QLinearReduceMean": 3,
    "QLinearAveragePool QLinearGlobalAveragePool": 3,
    "QLinearAdd QLinearMul QLinearConv": 6,
    "QGemm QLinearWhere": 7,
}.items():
    _OUTPUT_SCALES.add(_names, _position, domain=MICROSOFT_DOMAIN)
_QUANTIZERS = frozenset(key.name for key, _ in _OUTPUT_SCALES.items())


@rule(
    "doubtful-node",
    "warning",
    "shapes",
    "A node has settings that the spec gives no clear meaning.",
    why="Runtimes refuse such a node, or each compute something else: a pool with both `auto_pad` "
    "and `pads`, a ConvTranspose whose `output_shape` no padding can reach, a broken pattern.",
    fix="Change the setting that the message names.",
    phase=Phase.INFERENCE,
)
def doubtful_node(body: Body, context: CheckContext) -> Iterator[Issue]:
    assert context.facts
    imports = imports_of(context.outline.proto, body)
    for node in body.nodes:
        if node.proto.op_type in _DOUBTED and (
            message := doubt_about(node.proto, context.facts.inputs_of(node), imports)
        ):
            yield Issue(message, node)


@rule(
    "zero-scale",
    "warning",
    "shapes",
    "A node quantizes with a scale of zero.",
    why="Quantizing divides by the scale, so the result is undefined, and TensorRT refuses the "
    "model. It comes from calibrating on a channel that was always zero.",
    fix="Give the channel any small positive scale.",
    phase=Phase.INFERENCE,
)
def zero_scale(body: Body, context: CheckContext) -> Iterator[Issue]:
    """Look at the scales that are divided by. To dequantize by zero is only to give zeros."""
    seen = set()
    stored = cache(_stored_tensors)
    for node in body.nodes:
        if node.proto.op_type in _QUANTIZERS:
            name = _output_scale(node)
            if name and name not in seen and (zeros := _count_zeros(body, name, context, stored)):
                yield Issue(f"its scale {quoted(name)} is 0 in {zeros}", node, name)
            seen.add(name)


def _output_scale(node: Node) -> str:
    position = _OUTPUT_SCALES.get(OperatorKey.of(node.proto))
    return "" if position is None or position >= len(node.inputs) else node.inputs[position]


def _count_zeros(
    body: Body, name: str, context: CheckContext, stored: Callable[[Body], dict[str, TensorProto]]
) -> str | None:
    """Say how many items of a constant are zero, if any is."""
    assert context.facts
    items: Any = context.facts.value(body, name).contents
    scope = body.scope_of(name)
    if items is None and scope and (tensor := stored(scope).get(name)) is not None:
        if element_count(tensor) > _MAX_SCALES or is_stripped(tensor):
            return None
        with suppress(ForgeError, ValueError):  # Other rules report a damaged tensor.
            items = context.model.array(tensor).ravel().tolist()
    zeros = items.count(0) if items else 0
    return f"{zeros} of {count_of(len(items), 'place')}" if zeros else None


def _stored_tensors(body: Body) -> dict[str, TensorProto]:
    initializers = body.proto.initializer if isinstance(body.proto, GraphProto) else ()
    constants = (node for node in body.nodes if node.is_standard("Constant") and node.outputs)
    held = {
        n.outputs[0]: given.t for n in constants for given in n.attributes if given.HasField("t")
    }
    return {tensor.name: tensor for tensor in initializers} | held


@rule(
    "loop-state-changes-shape",
    "warning",
    "shapes",
    "A value that a Loop carries changes its shape, but the body declares a fixed one.",
    why="Runtimes and compilers trust the declaration, and fold or allocate by it, so the second "
    "iteration fails or computes with the wrong size.",
    fix="Leave the size that changes unset in the body's input and output.",
    phase=Phase.INFERENCE,
)
def loop_state_changes_shape(body: Body, context: CheckContext) -> Iterator[Issue]:
    loop, facts = body.owner, context.facts
    assert facts
    if loop is None or not loop.is_standard("Loop") or len(body.inputs) < 3:
        return
    trips = facts.inputs_of(loop)[0].scalar if loop.inputs else None
    if trips is not None and trips <= 1:
        return
    for state, result in zip(body.inputs[2:], body.outputs[1:], strict=False):
        before, after = facts.value(body, state), facts.value(body, result)
        if conflict(before, after) == "shape":
            yield Issue(
                f"its body declares {quoted(state)} as {before}, but gives it {quoted(result)}, "
                f"which is {after}, for the next iteration",
                loop,
            )

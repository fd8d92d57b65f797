"""What the rules of onnxruntime's operators share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onnxforge.inference.call import Call
from onnxforge.inference.equivalents import Equivalent
from onnxforge.inference.facts import Dim, Shape, ValueFacts, with_shape
from onnxforge.inference.operator_rules import Refiner, define
from onnxforge.operators import MICROSOFT_DOMAIN

define_microsoft = partial(define, domain=MICROSOFT_DOMAIN)


def size_of(call: Call, name: str, axis: int) -> Dim:
    """The size of an input on one axis, if the node has the input and that is known."""
    shape = shape_of(call, name) or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def shape_of(call: Call, name: str) -> Shape | None:
    """The shape of an input, if the node has it and its rank is known."""
    return call.input(call.positions[name]).shape if name in call.positions else None


def shaped(shapes: Callable[[Call], Sequence[Shape | None]]) -> Refiner:
    """Give the first outputs the shapes that a function works out."""

    def refine(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
        first = list(map(with_shape, outputs, shapes(call)))
        return [*first, *outputs[len(first) :]]

    return refine


def like(op_type: str, *indices: int) -> Callable[[Call], Equivalent]:
    """The inputs at `indices` are those of a standard operator."""
    return lambda call: Equivalent(op_type, {index: call.input(index).shape for index in indices})


def like_on_image(op_type: str, *indices: int) -> dict[str, Any]:
    """As `like`, where the attribute channels_last may move the channels of the first."""

    def equivalent(call: Call) -> Equivalent:
        operands = {index: call.input(index).shape for index in indices}
        if _has_channels_last(call) and (image := operands[0]) and len(image) > 2:
            operands[0] = (image[0], image[-1], *image[1:-1])
        return Equivalent(op_type, operands)

    def outputs(call: Call, found: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
        if _has_channels_last(call) and (image := found[0].shape) and len(image) > 2:
            return [with_shape(found[0], (image[0], *image[2:], image[1]))]
        return found

    return {"equivalent": equivalent, "outputs": outputs}


def _has_channels_last(call: Call) -> bool:
    return bool(call.attributes.get("channels_last")) or call.operator.name.startswith("Nhwc")

"""Watches which bounds and branches of a model a run reaches, and which it misses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from onnxforge.operators import OperatorKey, OperatorTable
from onnxforge.testdata.further_inputs import Variation

# Past this, an exponential overflows in float32.
_OVERFLOW = 89
# Up to this variance, the usual values of epsilon change a result visibly.
_SMALL_VARIANCE = 1e-3


class Goal(NamedTuple):
    """One side of a bound or a branch, which some data set should reach."""

    node: tuple[str, ...]
    """The outputs of the node, since it may have no name."""
    side: str
    reached_by: Variation
    """How inputs most likely have to change to get there."""

    @property
    def is_sharp(self) -> bool:
        """Whether the node does something else past this point, and not just more of the same."""
        return self.side not in ("low tail", "high tail", "overflow", "epsilon")


_Sides = Iterator[tuple[str, Variation, Any]]
"""Each side's name, its variation, and whether any item lies there."""
_SidesOf = Callable[[Sequence[Any], Any], _Sides]


def _clip(inputs: Sequence[Any], output: Any) -> _Sides:
    if len(inputs) == 1 or inputs[1] is not None:
        yield "low", "large", (inputs[0] < output).any()
    if len(inputs) == 1 or (len(inputs) > 2 and inputs[2] is not None):
        yield "high", "large", (inputs[0] > output).any()
    yield "between", "small", (inputs[0] == output).any()


def _extreme(inputs: Sequence[Any], output: Any) -> _Sides:
    for index, operand in enumerate(inputs):
        yield f"operand {index}", "large", (operand == output).any()


def _hard_sigmoid(inputs: Sequence[Any], output: Any) -> _Sides:
    yield "low", "large", (output == 0).any()
    yield "high", "large", (output == 1).any()


def _past(bound: float, variation: Variation, name: str = "bound") -> _SidesOf:
    def sides(inputs: Sequence[Any], output: Any) -> _Sides:
        yield f"low {name}", variation, (inputs[0] < -bound).any()
        yield f"high {name}", variation, (inputs[0] > bound).any()

    return sides


def _exponential(inputs: Sequence[Any], output: Any) -> _Sides:
    yield "overflow", "large", (inputs[0] > _OVERFLOW).any()


def _saturation(inputs: Sequence[Any], output: Any) -> _Sides:
    if output.dtype.kind in "iu":
        yield "low", "large", (output == np.iinfo(output.dtype).min).any()
        yield "high", "large", (output == np.iinfo(output.dtype).max).any()


def _branch(inputs: Sequence[Any], output: Any) -> _Sides:
    yield "then", "signed", inputs[0].any()
    yield "else", "signed", not inputs[0].all()


def _comparison(inputs: Sequence[Any], output: Any) -> _Sides:
    if inputs[0].dtype.kind not in "iu":  # Whole numbers are sizes and positions.
        yield from _branch([output], output)


def _epsilon(inputs: Sequence[Any], output: Any) -> _Sides:
    yield "epsilon", "small", inputs[0].size and inputs[0].astype("d").var() < _SMALL_VARIANCE


_SIDES: OperatorTable[_SidesOf] = OperatorTable(
    {
        "Clip": _clip,
        "Max Min": _extreme,
        "HardSigmoid": _hard_sigmoid,
        "LogSoftmax ReduceLogSumExp Softmax Softplus": _exponential,
        "QuantizeLinear": _saturation,
        "If": _branch,
        "Greater GreaterOrEqual Less LessOrEqual": _comparison,
        "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization": _epsilon,
        "Abs Celu Elu LeakyRelu PRelu Relu Selu Sign": _past(0, "signed"),
        "HardSwish Shrink ThresholdedRelu": _past(3, "large"),
        "Erf Gelu Mish Sigmoid Swish Tanh": _past(3, "large", "tail"),
    }
)


@dataclass
class Reach:
    """A hook for the reference, which notes the goals of the nodes that run."""

    goals: set[Goal] = field(default_factory=set)
    reached: set[Goal] = field(default_factory=set)
    items: int = 0
    """How many items the nodes gave: a measure of work that is the same on every machine."""

    def __call__(
        self, key: OperatorKey, node: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        """Note one node."""
        self.items += getattr(outputs[0], "size", 0) if outputs else 0
        if sides := _SIDES.get(key):
            for side, variation, is_reached in sides(inputs, outputs[0]):
                self.goals.add(goal := Goal(tuple(node.output), side, variation))
                if is_reached:
                    self.reached.add(goal)

    def add(self, other: "Reach") -> None:
        """Count another run in."""
        self.goals |= other.goals
        self.reached |= other.reached

    def missed(self, variation: Variation) -> list[Goal]:
        """Return the goals that no run has reached, and that this variation may."""
        return [goal for goal in self.goals - self.reached if goal.reached_by == variation]

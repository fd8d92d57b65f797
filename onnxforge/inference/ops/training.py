"""Losses and optimizers."""

from collections.abc import Callable, Iterator

from onnxforge.inference.attribute_values import words
from onnxforge.inference.call import Call
from onnxforge.inference.facts import unequal
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import clash, known_shapes
from onnxforge.inference.problems import INDEX_OUT_OF_RANGE, INPUT_COUNT, Problem
from onnxforge.inference.rows import Row, Shapes, Within

_TRAINING = "ai.onnx.preview.training"


def _loss(scores: str, labels: str, weights: str) -> list[Row]:
    return [
        Shapes(**{scores: "[batch, classes, *rest]", labels: "[batch, *rest]"}),
        Shapes(**{weights: "[classes]"}),
        Within(labels, "0", "classes - 1", "a class", also="ignore_index", rule=INDEX_OUT_OF_RANGE),
    ]


def _optimizer(roles: int) -> Callable[[Call], Iterator[Problem]]:
    """After R and T come the tensors, then their gradients, then each kind of state."""

    def check(call: Call) -> Iterator[Problem]:
        count, spare = divmod(len(call.inputs) - 2, roles)
        if spare:
            text = f"{call.operator.name} takes R, T and {roles} inputs for each tensor"
            yield Problem(INPUT_COUNT, f"{text}, but the node has {len(call.inputs)}")
        for index, shape in known_shapes(call):
            if index < 2 and any(unequal(size, 1) for size in shape):
                yield clash(call, index, index, "it must be a scalar")
            first = 2 + (index - 2) % max(count, 1)
            pairs = zip(reversed(shape), reversed(call.input(first).shape or ()), strict=False)
            if index >= 2 and any(unequal(*pair) and 1 not in pair for pair in pairs):
                yield clash(call, first, index, "they belong to one tensor, so must broadcast")

    return check


define(
    "NegativeLogLikelihoodLoss",
    *_loss("input", "target", "weight"),
    attributes={"reduction": words("none sum mean")},
)
define(
    "SoftmaxCrossEntropyLoss",
    *_loss("scores", "labels", "weights"),
    attributes={"reduction": words("none sum mean")},
)
define("Adagrad", domain=_TRAINING, check=_optimizer(3))
define("Adam", domain=_TRAINING, check=_optimizer(4))
define(
    "Momentum",
    attributes={"mode": words("standard nesterov")},
    domain=_TRAINING,
    check=_optimizer(3),
)

"""Mistakes that runtimes make, each as a change to what one operator computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from onnxforge.backends.reference.steps import operator_step
from onnxforge.model import Model
from onnxforge.operators import OperatorKey


@dataclass(frozen=True)
class Call:
    """One run of a node, with its right result."""

    key: OperatorKey
    node: NodeProto
    inputs: Sequence[Any]
    right: Any

    @property
    def x(self) -> Any:
        """The first input."""
        return self.inputs[0]

    def attribute(self, name: str, default: Any) -> Any:
        """Return one of the node's attributes."""
        found = (helper.get_attribute_value(a) for a in self.node.attribute if a.name == name)
        return next(found, default)

    def again(self, *inputs: Any, **attributes: Any) -> Any:
        """Run the node with other leading inputs, or other attributes."""
        inputs = (*inputs, *self.inputs[len(inputs) :])
        node = helper.make_node(self.node.op_type, self.node.input, self.node.output, **attributes)
        node.attribute.extend(a for a in self.node.attribute if a.name not in attributes)
        return operator_step(node, self.key, {}, Model(ModelProto()))(inputs)[0]


@dataclass(frozen=True)
class Bug:
    """`wrong` gives the first output of the `operators` in place of the right one."""

    name: str
    operators: str
    wrong: Callable[[Call], Any]


def _without(index: int, neutral: float) -> Callable[[Call], Any]:
    def wrong(call: Call) -> Any:
        if index >= len(call.inputs) or call.inputs[index] is None:
            return call.right
        return call.again(*call.inputs[:index], np.full_like(call.inputs[index], neutral))

    return wrong


def _unbiased(call: Call) -> Any:
    x, scale, *bias = call.inputs
    spread = np.sqrt(x.var(-1, ddof=1, keepdims=True) + call.attribute("epsilon", 1e-5))
    return (x - x.mean(-1, keepdims=True)) / spread * scale + sum(bias)


def _epsilon_outside(call: Call) -> Any:
    x, scale, *bias = call.inputs
    spread = x.std(-1, keepdims=True) + call.attribute("epsilon", 1e-5)
    return (x - x.mean(-1, keepdims=True)) / spread * scale + sum(bias)


def _plain_softmax(call: Call) -> Any:
    powers = np.exp(call.x)
    return powers / powers.sum(call.attribute("axis", -1), keepdims=True)


def _tanh_gelu_erf(call: Call) -> Any:
    x = call.x * np.sqrt(2)
    return np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def _sum_without_tail(call: Call) -> Any:
    """The loop over 8 lanes forgets a remainder, where it runs at least once."""
    left, kept = call.x.copy(), call.x.shape[-1] // 8 * 8
    left[..., kept or left.shape[-1] :] = 0
    return call.again(left)


def _first_of_batch(call: Call) -> Any:
    return np.broadcast_to(call.right[:1], call.right.shape) if call.right.ndim > 2 else call.right


def _pads_at_the_end(call: Call) -> Any:
    pads = call.attribute("pads", [])
    sums = [start + end for start, end in zip(pads, pads[len(pads) // 2 :], strict=False)]
    return call.again(pads=[0] * len(sums) + sums) if any(pads) else call.right


def _sides_swapped(call: Call) -> Any:
    """Rows are as long as the image is high."""
    if call.x.ndim != 4:
        return call.right
    batch, channels, height, width = call.x.shape
    return call.again(call.x.reshape(batch, channels, width, height)).reshape(call.right.shape)


def _small_table(call: Call) -> Any:
    """A table of two rows, such as that of token types, always gives its first."""
    is_small = call.x.ndim == 2 and len(call.x) == 2 and call.x.dtype.kind == "f"
    return call.again(call.x, np.zeros_like(call.inputs[1])) if is_small else call.right


def _single_row(call: Call) -> Any:
    """The kernel for one row reads the matrix in the other order."""
    left, right = call.inputs
    if left.ndim < 2 or left.shape[-2] != 1 or right.ndim < 2:
        return call.right
    return left @ np.swapaxes(right, -1, -2).reshape(right.shape)


def _floats(wrong: Callable[[Call], Any]) -> Callable[[Call], Any]:
    return lambda call: wrong(call) if call.right.dtype.kind == "f" else call.right


def _unbounded(index: int) -> Callable[[Call], Any]:
    return lambda call: (
        call.again(*call.inputs[:index], None) if call.inputs[index:] else call.right
    )


_NORMS = "LayerNormalization InstanceNormalization GroupNormalization BatchNormalization"
_POOLS = "MaxPool AveragePool"

BUGS = (
    Bug(
        "LayerNorm takes the default epsilon", "LayerNormalization", lambda c: c.again(epsilon=1e-5)
    ),
    Bug("LayerNorm has no epsilon", "LayerNormalization", lambda c: c.again(epsilon=0.0)),
    Bug("LayerNorm adds epsilon to the deviation", "LayerNormalization", _epsilon_outside),
    Bug("LayerNorm's variance is unbiased", "LayerNormalization", _unbiased),
    Bug("A normalization drops its bias", _NORMS, _without(2, 0)),
    Bug("A normalization drops its scale", _NORMS, _without(1, 1)),
    Bug(
        "BatchNorm takes the default epsilon", "BatchNormalization", lambda c: c.again(epsilon=1e-5)
    ),
    Bug("InstanceNorm has no epsilon", "InstanceNormalization", lambda c: c.again(epsilon=0.0)),
    Bug("Softmax does not subtract the maximum", "Softmax", _plain_softmax),
    Bug("Softmax takes axis 1", "Softmax", lambda c: c.again(axis=1)),
    Bug("Erf is the tanh form of GELU", "Erf", _tanh_gelu_erf),
    Bug("Tanh saturates at 3", "Tanh", lambda c: np.tanh(np.clip(c.x, -3, 3))),
    Bug("Sigmoid is the hard one", "Sigmoid", lambda c: np.clip(c.x / 6 + 0.5, 0, 1)),
    Bug("Relu is Relu6", "Relu", lambda c: np.minimum(c.right, 6)),
    Bug("Clip has no upper bound", "Clip", _unbounded(2)),
    Bug("Clip has no lower bound", "Clip", _unbounded(1)),
    Bug("HardSigmoid takes the default alpha", "HardSigmoid", lambda c: c.again(alpha=0.2)),
    Bug("HardSwish has no upper bound", "HardSwish", lambda c: c.x * np.maximum(c.x / 6 + 0.5, 0)),
    Bug("Sin is right only up to pi", "Sin", lambda c: np.sin(np.clip(c.x, -np.pi, np.pi))),
    Bug("Sqrt has 12 bits", "Sqrt", lambda c: c.right * (1 + 2**-12 * np.sin(1e3 * c.right))),
    Bug("MatMul rounds to float16", "MatMul", lambda c: c.again(c.x.astype("e").astype(c.x.dtype))),
    Bug("MatMul drops the last lanes", "MatMul", _sum_without_tail),
    Bug("MatMul repeats the first of a batch", "MatMul", _first_of_batch),
    Bug("MatMul of one row transposes", "MatMul", _single_row),
    Bug("Conv drops its bias", "Conv ConvTranspose", _without(2, 0)),
    Bug("Conv flips its kernel", "Conv", lambda c: c.again(c.x, c.inputs[1][..., ::-1])),
    Bug("Conv pads only at the end", "Conv", _pads_at_the_end),
    Bug("Conv swaps height and width", "Conv", _sides_swapped),
    Bug("A pool pads only at the end", _POOLS, _pads_at_the_end),
    Bug("A pool rounds its size up", _POOLS, lambda c: c.again(ceil_mode=1)),
    Bug("AveragePool counts the padding", "AveragePool", lambda c: c.again(count_include_pad=1)),
    Bug("Resize is always nearest", "Resize", lambda c: c.again(mode="nearest")),
    Bug("Resize is always linear", "Resize", lambda c: c.again(mode="linear")),
    Bug(
        "Resize aligns the corners",
        "Resize",
        lambda c: c.again(coordinate_transformation_mode="align_corners"),
    ),
    Bug("Resize's cubic has a = -0.5", "Resize", lambda c: c.again(cubic_coeff_a=-0.5)),
    Bug("Pad repeats the edge", "Pad", lambda c: c.again(mode="edge")),
    Bug("Gather ignores token types", "Gather", _small_table),
    Bug(
        "Gather clamps a negative index",
        "Gather",
        lambda c: c.again(c.x, np.maximum(c.inputs[1], 0)),
    ),
    Bug("CumSum is never exclusive", "CumSum", lambda c: c.again(exclusive=0)),
    Bug("LessOrEqual is Less", "LessOrEqual", lambda c: c.x < c.inputs[1]),
    Bug("Range starts at 0", "Range", lambda c: c.right - c.x),
    Bug(
        "Where broadcasts the first mask",
        "Where",
        lambda c: c.again(c.x[:1] if c.x.ndim > 2 else c.x),
    ),
    Bug("Concat reverses its floats", "Concat", _floats(lambda c: c.again(*c.inputs[::-1]))),
    Bug(
        "ReduceMean divides by one too few",
        "ReduceMean",
        lambda c: c.right * c.x.size / max(c.x.size - c.right.size, 1),
    ),
)

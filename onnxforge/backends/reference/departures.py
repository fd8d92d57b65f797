"""Where onnxruntime departs from the spec: disagreements that are settled for the reference.

Each row has a worked value in tests/reference/test_worked_values.py. Keep its condition narrow:
wherever it holds, the reference is believed without a second witness.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto

from onnxforge.backends.reference.attributes import attribute_value
from onnxforge.backends.reference.kernels import Array, KernelNode, integers
from onnxforge.backends.reference.ops.matrices import attention_bias
from onnxforge.backends.reference.ops.quantization import quantize
from onnxforge.backends.reference.ops.resize import resized_axes
from onnxforge.model import Model
from onnxforge.operators import ML_DOMAIN, OperatorKey, OperatorTable
from onnxforge.operators.schemas import find_operator

_Condition = Callable[..., Any]
_TENSOR_TYPES = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)


@dataclass(frozen=True)
class Departure:
    """One way in which onnxruntime departs from the spec."""

    reason: str
    applies: _Condition
    """Takes the node and its inputs, as a kernel does. Graphs and tensors stay protos."""


DEPARTURES: OperatorTable[list[Departure]] = OperatorTable()


def onnxruntime_departure(key: OperatorKey, node: NodeProto, inputs: Sequence[Any]) -> str | None:
    """Return how onnxruntime is known to depart from the spec on this node and these inputs."""
    rows = DEPARTURES.get(key)
    operator = find_operator(key.name, key.domain, key.opset)
    if not rows or operator is None:
        return None
    empty, attributes = Model(ModelProto()), dict[str, Any]()
    for attribute in (*operator.defaults.values(), *node.attribute):
        if attribute.type == AttributeProto.GRAPH:
            attributes[attribute.name] = attribute.g
        elif attribute.type in _TENSOR_TYPES:
            attributes[attribute.name] = attribute.t
        else:
            attributes[attribute.name] = attribute_value(attribute, empty)
    context = KernelNode(key.name, key.opset, attributes, node.output[:])
    return next((row.reason for row in rows if row.applies(context, *inputs)), None)


def _departs(names: str, reason: str, domain: str = "") -> Callable[[_Condition], _Condition]:
    def file(condition: _Condition) -> _Condition:
        for name in names.split():
            rows = DEPARTURES.get(OperatorKey(domain, name))
            if rows is None:
                DEPARTURES.add(name, rows := [], domain=domain)
            rows.append(Departure(reason, condition))
        return condition

    return file


def _is_dilated(node: KernelNode, sizes: Sequence[int]) -> bool:
    return any(min(pair) > 1 for pair in zip(node.get("dilations", ()), sizes, strict=False))


@_departs("AveragePool LpPool MaxPool", "it leaves dilations out of SAME padding")
def _same_with_dilations(node: KernelNode, x: Array) -> Any:
    return node["auto_pad"].startswith("SAME") and _is_dilated(node, node["kernel_shape"])


@_departs("AveragePool LpPool MaxPool", "its SAME padding is negative, and crops the input")
def _same_with_gaps(node: KernelNode, x: Array) -> Any:
    axes = zip(x.shape[2:], node.get("strides", ()), node["kernel_shape"], strict=False)
    unread = [(length - 1) % stride + 1 - size for length, stride, size in axes]
    return node["auto_pad"].startswith("SAME") and max(unread, default=0) > 1


@_departs("Col2Im", "it misplaces dilated blocks, except in two dimensions")
def _dilated_volume(node: KernelNode, x: Array, image: Array, block: Array) -> Any:
    return len(image) != 2 and _is_dilated(node, integers(block))


@_departs("MatMulInteger", "on x86 without VNNI it sums pairs of products in 16 bits")
def _saturating_pairs(node: KernelNode, left: Array, right: Array, *zero_points: Any) -> Any:
    if left.dtype != np.uint8 or right.dtype != np.int8:
        return False
    return 2 * int(left.max(initial=0)) * np.abs(right.astype(int)).max(initial=0) >= 2**15


@_departs("Gather", "it copies only the first string of each slice")
def _slices_of_strings(node: KernelNode, x: Array, indices: Array) -> Any:
    return x.dtype == object and math.prod(x.shape[node["axis"] % x.ndim + 1 :]) > 1


@_departs("Slice", "going backwards, it takes the largest integer in `ends` for the beginning")
def _backwards_to_largest(node: KernelNode, x: Array, *operands: Any) -> Any:
    if len(operands) < 4 or operands[3] is None:
        return False
    _, ends, _, steps = operands
    return (np.isin(ends, (2**31 - 1, 2**63 - 1)) & (steps < 0)).any()


@_departs("NonZero", "it treats a scalar as a vector")
def _scalar(node: KernelNode, x: Array) -> Any:
    return x.ndim == 0


@_departs("Loop", "it obeys the body's condition, which a loop without `cond` ignores")
def _ignored_condition(node: KernelNode, limit: Any = None, condition: Any = None, *_: Any) -> Any:
    body = node["body"]
    makers = (maker for maker in body.node if body.output[0].name in maker.output)
    return condition is None and any(
        maker.op_type != "Identity" or maker.input[0] != body.input[1].name for maker in makers
    )


@_departs("Resize", "it ignores negative `axes` when it keeps the aspect ratio")
def _negative_axes(node: KernelNode, *_: Any) -> Any:
    keeps_ratio = node.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    return keeps_ratio and min(node.get("axes", [0])) < 0


@_departs("Resize", "it does not crop an axis that keeps its length")
def _crop_of_same_length(node: KernelNode, x: Array, *operands: Any) -> Any:
    return node.get("coordinate_transformation_mode") == "tf_crop_and_resize" and any(
        axis.size == axis.length and tuple(axis.roi) != (0, 1)
        for axis in resized_axes(node, x, *operands)
    )


@_departs("QuantizeLinear", "it divides in float32, not in the dtype of the scale")
def _half_division(node: KernelNode, x: Array, scale: Array, zero: Any = None) -> Any:
    wider = KernelNode(node.op_type, node.opset, node.attributes | {"precision": 1}, node.outputs)
    with np.errstate(all="ignore"):
        return quantize(node, x, scale, zero).tobytes() != quantize(wider, x, scale, zero).tobytes()


@_departs("SplitToSequence", "it obeys `keepdims`, which a given `split` overrides")
def _dropped_axis(node: KernelNode, x: Array, split: Any = None) -> Any:
    return not node["keepdims"] and split is not None and split.ndim == 0


@_departs("Attention", "it hides a key with the lowest float, not with minus infinity")
def _hidden_keys(node: KernelNode, query: Array, key: Array, value: Array, *rest: Any) -> Any:
    mask, past, _, lengths = [*rest, None, None, None, None][:4]
    queries, offset = query.shape[-2], 0 if past is None else past.shape[2]
    shape = (1, 1, queries, offset + key.shape[-2])
    start = offset if lengths is None else lengths.reshape(-1, 1, 1, 1) - queries
    hidden = np.isneginf(attention_bias(node, mask, lengths, start, shape))
    shows_bias = node.wants(3) and node["qk_matmul_output_mode"] == 2
    return hidden.any() if shows_bias else hidden.all(-1).any()


@_departs(
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    "NaN takes the true side of BRANCH_NEQ, whatever `nodes_missing_value_tracks_true` says",
    ML_DOMAIN,
)
def _missing_and_unequal(node: KernelNode, x: Array) -> Any:
    modes = node["nodes_modes"]
    if not isinstance(modes, list):
        modes = ["BRANCH_NEQ"] if 5 in Model(ModelProto()).array(modes) else []
    return "BRANCH_NEQ" in modes and np.isnan(x).any()


@_departs("TreeEnsemble", "it swaps the numbers of SOFTMAX and LOGISTIC", ML_DOMAIN)
def _swapped_transforms(node: KernelNode, x: Array) -> Any:
    return node["post_transform"] in (1, 2)


@_departs("TreeEnsembleClassifier", "it labels two classes 0 and 1, whatever they are", ML_DOMAIN)
def _two_labels(node: KernelNode, x: Array) -> Any:
    labels = node.get("classlabels_int64s", ())
    return len(labels) == 2 and labels != [0, 1]

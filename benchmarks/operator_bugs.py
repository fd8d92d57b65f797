"""Bugs to plant for `fuzz`: each is an ignored attribute or a wrong corner of one operator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from benchmarks.runtime_bugs import Bug, Call
from onnxforge.backends.reference.steps import operator_step
from onnxforge.model import Model


def _ignored(operator: str, name: str) -> Bug:
    def wrong(call: Call) -> Any:
        node = NodeProto(op_type=operator, input=call.node.input, output=call.node.output)
        node.attribute.extend(one for one in call.node.attribute if one.name != name)
        return operator_step(node, call.key, {}, Model(ModelProto()))(call.inputs)[0]

    return Bug(f"{operator} ignores `{name}`", operator, wrong)


def _corner(operator: str, what: str, wrong: Callable[[Call], Any]) -> Bug:
    return Bug(f"{operator} {what}", operator, wrong)


def _real(values: Any) -> Any:
    return values.astype(np.float64)


def _floored_division(call: Call) -> Any:
    return np.floor_divide(*call.inputs) if call.x.dtype.kind == "i" else call.right


def _reflected_with_edge(call: Call) -> Any:
    return call.again(mode="edge") if call.attribute("mode", b"") == b"reflect" else call.right


def _backward_slice(call: Call) -> Any:
    if len(call.inputs) < 5:
        return call.right
    _, starts, ends, _, steps = call.inputs
    return call.again(call.x, starts, np.where((steps < 0) & (ends < -64), 0, ends))


def _first_of_batch(call: Call) -> Any:
    a, b = call.inputs
    if b.ndim < 3 or a.shape[:-2] == b.shape[:-2] or not b.size:
        return call.right
    return call.again(a, np.broadcast_to(b[(0,) * (b.ndim - 2)], b.shape))


def _short_tail(call: Call) -> Any:
    result = call.right.copy()
    if result.ndim and result.shape[-1] > 8 and result.shape[-1] % 8:
        result[..., -1] = call.x[..., -1]
    return result


def _scale_of_first_channel(call: Call) -> Any:
    scale = call.inputs[1]
    return call.again(call.x, np.full_like(scale, scale.flat[0]))


def _crossed_bounds(call: Call) -> Any:
    low, high = [*call.inputs[1:], None, None][:2]
    return np.maximum(call.right, low) if low is not None and high is not None else call.right


BUGS = [
    _ignored("ArgMax", "select_last_index"),
    _ignored("AveragePool", "count_include_pad"),
    _ignored("BatchNormalization", "epsilon"),
    _ignored("Conv", "dilations"),
    _ignored("ConvTranspose", "output_padding"),
    _ignored("CumSum", "reverse"),
    _ignored("DepthToSpace", "mode"),
    _ignored("Elu", "alpha"),
    _ignored("Gelu", "approximate"),
    _ignored("Gemm", "beta"),
    _ignored("GridSample", "padding_mode"),
    _ignored("GRU", "linear_before_reset"),
    _ignored("LSTM", "clip"),
    _ignored("MaxPool", "ceil_mode"),
    _ignored("ReduceSum", "noop_with_empty_axes"),
    _ignored("Resize", "nearest_mode"),
    _ignored("ScatterND", "reduction"),
    _ignored("TopK", "largest"),
    _corner("Clip", "gives the lower of crossed bounds the last word", _crossed_bounds),
    _corner("DequantizeLinear", "uses the first scale for all", _scale_of_first_channel),
    _corner("Div", "floors integers", _floored_division),
    _corner("Gather", "reads item 0 for a negative index",
            lambda call: call.again(call.x, np.maximum(call.inputs[1], 0))),
    _corner("GreaterOrEqual", "is Greater", lambda call: call.x > call.inputs[1]),
    _corner("MatMul", "broadcasts the first matrix of a batch", _first_of_batch),
    _corner("Mod", "always takes the sign of the dividend", lambda call: call.again(fmod=1)),
    _corner("Pad", "repeats the edge where it should reflect", _reflected_with_edge),
    _corner("Relu", "skips the last item of a long row", _short_tail),
    _corner("Round", "rounds halves up", lambda call: np.floor(_real(call.x) + 0.5)),
    _corner("Sign", "gives 1 for 0", lambda call: np.where(_real(call.x) < 0, -1, 1)),
    _corner("Slice", "stops before item 0 when it runs backwards", _backward_slice),
]  # fmt: skip

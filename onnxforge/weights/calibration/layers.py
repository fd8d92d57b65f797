"""Sees each use of a weight as rows of inputs times a matrix, convolutions included."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from onnxforge.model.outline import Body, Node
from onnxforge.operators.roles import Role
from onnxforge.system.payloads import Buffer, Payload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import decode, encode
from onnxforge.weights.analysis import Use, Weight
from onnxforge.weights.calibration.solver import Matrix
from onnxforge.weights.dataflow import FlatNode
from onnxforge.weights.einsum import axis_of, operand_terms
from onnxforge.weights.prune_axis import PatternLayout, is_block_packed

MAX_INPUTS = 16_384
"""Of one layer. Fitting holds a few square matrices of this side, and takes its cube in time."""


class NotFittableError(Exception):
    """A weight can be pruned only by magnitude. The message says why, for its report."""


@dataclass(frozen=True)
class LayerInput:
    """The value that one node multiplies a weight with."""

    node: FlatNode
    source: Node
    name: str
    zero_point: str
    axis: int  # the one that is summed over
    window: tuple[int, ...] | None  # of a convolution
    residual: str
    """The value that is added to the node's result, if that is an Add away, or ""."""

    @property
    def names(self) -> list[str]:
        """The values that `rows` and the residual need."""
        return [name for name in (self.name, self.zero_point, self.residual) if name]

    def rows(self, values: dict[str, Any]) -> NDArray[Any]:
        """A view with the positions on its first axes, and then the window and the channels."""
        array = np.asarray(values[self.name]).astype(np.float32, copy=False)
        if self.zero_point:
            zero = np.asarray(values[self.zero_point]).astype(np.float32)
            array = array - (zero.reshape(-1, 1) if zero.ndim == 1 and zero.size > 1 else zero)
        if self.window is None:
            return np.moveaxis(array, self.axis if array.ndim > 1 else 0, -1)[None]
        channels_last = array if self.node.integer("channels_last") else np.moveaxis(array, 1, -1)
        return _windows(channels_last, self.window, self.node)

    def positions(self, rows: NDArray[Any]) -> tuple[int, ...]:
        """The shape of the axes of `rows` that count positions."""
        return tuple(rows.shape[: -1 - len(self.window or ())])

    def residual_rows(self, values: dict[str, Any]) -> NDArray[Any]:
        """The residual, with the positions of `rows` and then the layer's outputs."""
        array = np.asarray(values[self.residual]).astype(np.float32, copy=False)
        return np.moveaxis(array, 1, -1) if self.window and array.ndim > 1 else array[None]


def _windows(image: NDArray[Any], window: tuple[int, ...], node: FlatNode) -> NDArray[Any]:
    rank = len(window)

    def setting(name: str, default: int, count: int = rank) -> list[int]:
        return (name in node.attributes and list(node.attributes[name].ints)) or [default] * count

    strides, dilations = setting("strides", 1), setting("dilations", 1)
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
    pads = setting("pads", 0, 2 * rank)
    auto_pad = node.attributes["auto_pad"].s if "auto_pad" in node.attributes else b""
    if auto_pad.startswith(b"SAME"):
        for axis, (length, stride) in enumerate(zip(image.shape[1:-1], strides, strict=True)):
            total = max((-(-length // stride) - 1) * stride + spans[axis] - length, 0)
            pads[axis] = (total + (auto_pad == b"SAME_LOWER")) // 2
            pads[rank + axis] = total - pads[axis]
    padded = np.pad(image, [(0, 0), *zip(pads[:rank], pads[rank:], strict=True), (0, 0)])
    views = sliding_window_view(padded, spans, tuple(range(1, rank + 1)))
    every = [slice(None, None, step) for step in (1, *strides, 1, *dilations)]
    return np.moveaxis(views[tuple(every)], rank + 1, -1)


class WeightMatrices:
    """A weight in real units, as a matrix of inputs by outputs for each group of a convolution."""

    def __init__(self, weight: Weight, layout: PatternLayout) -> None:
        self._layout = layout
        use = weight.uses[0]
        assert use.node is not None
        self.groups = max(use.node.integer("group", 1), 1)
        others = [axis for axis in range(len(layout.shape)) if axis != layout.axis]
        self._order = [*others, layout.axis]
        self.inputs = layout.shape[layout.axis]
        if use.role is Role.KERNEL:
            self._order = [use.route.axes[0], *use.route.axes[2:], layout.axis]
            self.inputs = layout.size // layout.shape[use.route.axes[0]]
        self._padded_inputs = self.inputs
        if is_block_packed(use):
            self.inputs = use.node.integer("K")
        if self.inputs > MAX_INPUTS:
            raise NotFittableError(f"it has over {MAX_INPUTS:,} inputs")

    def read(self, payload: Payload) -> list[Matrix]:
        """The matrices that a payload holds."""
        layout = self._layout
        values = decode(payload.read(), dtype_of(layout.dtype), [layout.size]).astype(np.float32)
        zero, scale = self._units()
        real = ((values - zero) * scale).reshape(layout.shape).transpose(self._order)
        grouped = real.reshape(self.groups, -1, self._padded_inputs)
        return [np.ascontiguousarray(matrix.T[: self.inputs]) for matrix in grouped]

    def encoded(self, matrices: list[Matrix]) -> Buffer:
        """The bytes for new matrices, rounded to what the dtype and the scales can hold."""
        layout, dtype = self._layout, dtype_of(self._layout.dtype)
        padding = [(0, 0), (0, 0), (0, self._padded_inputs - self.inputs)]
        real = np.pad(np.stack([matrix.T for matrix in matrices]), padding)
        real = real.reshape([layout.shape[axis] for axis in self._order])
        flat = real.transpose(np.argsort(self._order)).reshape(-1)
        zero, scale = self._units()
        values = np.divide(flat, scale, out=np.zeros_like(flat), where=scale != 0) + zero
        if dtype.kind == "float":
            limits: Any = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
        else:
            limits, values = ml_dtypes.iinfo(dtype.numpy), np.rint(values)  # type: ignore[no-untyped-call]
        if dtype.bits < 32:
            values = values.clip(float(limits.min), float(limits.max))
        return encode(values.astype(dtype.numpy))

    def _units(self) -> tuple[Matrix, Matrix]:
        layout, whole = self._layout, [range(self._layout.size)]
        zero = layout.zero_point.over(whole) if layout.zero_point else np.zeros(1)
        scale = layout.scale.over(whole) if layout.scale else np.ones(1)
        return zero.astype(np.float32), scale.astype(np.float32)


def layer_input(use: Use, weight: Weight, main: Body) -> LayerInput:
    """Find what a use multiplies its weight with, or say why that cannot be observed."""
    node, shape = use.node, weight.stored.shape
    if node is None or node.source is None or node.source.body is not main:
        raise NotFittableError("it is used in a subgraph")
    if weight.stored.sparse is not None:
        raise NotFittableError("it is a sparse tensor")
    source, window = node.source, None
    if use.role is Role.KERNEL:
        position, axis, zero = 0, 1, 2 if use.op_type in ("QLinearConv", "ConvInteger") else None
        window = tuple(shape[stored] for stored in use.route.axes[2:])
    else:
        position, axis, zero = _other_factor(use, node, shape)
    name = source.inputs[position]
    zero_point = source.inputs[zero] if zero is not None and zero < len(source.inputs) else ""
    producer = main.definitions.get(name)
    if producer is not None and producer.is_standard("DynamicQuantizeLinear"):
        name, zero_point = producer.inputs[0], ""  # Its scale differs from run to run.
    is_plain = use.route.quantization is None and (window or use.summed_axis == use.route.axes[0])
    is_plain = is_plain and use.position == 1 and node.key.is_standard("MatMul", "Conv")
    residual = _residual(source, main) if is_plain else ""
    return LayerInput(node, source, name, zero_point, axis, window, residual)


def _other_factor(use: Use, node: FlatNode, shape: tuple[int, ...]) -> tuple[int, int, int | None]:
    """The position of the other factor, its summed axis, and the position of its zero point."""
    if node.key.is_standard("Einsum"):
        terms, _ = operand_terms(node)
        other = 1 - use.position
        shared = set(terms[0]) & set(terms[-1])
        if len(terms) != 2 or len(shared) != 1 or len(set(terms[other])) < len(terms[other]):
            raise NotFittableError("its Einsum is no product of two matrices")
        return other, axis_of(shared.pop(), terms[other]), None
    if use.op_type in ("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"):
        if use.position != 1:
            raise NotFittableError("its input is the hidden state")
        return 0, -1, None
    leading = math.prod(shape[axis] for axis in use.route.axes[:-2])
    if (leading > 1 and not is_block_packed(use)) or use.op_type == "GroupedMatMul":
        raise NotFittableError("it is a batch of matrices")
    for position, operand in enumerate(node.traits.operands):
        if position != use.position and operand.summed_axis is not None:
            if node.integer(operand.rotated_by):
                raise NotFittableError("its input's batch is transposed")
            axis = operand.summed_axis
            swapped = node.integer(operand.transposed_by)
            return position, -3 - axis if swapped else axis, operand.zero_point
    return 0, -1, 6 if use.op_type == "QAttention" else None


def _residual(node: Node, main: Body) -> str:
    """The earlier value that is added to a node's result, after its bias if it has one."""
    name = node.outputs[0]
    for _ in range(2):
        readers = list(main.readers(name))
        if len(readers) != 1 or not readers[0].is_standard("Add") or readers[0].body is not main:
            break
        other = readers[0].inputs[readers[0].inputs[0] == name]
        producer = main.definitions.get(other)
        if producer is not None and not producer.is_standard("Constant"):
            return other if producer.index < node.index and not main.early_reads else ""
        name = readers[0].outputs[0]
    return ""

"""`quantize=dynamic` and `quantize=qdq`: 8-bit weights and activations in products."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxforge.architectures.forms.rewriting import Rewrite, row_bands
from onnxforge.model import Model
from onnxforge.model.outline import Body, Node
from onnxforge.tensors.dtypes import dtype_of

#: The operators whose operands and results `quantize=qdq` quantizes, and their weight's axis of
#: output channels.
CHANNEL_AXES = {"MatMul": 1, "Conv": 0, "ConvTranspose": 1}

_FEW_VALUES = 256

ValueRanges = Mapping[str, tuple[float, float]]
"""The least and the greatest item that each value was seen to have."""


class _Quantized(NamedTuple):
    """The names of a quantized tensor's three parts."""

    levels: str
    scale: str
    zero_point: str


def quantize_dynamic(model: Model, dtype: np.dtype[Any]) -> bool:
    """Use MatMulInteger and ConvInteger. Returns whether any weight was quantized."""
    rewrite = Rewrite(model)
    dynamic = _DynamicQuantizer(rewrite, dtype)
    for node in rewrite.nodes:
        if node.op_type in ("MatMul", "Conv") and _has_weight(rewrite, node):
            dynamic.product(node)
        elif node.is_standard("Gather") and dynamic.is_table(node.inputs[0]):
            dynamic.lookup(node)
    rewrite.finish()
    return bool(dynamic.weights)


class _DynamicQuantizer:
    """The integer operators give float32, so a model of another dtype casts around them."""

    def __init__(self, rewrite: Rewrite, dtype: np.dtype[Any]) -> None:
        self.rewrite = rewrite
        self.dtype = dtype
        self.weights: dict[str, _Quantized] = {}
        self._activations: dict[tuple[Body, str], _Quantized] = {}
        self._read_whole = {
            name for node in rewrite.nodes if node.op_type != "Gather" for name in node.inputs
        }

    def is_table(self, name: str) -> bool:
        """Whether this is a matrix of floats that is only looked up in: no tied embedding."""
        tensor = self.rewrite.stored.get(name)
        if tensor is None or name in self._read_whole:
            return False
        return len(tensor.dims) == 2 and dtype_of(tensor.data_type).numpy == self.dtype

    def lookup(self, node: Node) -> None:
        """Gather from a uint8 table, and dequantize only the rows that were found."""
        rewrite, name = self.rewrite, node.inputs[0]
        if name not in self.weights:
            bounds = np.array(
                [(band.min(), band.max()) for band in row_bands(rewrite.weight(name))]
            )
            scale, zero = _affine(bounds.min(), bounds.max(), np.uint8, np.dtype(np.float32))
            self.weights[name] = _store_weight(rewrite, name, 0, scale, zero)
        table, result = self.weights[name], node.outputs[0]
        inputs = [table.levels, node.inputs[1]]
        rows = rewrite.compute(node, "Gather", inputs, f"{result}_quantized", **_attributes(node))
        self._replace(node, "DequantizeLinear", [rows, table.scale, table.zero_point])

    def product(self, node: Node) -> None:
        """Multiply in integers, and scale the result."""
        rewrite, name, result = self.rewrite, node.inputs[1], node.outputs[0]
        is_conv = node.op_type == "Conv"
        per_channel = [-1, *[1] * (len(rewrite.stored[name].dims) - 2)]
        if name not in self.weights:
            axis = CHANNEL_AXES[node.op_type]
            scale = _channel_scales(rewrite, name, axis, np.dtype(np.float32))
            # Most runtimes have ConvInteger only for uint8, and with one zero point.
            zero = np.array(128, np.uint8) if is_conv else np.zeros(len(scale), np.int8)
            self.weights[name] = _store_weight(
                rewrite, name, axis, scale.reshape(per_channel), zero
            )
        x, weight = self._activation(node), self.weights[name]
        inputs = [x.levels, weight.levels, x.zero_point, weight.zero_point]
        operator = f"{node.op_type}Integer"
        sums = rewrite.compute(node, operator, inputs, f"{result}_quantized", **_attributes(node))
        floats = rewrite.compute(node, "Cast", [sums], f"{result}_sums", to=TensorProto.FLOAT)
        scales = rewrite.compute(node, "Mul", [x.scale, weight.scale], f"{result}_scales")
        if len(node.inputs) < 3:
            self._replace(node, "Mul", [floats, scales])
            return
        bias = rewrite.weight(node.inputs[2]).to_array().astype(np.float32).reshape(per_channel)
        scaled = rewrite.compute(node, "Mul", [floats, scales], f"{result}_scaled")
        self._replace(node, "Add", [scaled, rewrite.store(f"{node.inputs[2]}_reshaped", bias)])

    def _activation(self, node: Node) -> _Quantized:
        rewrite, x = self.rewrite, node.inputs[0]
        if (node.body, x) not in self._activations:
            wide = x
            if self.dtype != np.float32:
                wide = rewrite.compute(node, "Cast", [x], f"{x}_float", to=TensorProto.FLOAT)
            names = [
                rewrite.edits.fresh_name(f"{x}_{part}")
                for part in ("quantized", "scale", "zero_point")
            ]
            rewrite.add(node, "DynamicQuantizeLinear", [wide], names)
            self._activations[node.body, x] = _Quantized(*names)
        return self._activations[node.body, x]

    def _replace(self, node: Node, op_type: str, inputs: list[str]) -> None:
        """Have a node that gives float32 stand for `node`."""
        self.rewrite.edits.remove(node)
        if self.dtype == np.float32:
            self.rewrite.add(node, op_type, inputs, node.outputs)
        else:
            wide = self.rewrite.compute(node, op_type, inputs, f"{node.outputs[0]}_float")
            self.rewrite.add(node, "Cast", [wide], node.outputs, to=dtype_of(self.dtype).number)


def quantize_qdq(model: Model, dtype: np.dtype[Any], ranges: ValueRanges) -> bool:
    """Put int8 pairs around each product that has ranges. Returns whether there was any."""
    rewrite = Rewrite(model)
    static = _StaticQuantizer(rewrite, dtype, ranges)
    products = [n for n in rewrite.nodes if n.op_type in CHANNEL_AXES and n.outputs[0] in ranges]
    for node in products:
        static.product(node)
    rewrite.finish()
    return bool(products)


class _StaticQuantizer:
    def __init__(self, rewrite: Rewrite, dtype: np.dtype[Any], ranges: ValueRanges) -> None:
        self.rewrite = rewrite
        self.dtype = dtype
        self.ranges = ranges
        self._weights: dict[str, _Quantized] = {}
        self._scales: dict[str, NDArray[Any]] = {}
        self._dequantized: dict[tuple[Body, str], str] = {}

    def product(self, node: Node) -> None:
        """Quantize the operands, the bias and the result of one node."""
        rewrite, fresh = self.rewrite, self.rewrite.edits.fresh_name
        for position, name in enumerate(node.inputs[:2]):
            if (node.body, name) not in self._dequantized:
                result = self._dequantized[node.body, name] = fresh(f"{name}_dequantized")
                if position == 1 and _has_weight(rewrite, node):
                    self._weight(node, name, result)
                else:
                    self._pair(node, name, name, result)
            rewrite.edits.set_input(node, position, self._dequantized[node.body, name])
        if node.op_type == "Conv" and len(node.inputs) > 2 and self.dtype == np.float32:
            self._bias(node)
        result = self._dequantized[node.body, node.outputs[0]] = node.outputs[0]
        node.proto.output[0] = fresh(f"{result}_float")
        self._pair(node, result, node.proto.output[0], result, after=True)

    def _pair(self, node: Node, name: str, source: str, result: str, after: bool = False) -> None:
        rewrite = self.rewrite
        self._scales[name], zero = _affine(*self.ranges[name], np.int8, self.dtype)
        scale = rewrite.store(f"{name}_scale", self._scales[name])
        rest = [scale, rewrite.store(f"{name}_zero_point", zero)]
        levels = rewrite.compute(
            node, "QuantizeLinear", [source, *rest], f"{name}_quantized", after=after
        )
        rewrite.add(node, "DequantizeLinear", [levels, *rest], [result], after=after)

    def _weight(self, node: Node, name: str, result: str) -> None:
        axis = CHANNEL_AXES[node.op_type]
        if name not in self._weights:
            scale = self._scales[name] = _channel_scales(self.rewrite, name, axis, self.dtype)
            zero = np.zeros(len(scale), np.int8)
            self._weights[name] = _store_weight(self.rewrite, name, axis, scale, zero)
        self.rewrite.add(node, "DequantizeLinear", [*self._weights[name]], [result], axis=axis)

    def _bias(self, node: Node) -> None:
        """Store it as int32, in the steps of the products that it is added to, if it fits."""
        rewrite, (x, weight, name) = self.rewrite, node.inputs
        scale = self._scales[x] * self._scales[weight]
        with np.errstate(all="ignore"):
            levels = np.rint(rewrite.weight(name).to_array() / scale.astype(np.float64))
        if scale.ndim and (np.abs(levels) < 2**31).all():
            inputs = [
                rewrite.store(f"{name}_quantized", levels.astype(np.int32)),
                rewrite.store(f"{name}_scale", scale),
                rewrite.store(f"{name}_zero_point", np.zeros(len(scale), np.int32)),
            ]
            bias = rewrite.compute(node, "DequantizeLinear", inputs, f"{name}_dequantized", axis=0)
            rewrite.edits.set_input(node, 2, bias)


def _has_weight(rewrite: Rewrite, node: Node) -> bool:
    tensor = rewrite.stored.get(node.inputs[1])
    return tensor is not None and (node.op_type != "MatMul" or len(tensor.dims) == 2)


def _attributes(node: Node) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attributes}


def _affine(
    low: float, high: float, levels: type[np.integer[Any]], dtype: np.dtype[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scale and the zero point that cover a range, and zero."""
    low, high = min(float(low), 0.0), max(float(high), 0.0)
    scale = _usable(np.array((high - low) / 255), dtype)
    return scale, np.array(np.iinfo(levels).min + min(round(-low / float(scale)), 255), levels)


def _channel_scales(rewrite: Rewrite, name: str, axis: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """For each channel along `axis`, which is 0 or 1: a scale that brings its peak to about 127."""
    weight = rewrite.weight(name)
    if axis == 0:
        peaks = np.concatenate([np.abs(band).max(axis=1) for band in row_bands(weight)])
    else:
        peaks = np.zeros(weight.shape[1], np.float32)
        for band in row_bands(weight):
            peaks = np.maximum(peaks, np.abs(band).reshape(len(band), len(peaks), -1).max((0, 2)))
    if weight.count > _FEW_VALUES * len(peaks):
        return _usable(peaks / 127, dtype)
    # With few values, one of the slightly larger scales fits clearly better.
    scales = np.stack([_usable(peaks / np.float32(127 - step / 2), dtype) for step in range(8)])
    values = np.moveaxis(weight.to_array().astype(np.float32), axis, -1).reshape(-1, len(peaks))
    errors = [
        ((np.rint(values / scale) * scale - values) ** 2).sum(axis=0, dtype=np.float64)
        for scale in scales.astype(np.float32)
    ]
    return np.asarray(scales[np.argmin(errors, axis=0), np.arange(len(peaks))])


def _usable(scale: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A scale in `dtype`, where one that rounds to zero would divide by zero."""
    rounded = scale.astype(dtype)
    return np.where(rounded > 0, rounded, np.ones((), dtype))


def _store_weight(
    rewrite: Rewrite, name: str, axis: int, scale: NDArray[Any], zero: NDArray[Any]
) -> _Quantized:
    """Add a weight's levels, with one scale or one for each channel. They share a zero point."""
    weight, limits = rewrite.weight(name), np.iinfo(zero.dtype)
    channels = np.broadcast_to(scale.astype(np.float32).ravel(), weight.shape[axis])

    def levels() -> Iterator[NDArray[Any]]:
        first = 0
        for band in row_bands(weight):
            if axis == 0:
                steps = band / channels[first : first + len(band), None]
            else:
                steps = band.reshape(len(band), len(channels), -1) / channels[:, None]
            first += len(band)
            yield (np.rint(steps) + zero.flat[0]).clip(limits.min, limits.max).astype(zero.dtype)

    return _Quantized(
        rewrite.stream(f"{name}_quantized", zero.dtype, weight.shape, levels),
        rewrite.store(f"{name}_scale", scale),
        rewrite.store(f"{name}_zero_point", zero),
    )

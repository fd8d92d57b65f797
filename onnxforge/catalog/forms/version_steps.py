"""For each version of an operator whose definition changed: when a node can do without it.

A rule is filed under that version. It edits the node to suit the version before, or raises
`NotLowerableError` with what only the newer one has. After it, attributes and operands that are new
must be absent or at their defaults. A changed version with no rule is never lowered.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx import NodeProto, TensorProto, helper

from onnxforge.inference import UNKNOWN, ValueFacts
from onnxforge.model.edits import remove_entries
from onnxforge.operators import OperatorTable
from onnxforge.tensors.dtypes import DTYPES


class NotLowerableError(Exception):
    """A node needs the newer version of its operator."""


@dataclass(frozen=True)
class LoweredNode:
    """A node on its way to an older opset, with what is known of its inputs."""

    proto: NodeProto
    inputs: Sequence[ValueFacts]

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute's value, with text decoded."""
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def drop(self, name: str) -> None:
        """Remove an attribute."""
        remove_entries(self.proto.attribute, lambda attribute: attribute.name == name)

    def put(self, name: str, value: Any) -> None:
        """Set an attribute."""
        self.drop(name)
        self.proto.attribute.append(helper.make_attribute(name, value))

    def input(self, position: int) -> ValueFacts:
        """Return what is known of an input."""
        return self.inputs[position] if position < len(self.inputs) else UNKNOWN

    def take_constant(self, position: int, name: str) -> list[int]:
        """Remove the last input, and return its integers: none if it is omitted."""
        if not any(self.proto.input[position:]):
            return []
        facts = self.input(position)
        items = () if facts.shape == (0,) else facts.contents
        if items is None or not all(isinstance(item, int) for item in items):
            raise NotLowerableError(f"{name} as an input; constant_operands=true fixes its value")
        del self.proto.input[position:]
        return [item for item in items if isinstance(item, int)]

    def kind(self, position: int) -> str | None:
        """Return the kind of an input's dtype, such as "float"."""
        dtype = DTYPES.get(self.input(position).dtype)
        return None if dtype is None else dtype.kind


VersionStep: TypeAlias = Callable[[LoweredNode], None]
STEPS: OperatorTable[VersionStep] = OperatorTable()


def _step(versions: str) -> Callable[[VersionStep], VersionStep]:
    def register(rule: VersionStep) -> VersionStep:
        for entry in versions.split():
            name, version = entry.split("-")
            STEPS.add(name, rule, since=int(version), until=int(version))
        return rule

    return register


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotLowerableError(otherwise)


@_step("""
    Add-14 Sub-14 Mul-14 Div-14 BatchNormalization-15 DequantizeLinear-19 DequantizeLinear-21
    DequantizeLinear-23 Dropout-22 EyeLike-22 GRU-14 GatherND-29 LSTM-14 LSTM-22 Loop-16
    OptionalGetElement-18 OptionalHasElement-18 Pad-18 QuantizeLinear-23 QuantizeLinear-24
    QuantizeLinear-25 QuantizeLinear-28 RNN-14 ReduceMax-20 ReduceMin-20 Reshape-14 Resize-18
    ScatterElements-16 ScatterND-16 Shape-15 SpaceToDepth-28 Squeeze-23 Transpose-21 Transpose-25
    Unsqueeze-23 Abs-13
""")
def _additions_only(node: LoweredNode) -> None:
    """The text was reworded, or describes only new types, attributes and operands."""


@_step("Cast-19 CastLike-19 QuantizeLinear-19")
def _saturate(node: LoweredNode) -> None:
    node.drop("saturate")  # It concerns only float8, which the older version refuses.


@_step("Cast-24 CastLike-24")
def _round_mode(node: LoweredNode) -> None:
    node.drop("round_mode")  # It concerns only float8e8m0, likewise.
    target = node.get("to") or node.input(1).dtype
    # Before 24, saturation makes NaN of an infinity in these types.
    changed = (0, TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)
    _require(target not in changed or not node.get("saturate", 1), "this saturation of infinity")


@_step("QuantizeLinear-21")
def _output_dtype(node: LoweredNode) -> None:
    if node.get("output_dtype") == (node.input(2).dtype or TensorProto.UINT8):
        node.drop("output_dtype")


@_step("Range-27")
def _stash_type(node: LoweredNode) -> None:
    node.drop("stash_type")  # It concerns only the 16-bit floats, which the older version refuses.


@_step("BatchNormalization-14")
def _inference_only(node: LoweredNode) -> None:
    _require(not any(node.proto.output[1:]), "these statistics as outputs")


@_step("AveragePool-19 LpPool-18")
def _dilations(node: LoweredNode) -> None:
    is_automatic = node.get("auto_pad", "NOTSET") != "NOTSET"
    _require(not (is_automatic and node.get("ceil_mode")), "ceil_mode with auto_pad")
    if set(node.get("dilations", ())) == {1}:
        node.drop("dilations")


@_step("AveragePool-22 MaxPool-22")
def _no_window_in_the_padding(node: LoweredNode) -> None:
    """From 22 on, a window that would start in the padding at the end is left out."""
    kernel = node.get("kernel_shape")
    rank = len(kernel)
    if node.get("auto_pad", "NOTSET") != "NOTSET":
        _require(not node.get("ceil_mode"), "ceil_mode with auto_pad")
        return
    pads, shape = node.get("pads", [0] * 2 * rank), node.input(0).shape
    for axis in range(rank):
        size = shape[2 + axis] if shape else None
        if not isinstance(size, int):
            raise NotLowerableError("a rule for the last window, and the size is not known")
        stride = node.get("strides", [1] * rank)[axis]
        span = (kernel[axis] - 1) * node.get("dilations", [1] * rank)[axis] + 1
        room = size + pads[axis] + pads[rank + axis] - span
        last = -(-room // stride) if node.get("ceil_mode") else room // stride
        _require(last * stride < size + pads[axis], "the rule that drops a window in the padding")


@_step("""
    ReduceL1-18 ReduceL2-18 ReduceLogSum-18 ReduceLogSumExp-18 ReduceMax-18 ReduceMean-18
    ReduceMin-18 ReduceProd-18 ReduceSum-13 ReduceSumSquare-18
""")
def _reduction_axes(node: LoweredNode) -> None:
    if axes := node.take_constant(1, "axes"):
        node.put("axes", axes)
        node.drop("noop_with_empty_axes")


@_step("Squeeze-13 Unsqueeze-13")
def _axes(node: LoweredNode) -> None:
    if any(node.proto.input[1:]):
        axes = node.take_constant(1, "axes")
        _require(axes, "an empty list of axes")
        node.put("axes", axes)


@_step("Split-13")
def _split_sizes(node: LoweredNode) -> None:
    if sizes := node.take_constant(1, "split"):
        node.put("split", sizes)


@_step("Split-18")
def _equal_parts(node: LoweredNode) -> None:
    if parts := node.get("num_outputs"):
        shape = node.input(0).shape
        size = shape[node.get("axis", 0)] if shape else None
        _require(isinstance(size, int) and size % parts == 0, "parts that may be unequal")
        node.drop("num_outputs")


@_step("Softmax-13 LogSoftmax-13 Hardmax-13")
def _last_axis(node: LoweredNode) -> None:
    """Before 13 these work on all the axes from `axis` on, taken as one."""
    axis, shape = node.get("axis", -1), node.input(0).shape
    _require(axis == -1 or (shape and axis == len(shape) - 1), "an axis before the last by itself")
    node.put("axis", axis)


@_step("DFT-20")
def _dft_axis(node: LoweredNode) -> None:
    _require(not (node.get("inverse") and node.get("onesided")), "a one-sided inverse")
    [axis] = node.take_constant(2, "axis") or [-2]
    shape = node.input(0).shape
    _require(shape, "an axis of a tensor of unknown rank")
    node.put("axis", axis % len(shape or ()))


@_step("Gemm-29")
def _matrices(node: LoweredNode) -> None:
    _require(len(node.input(0).shape or ()) == 2, "an A of another rank than 2")
    has_c = any(node.proto.input[2:])
    _require(node.get("beta", 1.0) or not has_c, "the rule that beta=0 hides a NaN in C")


@_step("GridSample-20")
def _grid_modes(node: LoweredNode) -> None:
    _require(len(node.input(0).shape or ()) == 4, "other than two spatial axes")
    if (mode := node.get("mode")) in ("linear", "cubic"):
        node.put("mode", f"bi{mode}")


@_step("Mod-28")
def _remainders(node: LoweredNode) -> None:
    kinds = ("float",) if node.get("fmod") else ("int", "uint")
    _require(node.kind(0) in kinds, "this fmod for this dtype")


@_step("Pad-19")
def _pad_modes(node: LoweredNode) -> None:
    _require(node.get("mode") != "wrap", "the mode wrap")


@_step("Resize-19")
def _resize_modes(node: LoweredNode) -> None:
    mode = node.get("coordinate_transformation_mode")
    _require(mode != "half_pixel_symmetric", "the mode half_pixel_symmetric")


@_step("RoiAlign-16")
def _roi_coordinates(node: LoweredNode) -> None:
    mode = node.get("coordinate_transformation_mode")
    _require(mode == "output_half_pixel", "the mode half_pixel")
    node.drop("coordinate_transformation_mode")


@_step("ScatterElements-18 ScatterND-18")
def _scatter_extremes(node: LoweredNode) -> None:
    _require(node.get("reduction") not in ("max", "min"), "the reductions max and min")


@_step("ScatterElements-29 ScatterND-29")
def _scatter_mean(node: LoweredNode) -> None:
    reduction = node.get("reduction", "none")
    _require(reduction in ("none", "add", "mul", "max", "min"), f"the reduction {reduction}")
    if node.proto.op_type == "ScatterND":
        depth = (node.input(1).shape or (0,))[-1]
        _require(isinstance(depth, int) and depth, "indices with no coordinate")

"""Normalization layers."""

from onnx import TensorProto

from onnxforge.inference.attribute_values import POSITIVE, ElementType, numbers
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import axes_of, input_shape, like_input, rank_at_least
from onnxforge.inference.rows import Holds, Let, Shapes

_BATCH_STATISTICS = ("scale", "B", "mean", "var", "input_mean", "input_var")
define(
    "BatchNormalization",
    Let(channels="X[1] if len(X) > 1 else 1", per_channel="not has(spatial) or spatial != 0"),
    Shapes(when="per_channel", **dict.fromkeys(_BATCH_STATISTICS, "[channels]")),
    Shapes(when="opset >= 7 and not per_channel", **dict.fromkeys(_BATCH_STATISTICS, "[*X[1:]]")),
    shape=input_shape,
    recover=like_input,
    reads_contents="never",
    one_or_all_outputs=True,
)
define(
    "InstanceNormalization",
    Shapes(input="[batch, channels, *spatial]", scale="[channels]", B="[channels]"),
    shape=input_shape,
    recover=like_input,
)
define(
    "GroupNormalization",
    Shapes(X="[batch, channels, *spatial]"),
    Holds("channels % num_groups == 0", "{channels} channels do not divide into the groups"),
    Shapes(scale="[channels]", bias="[channels]"),
    attributes={"num_groups": POSITIVE, "stash_type": ElementType()},
    shape=input_shape,
    recover=like_input,
)
define(
    "LayerNormalization",
    axes_of("X"),
    Shapes(Scale="~[*X]", B="~[*X]"),
    attributes={"stash_type": ElementType()},
    shape=input_shape,  # for onnxruntime's operator of this name, before opset 17
    recover=like_input,
    takes_any_attribute=True,
)
define(
    "RMSNormalization",
    axes_of("X"),
    Shapes(scale="~[*X]"),
    attributes={"stash_type": ElementType()},
)
define("LpNormalization", axes_of("input"), attributes={"p": numbers(1, 2)}, recover=like_input)
# onnx forgets the default of axes, and its definition adds a float32 to any other type.
define(
    "MeanVarianceNormalization",
    axes_of("X", "axes"),
    shape=input_shape,
    bypasses_onnx=lambda call: not call.has("axes") or call.input(0).dtype != TensorProto.FLOAT,
)
define("LRN", rank_at_least(2, "X"), attributes={"size": POSITIVE}, recover=like_input)

"""The table of weight roles: what each operator does with each of its inputs.

Stripping, restoring and pruning know nothing else about operators.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace


class Role(enum.Flag):
    """What a value is used for. The members are in order of precedence."""

    ZERO_POINT = enum.auto()
    SCALE = enum.auto()  # of a quantized tensor
    VARIANCE = enum.auto()  # or anything else that is divided by, or whose root is taken
    MATRIX = enum.auto()
    KERNEL = enum.auto()
    RECURRENT = enum.auto()
    NORMALISATION = enum.auto()  # the gain of a normalisation layer
    BIAS = enum.auto()
    SLOPE = enum.auto()
    QUANTIZED = enum.auto()  # packed or quantized values whose layout we do not follow
    EMBEDDING = enum.auto()
    FACTOR = enum.auto()
    OFFSET = enum.auto()
    EXPONENT = enum.auto()  # of Exp
    POWER = enum.auto()  # what Pow raises to
    CUSTOM = enum.auto()  # read by an operator that the table does not know
    OTHER = enum.auto()
    STRUCTURE = enum.auto()  # shapes, axes, indices, conditions, limits

    @property
    def label(self) -> str:
        """The name of a single role in reports."""
        return str(self.name).lower().replace("_", " ")


NO_ROLE = Role(0)

#: The roles that only a parameter of a layer has.
LAYER_ROLES = (
    Role.MATRIX
    | Role.KERNEL
    | Role.RECURRENT
    | Role.NORMALISATION
    | Role.BIAS
    | Role.SLOPE
    | Role.QUANTIZED
)
QUANTIZATION_ROLES = Role.ZERO_POINT | Role.SCALE
#: The roles in which whole numbers were chosen and not learned, and no others may do.
SETTING_ROLES = Role.STRUCTURE | Role.POWER


@functools.cache
def leading_role(roles: Role) -> Role:
    """The one of several roles that takes precedence."""
    return next(iter(roles), Role.OTHER)


class Flow(enum.Enum):
    """How the values of an input reach the operator's outputs."""

    NONE = enum.auto()  # they are consumed
    UNREAD = enum.auto()  # only the shape or the type is looked at
    SAME = enum.auto()  # each keeps its place
    TRANSPOSED = enum.auto()
    QUANTIZED = enum.auto()
    DEQUANTIZED = enum.auto()
    MOVED = enum.auto()  # they are rearranged or selected, so the axes are lost
    SHIFTED = enum.auto()  # they are added to, multiplied or unpacked, each by itself


@dataclass(frozen=True)
class Operand:
    """One input of an operator.

    Negative axes count from the end. `zero_point` and `scale` are the positions of the inputs
    that quantize this one, and `channel_axis` is the axis along which they run as vectors.
    """

    role: Role = NO_ROLE
    flow: Flow = Flow.NONE
    summed_axis: int | None = None
    transposed_by: str | None = None  # the attribute that swaps the last two axes
    zero_point: int | None = None
    scale: int | None = None
    channel_axis: int = 0
    rotated_by: str | None = None  # the attribute that first moves axis 0 to the second last place


@dataclass(frozen=True)
class Operator:
    """The inputs of an operator by position, and the attributes that hold learned values."""

    operands: tuple[Operand, ...]
    rest: Operand = Operand(Role.OTHER)
    attributes: Mapping[str, Role] = field(default_factory=dict)

    def operand(self, position: int) -> Operand:
        """The input at a position."""
        return self.operands[position] if position < len(self.operands) else self.rest


DATA = Operand(Role.OTHER)
SAME = Operand(flow=Flow.SAME)
MOVED = Operand(flow=Flow.MOVED)
_UNREAD = Operand(flow=Flow.UNREAD)
_FIXED = Operand(Role.STRUCTURE)
_BIAS = Operand(Role.BIAS)
_NORM = Operand(Role.NORMALISATION)
_POSITIVE = Operand(Role.VARIANCE)
_SCALE = Operand(Role.SCALE)
_ZERO = Operand(Role.ZERO_POINT)
_PACKED = Operand(Role.QUANTIZED)
_RECURRENT = Operand(Role.RECURRENT)
_TABLE = Operand(Role.EMBEDDING, Flow.MOVED)
_FACTOR = Operand(Role.FACTOR, Flow.SHIFTED)
_OFFSET = Operand(Role.OFFSET, Flow.SHIFTED)


def _left(flag: str | None = None, zero: int | None = None, scale: int | None = None) -> Operand:
    return Operand(Role.MATRIX, Flow.NONE, -1, flag, zero, scale, channel_axis=-2)


def _right(flag: str | None = None, zero: int | None = None, scale: int | None = None) -> Operand:
    return Operand(Role.MATRIX, Flow.NONE, -2, flag, zero, scale, channel_axis=-1)


def _kernel(zero: int | None = None, scale: int | None = None) -> Operand:
    return Operand(Role.KERNEL, summed_axis=1, zero_point=zero, scale=scale)


def _row(*operands: Operand, rest: Operand = DATA) -> Operator:
    return Operator(operands, rest)


def _learned_attributes(**names: str) -> Operator:
    """A row from the names of attributes, by role. Some have a twin that holds a tensor."""
    roles = {name: Role[role.upper()] for role in names for name in names[role].split()}
    return Operator((), attributes=roles | {f"{name}_as_tensor": roles[name] for name in roles})


_GEMM = _row(_left("transA"), _right("transB"), _BIAS)
_CONV = _row(DATA, _kernel(), _BIAS)
_REORDERED_CONV = _row(DATA, Operand(Role.KERNEL), _BIAS)  # axis 1 is not its input channels
_QUANTIZE = _row(Operand(flow=Flow.QUANTIZED, scale=1, zero_point=2), _SCALE, _ZERO)
_DEQUANTIZE = _row(Operand(flow=Flow.DEQUANTIZED, scale=1, zero_point=2), _SCALE, _ZERO)
_QLINEAR_CONV = _row(DATA, _SCALE, _ZERO, _kernel(5, 4), _SCALE, _ZERO, _SCALE, _ZERO, _BIAS)

# Operators that share a row are named in one string.
_STANDARD = {
    "MatMul": _row(_left(), _right()),
    "Gemm": _GEMM,
    "MatMulInteger": _row(_left(zero=2), _right(zero=3), _ZERO, _ZERO),
    "QLinearMatMul": _row(
        _left(zero=2, scale=1), _SCALE, _ZERO, _right(zero=5, scale=4), _SCALE, _ZERO, _SCALE, _ZERO
    ),
    "Conv": _CONV,
    "ConvInteger": _row(DATA, _kernel(zero=3), _ZERO, _ZERO),
    "QLinearConv": _QLINEAR_CONV,
    "GroupedMatMul": _row(_left(), _right("transB"), _FIXED, _BIAS),
    "ConvTranspose CausalConvWithState": _REORDERED_CONV,
    "DeformConv": _row(DATA, Operand(Role.KERNEL), DATA, _BIAS),
    "Einsum": _row(rest=Operand(Role.MATRIX)),
    "RNN GRU LSTM": _row(DATA, _RECURRENT, _RECURRENT, _BIAS, _FIXED, DATA, DATA, _BIAS),
    "BatchNormalization": _row(DATA, _NORM, _BIAS, _BIAS, _POSITIVE),
    "LayerNormalization InstanceNormalization GroupNormalization RMSNormalization "
    "SimplifiedLayerNormalization": _row(DATA, _NORM, _BIAS),
    "PRelu": _row(DATA, Operand(Role.SLOPE)),
    "Identity Cast": _row(SAME),
    "CastLike": _row(SAME, _UNREAD),
    "Transpose": _row(Operand(flow=Flow.TRANSPOSED)),
    "QuantizeLinear": _QUANTIZE,
    "DequantizeLinear": _DEQUANTIZE,
    "Shape Size EyeLike RandomNormalLike RandomUniformLike": _row(_UNREAD),
    "Gather GatherElements GatherND": _row(_TABLE, _FIXED),
    "Reshape Flatten Squeeze Unsqueeze Expand Tile Slice Split Pad Trilu Compress Dropout "
    "DepthToSpace SpaceToDepth CenterCropPad ReverseSequence SplitToSequence SequenceAt "
    "SequenceErase ConcatFromSequence Optional OptionalGetElement "
    "BitCast": _row(MOVED, rest=_FIXED),
    "Concat SequenceConstruct": _row(rest=MOVED),
    "SequenceInsert": _row(MOVED, MOVED, _FIXED),
    "Where": _row(_FIXED, MOVED, MOVED),
    "Scatter ScatterElements ScatterND": _row(MOVED, _FIXED, MOVED),
    "Add Sum": _row(rest=_OFFSET),
    "Sub": _row(_OFFSET, Operand(Role.OFFSET)),
    "Mul": _row(rest=_FACTOR),
    "Div": _row(_FACTOR, _POSITIVE),
    "Sqrt Log Reciprocal": _row(_POSITIVE),
    "Exp": _row(Operand(Role.EXPONENT)),
    "Pow": _row(DATA, Operand(Role.POWER)),
    "Mod": _row(Operand(Role.OTHER, Flow.SHIFTED), _FIXED),
    "Unpack": _row(Operand(Role.CUSTOM, Flow.MOVED), _FIXED),
    "BitShift BitwiseAnd": _row(Operand(Role.CUSTOM, Flow.SHIFTED), _FIXED),
    "Resize Upsample Clip TopK CumSum CumProd DFT STFT Col2Im MaxRoiPool MaxUnpool AffineGrid "
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare": _row(DATA, rest=_FIXED),
    "NonMaxSuppression RoiAlign": _row(DATA, DATA, rest=_FIXED),
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": _row(DATA, _FIXED),
    "Attention": _row(DATA, DATA, DATA, Operand(Role.OFFSET), DATA, DATA, _FIXED),
    "ConstantOfShape Range OneHot NonZero Not And Or Xor If MelWeightMatrix HannWindow "
    "HammingWindow BlackmanWindow": _row(rest=_FIXED),
    "TfIdfVectorizer": _learned_attributes(normalisation="weights"),
    # What these pass to their bodies is linked when the bodies are read.
    "Loop": _row(_FIXED, _FIXED, rest=_UNREAD),
    "Scan SequenceMap": _row(rest=_UNREAD),
}

_ML = {
    "LinearClassifier LinearRegressor": _learned_attributes(
        matrix="coefficients", bias="intercepts"
    ),
    "SVMClassifier SVMRegressor": _learned_attributes(
        matrix="coefficients support_vectors", bias="rho prob_a prob_b"
    ),
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor": _learned_attributes(
        matrix="class_weights target_weights leaf_weights",
        bias="nodes_values nodes_splits base_values",
        factor="nodes_hitrates",
    ),
    "Scaler": _learned_attributes(normalisation="scale", bias="offset"),
    "Imputer": _learned_attributes(bias="imputed_value_floats"),
    "LabelEncoder": _learned_attributes(embedding="values_floats values_tensor"),
    "ArrayFeatureExtractor": _row(_TABLE, _FIXED),
}

_ONNXRUNTIME = {
    "QuantizeLinear": _QUANTIZE,
    "DequantizeLinear": _DEQUANTIZE,
    "FusedConv": _CONV,
    "QLinearConv": _QLINEAR_CONV,
    "FusedGemm": _GEMM,
    "FusedMatMul": _row(
        replace(_left("transA"), rotated_by="transBatchA"),
        replace(_right("transB"), rotated_by="transBatchB"),
    ),
    "QGemm": _row(
        _left("transA", 2, 1), _SCALE, _ZERO, _right("transB", 5, 4), _SCALE, _ZERO, _BIAS,
        _SCALE, _ZERO,
    ),
    "DynamicQuantizeMatMul": _row(DATA, _right(zero=3, scale=2), _SCALE, _ZERO, _BIAS),
    "MatMulIntegerToFloat": _row(
        _left(zero=4, scale=2), _right(zero=5, scale=3), _SCALE, _SCALE, _ZERO, _ZERO, _BIAS
    ),
    # Its zero points are packed like its weights.
    "MatMulNBits": _row(DATA, _PACKED, _SCALE, _PACKED, _FIXED, _BIAS),
    "GatherBlockQuantized": _row(_PACKED, _FIXED, _SCALE, _PACKED),
    "DynamicQuantizeLSTM": _row(
        DATA, _PACKED, _PACKED, _BIAS, _FIXED, DATA, DATA, _BIAS, _SCALE, _ZERO, _SCALE, _ZERO
    ),
    "Attention": _row(DATA, Operand(Role.MATRIX), _BIAS, _FIXED),
    "QAttention": _row(DATA, _PACKED, _BIAS, _SCALE, _SCALE, _FIXED, _ZERO, _ZERO),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": _row(DATA, DATA, _NORM, rest=_BIAS),
    "EmbedLayerNormalization": _row(
        _FIXED, _FIXED, *[Operand(Role.EMBEDDING)] * 3, _NORM, _BIAS, rest=_FIXED
    ),
    "GroupNorm": _row(DATA, _NORM, _BIAS),
    "NhwcConv NhwcFusedConv": _REORDERED_CONV,
    "BiasGelu FastGelu": _row(DATA, _BIAS),
}  # fmt: skip

_TENSORRT = {"TRT_FP8QuantizeLinear": _QUANTIZE, "TRT_FP8DequantizeLinear": _DEQUANTIZE}

_DOMAINS = {
    "": _STANDARD | _TENSORRT,
    "ai.onnx.ml": _ML,
    "com.microsoft": _ONNXRUNTIME,
    "com.microsoft.nchwc": {"Conv": _REORDERED_CONV},
    "trt": _TENSORRT,
}

OPERATORS: dict[tuple[str, str], Operator] = {
    (domain, op_type): operator
    for domain, rows in _DOMAINS.items()
    for names, operator in rows.items()
    for op_type in names.split()
}

#: Stands for the standard operators that have no row, such as activations.
PLAIN_OPERATOR = _row()
CUSTOM_OPERATOR = _row(rest=Operand(Role.CUSTOM))

#: Layers that exporters spell as two nodes: (operator, what makes its other input) -> role.
ROLE_BESIDE = {
    ("Add", "MatMul"): Role.BIAS,
    ("Add", "MatMulInteger"): Role.BIAS,
    ("Add", "ConvInteger"): Role.BIAS,
    ("Mul", "DynamicQuantizeLinear"): Role.SCALE,
}

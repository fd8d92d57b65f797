"""The values that attributes may take, which schemas give only in prose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.problems import ATTRIBUTE_VALUE, Problem, listed
from onnxforge.inference.schema_checks import refuse_output_type
from onnxforge.tensors.dtypes import describe_dtype
from onnxforge.wording import suggest

#: The attributes that name the element type of the output.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


@dataclass(frozen=True)
class OneOf:
    """A closed set of values. `since` and `until` are the versions that add or drop one."""

    values: tuple[str | int, ...]
    since: Mapping[str, int]
    until: Mapping[str, int]
    any_case: bool

    def fault(self, value: Any, version: int) -> str | None:
        """What is wrong with a value, if anything."""
        valid = [
            choice
            for choice in self.values
            if self.since.get(str(choice), 0) <= version < self.until.get(str(choice), math.inf)
        ]
        if value in valid or (self.any_case and value.lower() in (str(v).lower() for v in valid)):
            return None
        text = f"it must be {listed((repr(choice) for choice in valid if choice != ''), 'or')}"
        if self.since.get(value, 0) > version:
            return f"{text}; opset {self.since[value]} allows it"
        nearest = suggest(value, map(str, valid)) if isinstance(value, str) else ""
        return f"{text}.{nearest}" if nearest else text


@dataclass(frozen=True)
class AtLeast:
    """A lower limit."""

    low: int

    def fault(self, value: Any, version: int) -> str | None:
        """What is wrong with a value, if anything."""
        return None if value >= self.low else f"it must be at least {self.low}"


@dataclass(frozen=True)
class ElementType:
    """The number of an element type. Where it is optional, 0 may stand for the default."""

    optional: bool = False

    def fault(self, value: Any, version: int) -> str | None:
        """What is wrong with a value, if anything."""
        # Cast-1 names its type.
        if isinstance(value, str) or (value == 0 and self.optional):
            return None
        if value and value in TensorProto.DataType.values():
            return None
        return "it must be the number of an element type, such as 1 for float32"


Allowed = OneOf | AtLeast | ElementType


def _words(
    text: str,
    since: Mapping[str, int] | None = None,
    until: Mapping[str, int] | None = None,
    any_case: bool = False,
) -> OneOf:
    since, until = since or {}, until or {}
    return OneOf((*text.split(), *since, *until), since, until, any_case)


def _numbers(*values: int) -> OneOf:
    return OneOf(values, {}, {}, any_case=False)


_FLAG = _numbers(0, 1)
_POSITIVE = AtLeast(1)
_NOT_NEGATIVE = AtLeast(0)
_SCATTER_REDUCTION = _words("none add mul", since={"max": 18, "min": 18, "mean": 29})
_POST_TRANSFORM = _words("NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT")
_POOLS = "AveragePool LpPool MaxPool"
_CONVOLUTIONS = "Conv ConvInteger ConvTranspose DeformConv QLinearConv"

# The operators, the attributes, and what each of them, or each of their items, may be.
_ROWS: tuple[tuple[str, str, Allowed], ...] = (
    # Some exporters write an empty auto_pad, which runtimes read as NOTSET.
    (
        f"{_CONVOLUTIONS} {_POOLS}",
        "auto_pad",
        OneOf(("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""), {}, {}, False),
    ),
    (f"{_CONVOLUTIONS} {_POOLS} MaxUnpool Col2Im", "kernel_shape strides dilations", _POSITIVE),
    (f"{_CONVOLUTIONS} {_POOLS} MaxUnpool Col2Im", "pads output_padding", _NOT_NEGATIVE),
    (_CONVOLUTIONS, "group offset_group", _POSITIVE),
    (_POOLS, "ceil_mode storage_order", _FLAG),
    ("CausalConvWithState", "activation", _words("none silu swish")),
    ("CausalConvWithState", "dilation", _POSITIVE),
    ("RNN LSTM", "direction", _words("forward reverse bidirectional")),
    # GRU-1 misspells its own default.
    ("GRU", "direction", _words("forward reverse bidirectional", until={"foward": 3})),
    ("RNN GRU LSTM", "hidden_size", _POSITIVE),
    ("RNN GRU LSTM", "layout", _FLAG),
    (
        "RNN GRU LSTM",
        "activations",
        _words(
            "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu "
            "Softsign Softplus",
            any_case=True,
        ),
    ),
    ("Attention", "qk_matmul_output_mode", _numbers(0, 1, 2, 3)),
    ("Attention", "q_num_heads kv_num_heads", _NOT_NEGATIVE),
    ("LinearAttention", "q_num_heads kv_num_heads", _POSITIVE),
    ("LinearAttention", "update_rule", _words("linear gated delta gated_delta")),
    ("RotaryEmbedding", "num_heads rotary_embedding_dim", _NOT_NEGATIVE),
    ("GroupNormalization", "num_groups", _POSITIVE),
    ("LpNormalization", "p", _numbers(1, 2)),
    ("LayerNormalization RMSNormalization GroupNormalization", "stash_type", ElementType()),
    ("LRN", "size", _POSITIVE),
    ("Gelu GeGLU", "approximate", _words("none tanh")),
    ("BitShift", "direction", _words("LEFT RIGHT")),
    ("Mod", "fmod", _FLAG),
    ("CumSum CumProd", "exclusive reverse", _FLAG),
    ("Cast BitCast", "to", ElementType()),
    ("Cast CastLike", "round_mode", _words("up down nearest")),
    (
        "Bernoulli EyeLike Multinomial RandomNormal RandomNormalLike RandomUniform "
        "RandomUniformLike SequenceEmpty",
        "dtype",
        ElementType(),
    ),
    ("BlackmanWindow HammingWindow HannWindow MelWeightMatrix", "output_datatype", ElementType()),
    ("QuantizeLinear DequantizeLinear", "output_dtype precision", ElementType(optional=True)),
    ("QuantizeLinear DequantizeLinear", "block_size", _NOT_NEGATIVE),
    ("RandomNormal RandomUniform", "shape", _NOT_NEGATIVE),
    ("Multinomial", "sample_size", _POSITIVE),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "reduction", _words("none sum mean")),
    ("ScatterElements ScatterND", "reduction", _SCATTER_REDUCTION),
    ("TensorScatter", "mode", _words("linear circular")),
    ("GatherND", "batch_dims", _NOT_NEGATIVE),
    ("Pad", "mode", _words("constant reflect edge", since={"wrap": 19})),
    ("Reshape", "allowzero", _FLAG),
    ("DFT STFT", "onesided inverse", _FLAG),
    ("Split", "num_outputs", _POSITIVE),
    ("DepthToSpace SpaceToDepth", "mode", _words("DCR CRD")),
    ("DepthToSpace SpaceToDepth", "blocksize", _POSITIVE),
    ("ReverseSequence", "batch_axis time_axis", _FLAG),
    ("ConcatFromSequence", "new_axis", _FLAG),
    ("Scan", "num_scan_inputs", _POSITIVE),
    ("Scan", "directions scan_input_directions scan_output_directions", _FLAG),
    ("Upsample", "mode", _words("nearest", since={"linear": 7}, until={"bilinear": 7})),
    ("Resize", "mode", _words("nearest linear", since={"cubic": 11})),
    ("Resize", "nearest_mode", _words("round_prefer_floor round_prefer_ceil floor ceil")),
    ("Resize", "keep_aspect_ratio_policy", _words("stretch not_larger not_smaller")),
    (
        "Resize",
        "coordinate_transformation_mode",
        _words(
            "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize",
            since={"half_pixel_symmetric": 19},
            until={"tf_half_pixel_for_nn": 13},
        ),
    ),
    (
        "GridSample",
        "mode",
        _words("nearest", since={"linear": 20, "cubic": 20}, until={"bilinear": 20, "bicubic": 20}),
    ),
    ("GridSample", "padding_mode", _words("zeros border reflection")),
    ("RoiAlign", "mode", _words("avg max")),
    ("RoiAlign", "coordinate_transformation_mode", _words("half_pixel output_half_pixel")),
    ("RoiAlign MaxRoiPool", "output_height output_width pooled_shape", _POSITIVE),
    ("RoiAlign", "sampling_ratio", _NOT_NEGATIVE),
    ("NonMaxSuppression", "center_point_box", _FLAG),
    ("ImageDecoder", "pixel_format", _words("RGB BGR Grayscale")),
    ("StringNormalizer", "case_change_action", _words("LOWER UPPER NONE")),
    ("TfIdfVectorizer", "mode", _words("TF IDF TFIDF")),
    ("TfIdfVectorizer", "min_gram_length max_gram_length", _POSITIVE),
    ("TfIdfVectorizer", "max_skip_count ngram_counts ngram_indexes", _NOT_NEGATIVE),
    ("Momentum", "mode", _words("standard nesterov")),
    ("CastMap", "cast_to", _words("TO_FLOAT TO_STRING TO_INT64")),
    ("CastMap", "map_form", _words("DENSE SPARSE")),
    ("Normalizer", "norm", _words("MAX L1 L2")),
    ("SVMClassifier SVMRegressor", "kernel_type", _words("LINEAR POLY RBF SIGMOID")),
    (
        "LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsembleClassifier "
        "TreeEnsembleRegressor",
        "post_transform",
        _POST_TRANSFORM,
    ),
    (
        "TreeEnsembleClassifier TreeEnsembleRegressor",
        "nodes_modes",
        _words("BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF"),
    ),
    ("TreeEnsembleRegressor", "aggregate_function", _words("AVERAGE SUM MIN MAX")),
    ("TreeEnsemble", "aggregate_function", _numbers(0, 1, 2, 3)),
    ("TreeEnsemble", "post_transform", _numbers(0, 1, 2, 3, 4)),
)

ALLOWED: Mapping[tuple[str, str], Allowed] = {
    (operator, attribute): allowed
    for operators, attributes, allowed in _ROWS
    for operator in operators.split()
    for attribute in attributes.split()
}


def check_attribute_values(call: Call) -> Iterator[Problem]:
    """Each attribute that is of the right type but has a value that means nothing."""
    for name in call.given:
        allowed, value = ALLOWED.get((call.operator.name, name)), call.attributes[name]
        if allowed is None or value is None:
            continue
        for item in dict.fromkeys(value) if isinstance(value, tuple) else [value]:
            if fault := allowed.fault(item, call.operator.since):
                which = f", which has {item!r}" if isinstance(value, tuple) else ""
                yield Problem(ATTRIBUTE_VALUE, f"attribute {call.quote(name)}{which}: {fault}")
                break
        else:
            if name in TYPE_ATTRIBUTES and isinstance(value, int) and value:
                yield from _check_output_type(call, name)


def _check_output_type(call: Call, name: str) -> Iterator[Problem]:
    asked = ValueFacts.tensor(call.attributes[name])
    if call.operator.name == "SequenceEmpty":
        asked = ValueFacts("sequence", element=asked)
    if fault := refuse_output_type(call.operator, 0, asked):
        dtype = describe_dtype(call.attributes[name])
        yield Problem(ATTRIBUTE_VALUE, f"attribute '{name}' asks for {dtype}, but {fault}")

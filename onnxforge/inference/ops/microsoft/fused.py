"""What onnxruntime's optimiser fuses: activations, normalization, products and convolutions."""

from functools import partial

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import POSITIVE
from onnxforge.inference.call import Call
from onnxforge.inference.equivalents import Equivalent
from onnxforge.inference.facts import Shape
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import axes_of, input_shape, like_input, needs_input
from onnxforge.inference.ops.microsoft.common import (
    define_microsoft,
    like,
    like_on_image,
    shaped,
    size_of,
)
from onnxforge.inference.rows import Holds, Let, Row, Shapes
from onnxforge.operators.onnxruntime_operators import NCHWC_DOMAIN

_keeps_shape = partial(define_microsoft, shape=input_shape, recover=like_input)

_keeps_shape("Gelu QuickGelu Inverse Trilu BiasSoftmax")
_keeps_shape("BiasGelu", Shapes(A="[*_, width]", B="[width]"))
_keeps_shape("FastGelu", Shapes(X="[*_, width]", bias="[*_, width]"))
_keeps_shape("BiasAdd", Shapes(X="[*_, width]", bias="[width]", skip="[*X]"))
_keeps_shape("BiasDropout BitmaskDropout BitmaskBiasDropout", takes_any_attribute=True)
define_microsoft("EPContext Snpe QOrderedLayerNormalization", takes_any_attribute=True)


def _halved(call: Call) -> Shape | None:
    shape = call.input(0).shape
    return (*shape[:-1], symbols.divide(shape[-1], 2)) if shape else None


define_microsoft("BiasSplitGelu", Shapes(X="[*_, width]", bias="[width]"), shape=_halved)

define(
    "SimplifiedLayerNormalization",
    axes_of("X"),
    Shapes(scale="~[*X]"),
    shape=input_shape,
    takes_any_attribute=True,
)
define("MemcpyFromHost MemcpyToHost Affine ImageScaler Scale ScaledTanh", shape=input_shape)
define_microsoft(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    Shapes(input="[_, length, hidden] | [length, hidden]"),
    Shapes(skip="[*input] | [1, length, hidden] | [length, hidden]"),
    Shapes(gamma="[hidden]", beta="[hidden]", bias="[hidden]"),
    outputs=shaped(lambda call: [call.input(0).shape, None, None, call.input(0).shape]),
)
define_microsoft(
    "GroupNorm SkipGroupNorm",
    Let(channels="X[-1] if channels_last else X[1]"),
    Holds("channels % groups == 0", "{channels} channels do not divide into the groups"),
    Shapes(gamma="[channels]", beta="[channels]", bias="[channels]"),
    attributes={"groups": POSITIVE},
    outputs=shaped(lambda call: [call.input(0).shape] * 2),
)


def _embedding(suffix: str) -> list[Row]:
    words, positions = f"word_embedding{suffix}", f"position_embedding{suffix}"
    return [
        Shapes(input_ids="[batch, length]", segment_ids="[batch, length]", mask="[batch, length]"),
        Shapes(position_ids="[batch, length] | [1, length]"),
        needs_input("segment_embedding", "with segment_ids", when="has(segment_ids)"),
        Shapes(**{words: "[_, hidden]", positions: "[positions, hidden]"}),
        Shapes(segment_embedding="[_, hidden]"),
        Shapes(**{f"gamma{suffix}": "[hidden]", f"beta{suffix}": "[hidden]"}),
        Holds(
            "length <= positions",
            "only {positions} positions have an embedding",
            when="not has(position_ids)",
        ),
    ]


def _embedded_shapes(call: Call) -> list[Shape | None]:
    batch, length = size_of(call, "input_ids", 0), size_of(call, "input_ids", 1)
    embedded = (batch, length, size_of(call, call.operator.input(2).name, 1))
    return [embedded, (batch,), embedded]


define_microsoft("EmbedLayerNormalization", *_embedding(""), outputs=shaped(_embedded_shapes))
define_microsoft(
    "QEmbedLayerNormalization", *_embedding("_quant"), outputs=shaped(_embedded_shapes)
)


def _transposed_product(call: Call) -> Equivalent:
    operands = {}
    for index, side in enumerate("AB"):
        shape = call.input(index).shape
        if shape and len(shape) > 2 and call.attributes.get(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        if shape and len(shape) > 1 and call.attributes[f"trans{side}"]:
            shape = (*shape[:-2], shape[-1], shape[-2])
        operands[index] = shape
    return Equivalent("MatMul", operands)


define_microsoft(
    "FusedMatMul TransposeMatMul FusedMatMulActivation", equivalent=_transposed_product
)
define_microsoft("GemmFastGelu", Shapes(bias="[W[-1]]"), equivalent=like("MatMul", 0, 1))
define_microsoft("FusedGemm", equivalent=like("Gemm", 0, 1, 2))
define_microsoft("FusedConv", equivalent=like("Conv", 0, 1, 2))
define_microsoft("NhwcMaxPool", **like_on_image("MaxPool", 0))
define_microsoft(
    "CDist",
    Shapes(A="[_, features]", B="[_, features]"),
    shape=lambda call: (size_of(call, "A", 0), size_of(call, "B", 0)),
)


def _in_blocks(call: Call) -> Shape | None:
    """The channels are padded to a number that depends on the processor."""
    shape = call.input(0).shape
    if not shape or len(shape) < 3:
        return None
    return (shape[0], None, *(shape[1:-1] if call.attributes["channels_last"] else shape[2:]))


def _out_of_blocks(call: Call) -> Shape | None:
    shape, channels = call.input(0).shape, call.attributes["channels"] or None
    if not shape or len(shape) < 3:
        return None
    if call.attributes["channels_last"]:
        return (shape[0], *shape[2:], channels)
    return (shape[0], channels, *shape[2:])


_blocked = partial(define, domain=NCHWC_DOMAIN)
_blocked("ReorderInput", shape=_in_blocks)
_blocked(
    "ReorderOutput", Holds("channels <= X[1]", "X has only {X[1]} channels"), shape=_out_of_blocks
)
_blocked("Conv", equivalent=like("Conv", 0, 1, 2))
for _pool in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"):
    _blocked(_pool, equivalent=like(_pool, 0))

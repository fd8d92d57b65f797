"""What onnxruntime's quantizers write."""

from collections.abc import Iterator, Sequence

from onnx import TensorProto

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import POSITIVE, numbers, words
from onnxforge.inference.call import Call
from onnxforge.inference.equivalents import Equivalent
from onnxforge.inference.facts import Shape, ValueFacts
from onnxforge.inference.ops.common import SCALAR, axes_of, input_shape, scalars
from onnxforge.inference.ops.microsoft.common import (
    define_microsoft,
    like,
    like_on_image,
    shape_of,
    shaped,
    size_of,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE, INPUT_COUNT, Problem
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within

_BLOCK_SIZE = Holds(
    f"block_size in {tuple(2**power for power in range(4, 21))}",
    "it must be a power of 2, and at least 16",
    rule=ATTRIBUTE_VALUE,
)
_SIZES = {"K": POSITIVE, "N": POSITIVE, "block_size": POSITIVE}


def _times_packed_matrix(call: Call) -> Shape | None:
    shape = call.input(0).shape
    return shape and (
        *shape[:-1],
        call.attributes["N" if call.attributes.get("transB", 1) else "K"],
    )


define_microsoft(
    "MatMulNBits",
    _BLOCK_SIZE,
    Shapes(A="[*_, K]", bias="[N]"),
    # An empty B stands for a projection that is left out, and a prepacked one is opaque.
    Let(is_plain="prod(B) > 0 and not weight_prepacked"),
    Let(blocks="(K + block_size - 1) // block_size"),
    Let(zero_bytes="(blocks * bits + 7) // 8"),
    Shapes(
        when="is_plain",
        B="[N, blocks, block_size * bits // 8]",
        scales="[N, blocks] | [N * blocks]",
        g_idx="[K] | [blocks * block_size]",
    ),
    Shapes(
        when="is_plain and dtype(zero_points) == 'uint8'",
        zero_points="[N, zero_bytes] | [N * zero_bytes]",
    ),
    Shapes(
        when="is_plain and dtype(zero_points) != 'uint8'", zero_points="[N, blocks] | [N * blocks]"
    ),
    Within("g_idx", "0", "blocks - 1", "a block", when="is_plain", rule=INDEX_OUT_OF_RANGE),
    attributes={**_SIZES, "bits": numbers(*range(2, 9))},
    shape=_times_packed_matrix,
)
define_microsoft(
    "MatMulBnb4",
    Let(inner="K if transB else N"),
    Shapes(A="[*_, inner]"),
    Holds("prod(B) >= (N * K + 1) // 2", "B must hold {(N * K + 1) // 2} bytes"),
    Holds("prod(absmax) * block_size >= N * K", "absmax must have an item for each block"),
    attributes={**_SIZES, "quant_type": numbers(0, 1)},
    shape=_times_packed_matrix,
)


def _gathered_blocks(call: Call) -> Shape | None:
    data, indices = shape_of(call, "data"), shape_of(call, "indices")
    if not data or indices is None:
        return None
    sizes = list(data)
    if (dtype := call.input(0).dtype) in (0, TensorProto.UINT8):
        sizes[-1] = symbols.multiply(sizes[-1], 8 // call.attributes["bits"]) if dtype else None
    axis = call.attributes["gather_axis"] % len(data)
    return (*sizes[:axis], *indices, *sizes[axis + 1 :])


define_microsoft(
    "GatherBlockQuantized",
    axes_of("data", "gather_axis"),
    axes_of("data", "quantize_axis"),
    Let(per_item="8 // bits if dtype(data) == 'uint8' else 1"),
    Let(blocks="(data[quantize_axis] * per_item + block_size - 1) // block_size"),
    Let(zero_items="(blocks + per_item - 1) // per_item"),
    Shapes(
        when="dtype(data) in ('uint8', 'int4', 'uint4')",
        scales="[*replace(data, quantize_axis, blocks)]",
        zero_points="[*replace(data, quantize_axis, zero_items)]",
    ),
    attributes={"bits": numbers(2, 4, 8)},
    shape=_gathered_blocks,
)

_PER_COLUMN = f"{SCALAR} | [columns] | ~[*B[:-2], 1, columns]"
define_microsoft(
    "DynamicQuantizeMatMul MatMulIntegerToFloat",
    Let(columns="B[-1]"),
    # onnxruntime broadcasts any other scale over the product, as the Mul that it was fused from.
    Shapes(when="len(b_scale) == 1", b_scale=f"{SCALAR} | [columns]"),
    Shapes(b_zero_point=_PER_COLUMN, bias="[*_, columns]"),
    equivalent=like("MatMul", 0, 1),
)
define_microsoft("MatMulInteger16", equivalent=like("MatMul", 0, 1))


def _quantized_or_float(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    dtype = call.input(8).dtype if call.has("y_zero_point") else TensorProto.FLOAT
    return [ValueFacts.tensor(dtype, outputs[0].shape)]


define_microsoft(
    "QGemm",
    scalars("a_scale a_zero_point y_scale y_zero_point"),
    Let(columns="B[0] if transB else B[1]"),
    Shapes(b_scale=f"{SCALAR} | [columns]", b_zero_point=f"{SCALAR} | [columns]"),
    equivalent=like("Gemm", 0, 3, 6),
    outputs=_quantized_or_float,
)


def _lstm_shapes(call: Call) -> list[Shape | None]:
    directions = 2 if call.attributes["direction"] == "bidirectional" else 1
    hidden = call.attributes.get("hidden_size") or size_of(call, "R", 1)
    state = (directions, size_of(call, "X", 1), hidden)
    return [(size_of(call, "X", 0), *state), state, state]


define_microsoft(
    "DynamicQuantizeLSTM",
    Let(directions="2 if direction == 'bidirectional' else 1", hidden="hidden_size"),
    Shapes(X="[steps, batch, features]", R="[directions, hidden, 4 * hidden]"),
    Shapes(W="[directions, features, 4 * hidden]", B="[directions, 8 * hidden]"),
    Shapes(P="[directions, 3 * hidden]", sequence_lens="[batch]"),
    Shapes(**dict.fromkeys(("initial_h", "initial_c"), "[directions, batch, hidden]")),
    Shapes(
        **dict.fromkeys(
            ("W_scale", "W_zero_point", "R_scale", "R_zero_point"),
            "[directions] | [directions, 4 * hidden]",
        )
    ),
    attributes={"direction": words("forward reverse bidirectional"), "hidden_size": POSITIVE},
    outputs=shaped(_lstm_shapes),
)


def _per_axis(scale: str, zero_point: str) -> list[Row]:
    size = Let(axis_size="x[axis] if has(axis) else x[1]")
    return [size, Shapes(**dict.fromkeys((scale, zero_point), f"{SCALAR} | [axis_size]"))]


define_microsoft("QuantizeLinear", *_per_axis("y_scale", "y_zero_point"), shape=input_shape)
define_microsoft("DequantizeLinear", *_per_axis("x_scale", "x_zero_point"), shape=input_shape)

_ONE_SCALE_EACH = scalars("x_scale x_zero_point y_scale y_zero_point")
define_microsoft(
    "QLinearAdd QLinearMul",
    scalars("A_scale A_zero_point B_scale B_zero_point C_scale C_zero_point"),
    equivalent=like("Add", 0, 3),
)
define_microsoft(
    "QLinearLeakyRelu QLinearSigmoid",
    scalars("X_scale X_zero_point Y_scale Y_zero_point"),
    shape=input_shape,
)
define_microsoft("QLinearSoftmax", axes_of("X"), shape=input_shape)
define_microsoft("QLinearWhere", _ONE_SCALE_EACH, equivalent=like("Where", 0, 1, 4))
define_microsoft("QLinearAveragePool", _ONE_SCALE_EACH, **like_on_image("AveragePool", 0))
define_microsoft(
    "QLinearGlobalAveragePool", _ONE_SCALE_EACH, **like_on_image("GlobalAveragePool", 0)
)
define_microsoft(
    "QLinearConv",
    _ONE_SCALE_EACH,
    Let(filters="w[0]"),
    Shapes(w_scale=f"{SCALAR} | [filters]", w_zero_point=f"{SCALAR} | [filters]"),
    **like_on_image("Conv", 0, 3, 8),
)


def _averaged(call: Call) -> Shape | None:
    shape = call.input(0).shape
    if not shape:
        return None
    axes = {axis % len(shape) for axis in call.attributes["axes"] or range(len(shape))}
    if call.attributes["keepdims"]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


define_microsoft("QLinearReduceMean", axes_of("data", "axes"), shape=_averaged)


def _check_triples(call: Call) -> Iterator[Problem]:
    if len(call.inputs) % 3 != 2:
        yield Problem(INPUT_COUNT, "each tensor to join needs a scale and a zero point after it")


def _joined_tensors(call: Call) -> Equivalent:
    return like("Concat", *range(2, len(call.inputs), 3))(call)


define_microsoft("QLinearConcat", check=_check_triples, equivalent=_joined_tensors)

"""The rules of onnxruntime's operators, checked against what onnxruntime does with each node."""

import random

import numpy as np
import onnxruntime
import pytest
from onnx import defs, helper

from onnxforge.inference import UNKNOWN, ValueFacts, conflict, infer_node
from onnxforge.operators import onnxruntime_operators
from onnxforge.operators.schemas import find_onnxruntime_operator
from tests.inference.helpers import Node, node, value

SCALE, ZERO, SIGNED_ZERO = np.float32(1), np.uint8(0), np.int8(0)


def own(op, *specs, **attributes):
    made = node(op, *specs, domain="com.microsoft", opset=1, **attributes)
    return Node(made.proto, made.specs, {"": 21, **made.opsets})


def quantized(*specs):
    return [part for spec in specs for part in (spec, SCALE, ZERO)]


SOUND = [
    own("BiasGelu", "f[2,3,4]", "f[4]"),
    own("FastGelu", "f[2,3,4]", "f[4]"),
    own("SkipLayerNormalization", "f[2,3,4]", "f[2,3,4]", "f[4]", "f[4]", "f[4]"),
    own("SkipSimplifiedLayerNormalization", "f[2,3,4]", "f[3,4]", "f[4]"),
    own(
        "EmbedLayerNormalization",
        "i32[2,3]",
        "i32[2,3]",
        "f[9,4]",
        "f[3,4]",
        "f[5,4]",
        "f[4]",
        "f[4]",
        outputs=2,
    ),
    own("FusedMatMul", "f[2,4,3]", "f[5,4]", transA=1, transB=1),
    own("FusedMatMul", "f[3,2,4]", "f[2,5,4]", transBatchA=1, transB=1),
    own("FusedGemm", "f[2,3]", "f[4,3]", "f[4]", transB=1, activation="Relu"),
    own("FusedConv", "f[1,3,5,5]", "f[4,3,3,3]", "f[4]", activation="Relu", strides=[2, 2]),
    own("Attention", "f[2,3,4]", "f[4,20]", "f[20]", num_heads=2, qkv_hidden_sizes=[6, 6, 8]),
    own("Attention", "f[2,3,4]", "f[4,12]", "f[12]", "", "f[2,2,2,5,2]", num_heads=2, outputs=2),
    own("QAttention", "u8[2,3,4]", "i8[4,12]", "f[12]", SCALE, "f[12]", num_heads=2),
    own("MultiHeadAttention", "f[2,3,4]", "f[2,5,4]", "f[2,5,6]", "f[14]", num_heads=2),
    own(
        "MultiHeadAttention",
        *["f[2,3,4]"] * 3,
        "",
        "",
        "",
        *["f[2,2,5,2]"] * 2,
        num_heads=2,
        outputs=3,
    ),
    own(
        "GroupQueryAttention",
        "f[1,3,32]",
        *["f[1,3,16]"] * 2,
        *["f[1,2,6,8]"] * 2,
        np.int32([2]),
        np.int32(3),
        num_heads=4,
        kv_num_heads=2,
        outputs=3,
    ),
    own(
        "GroupQueryAttention",
        "f[1,1,64]",
        "",
        "",
        *["f[1,2,4,8]"] * 2,
        np.int32([4]),
        np.int32(5),
        num_heads=4,
        kv_num_heads=2,
        outputs=3,
    ),
    own("RotaryEmbedding", "f[2,3,16]", "i[2,3]", "f[9,4]", "f[9,4]"),
    own(
        "RotaryEmbedding",
        "f[2,2,3,8]",
        "i[1]",
        "f[9,2]",
        "f[9,2]",
        rotary_embedding_dim=4,
        num_heads=2,
    ),
    own(
        "MoE",
        "f[3,8]",
        "f[3,4]",
        "f[4,12,8]",
        "f[4,12]",
        "f[4,8,6]",
        "f[4,8]",
        activation_type="swiglu",
        swiglu_fusion=1,
    ),
    own(
        "QMoE",
        "f[3,8]",
        "f[3,4]",
        "u8[4,12,4]",
        "f[4,12]",
        "",
        "u8[4,8,3]",
        "f[4,8]",
        activation_type="swiglu",
        swiglu_fusion=1,
    ),
    own(
        "MatMulNBits",
        "f[2,48]",
        "u8[5,3,8]",
        "f[5,3]",
        "u8[5,2]",
        "",
        "f[5]",
        K=48,
        N=5,
        block_size=16,
    ),
    own("MatMulBnb4", "f[2,32]", "u8[80]", "f[10]", K=32, N=5, block_size=16, quant_type=1),
    own("GatherBlockQuantized", "u8[5,24]", "i[2,3]", "f[5,3]", "u8[5,2]", block_size=16),
    own("DynamicQuantizeMatMul", "f[2,3,4]", "i8[4,5]", "f[5]", "i8[5]", "f[5]"),
    own("MatMulIntegerToFloat", "u8[3,4]", "i8[4,5]", SCALE, "f[5]", ZERO, SIGNED_ZERO),
    own("QGemm", *quantized("u8[2,3]", "u8[3,4]"), "i32[4]", SCALE, ZERO),
    own("QGemm", *quantized("u8[2,3]", "u8[4,3]"), transB=1),
    own(
        "DynamicQuantizeLSTM",
        "f[5,2,3]",
        "u8[1,3,16]",
        "u8[1,4,16]",
        "f[1,32]",
        "",
        "f[1,2,4]",
        "",
        "",
        *["f[1]", "u8[1]"] * 2,
        hidden_size=4,
        outputs=3,
    ),
    own("QLinearAdd", *quantized("u8[2,3,4]", "u8[4]"), SCALE, ZERO),
    own("QLinearConcat", SCALE, ZERO, *quantized("u8[2,3]", "u8[4,3]"), axis=0),
    own("QLinearWhere", "b[3]", *quantized("u8[2,3]", "u8[3]"), SCALE, ZERO),
    own(
        "QLinearAveragePool",
        *quantized("u8[1,6,4,3]"),
        SCALE,
        ZERO,
        kernel_shape=[2, 2],
        channels_last=1,
    ),
    own("QLinearGlobalAveragePool", *quantized("u8[1,3,4,4]"), SCALE, ZERO),
    own(
        "QLinearConv",
        *quantized("u8[1,5,6,3]", "u8[4,3,3,3]"),
        SCALE,
        ZERO,
        "i32[4]",
        channels_last=1,
    ),
    own("CDist", "f[2,3]", "f[4,3]"),
]


def run(one):
    model, feeds = one.model_and_feeds()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize("one", SOUND, ids=lambda one: one.proto.op_type)
def test_outputs_are_those_of_onnxruntime(one):
    result = one.infer()
    assert not result.problems
    for inferred, array in zip(result.outputs, run(one), strict=True):
        assert (inferred.dtype, inferred.shape) == (
            helper.np_dtype_to_tensor_dtype(array.dtype),
            array.shape,
        )


WEIGHTED = [one for one in SOUND if "Pool" not in one.proto.op_type]


@pytest.mark.parametrize("one", WEIGHTED, ids=lambda one: one.proto.op_type)
def test_a_last_operand_that_is_one_item_short_is_found(one):
    index = max(
        i for i, s in enumerate(one.specs) if isinstance(s, str) and s[-3:] not in ("", "[1]")
    )
    head, _, last = one.specs[index][:-1].replace("[", "[,").rpartition(",")
    shorter = f"{head},{int(last) - 1}]"
    specs = (*one.specs[:index], shorter, *one.specs[index + 1 :])
    assert Node(one.proto, specs, one.opsets).rules == ["shape-mismatch"]


def test_every_schema_loads_and_none_is_registered():
    for domain in ("", *onnxruntime_operators.DOMAINS):
        names = onnxruntime_operators.names_in(domain)
        assert names and all(find_onnxruntime_operator(name, domain, 1) for name in names)
    assert not defs.has("MatMulNBits", "com.microsoft")
    assert not defs.has("SimplifiedLayerNormalization")


def test_what_is_unknown_of_a_sound_node_is_no_problem():
    rng = random.Random(0)

    def vaguer(known):
        if known.shape is None or rng.random() < 0.2:
            return rng.choice([UNKNOWN, known.without_shape()])
        shape = [rng.choice([size, size, None, f"n{size}"]) for size in known.shape]
        return ValueFacts.tensor(known.dtype, shape)

    for one in SOUND:
        exact = one.infer().outputs
        for _ in range(10):
            result = infer_node(one.proto, [vaguer(value(s)) for s in one.specs], one.opsets)
            assert not result.problems, one
            assert not any(map(conflict, exact, result.outputs)), one

"""The forms, on a slice of the architectures. `exhaustive/` has them all."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi._pybind_state import quantize_matmul_4bits

import onnxforge
from onnxforge.architectures.forms.int4 import quantize_int4
from onnxforge.backends.reference import Evaluator
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from tests.architectures.form_checks import (
    cases_in,
    error,
    errors_of_form,
    feeds,
    made,
    operators,
    session,
)
from tests.architectures.helpers import built, signature

ONE_PROMPT = "batch_size:1,sequence_length:8,past_sequence_length:0"


@pytest.mark.parametrize(
    ("key", "form", "expected", "largest_error"),
    [
        ("mistral", {"style": "export"}, {"Pow": 3, "Neg": 2}, 1e-5),
        (
            "mistral",
            {"style": "fused"},
            {"Attention": 1, "RMSNormalization": 3, "RotaryEmbedding": 2, "Softmax": 0},
            1e-5,
        ),
        (
            "mistral",
            {"style": "onnxruntime"},
            {"GroupQueryAttention": 1, "SkipSimplifiedLayerNormalization": 2, "Softmax": 0},
            1e-5,
        ),
        (
            "mistral",
            {"quantize": "dynamic"},
            {"MatMulInteger": 8, "DynamicQuantizeLinear": 5},
            0.05,
        ),
        ("mistral", {"quantize": "qdq"}, {"QuantizeLinear": 19}, 0.1),
        ("mistral", {"quantize": "int4"}, {"DequantizeLinear": 8}, 0.3),
        ("mistral", {"dtype": "bfloat16"}, {}, 0.05),
        ("mistral", {"dims": ONE_PROMPT}, {"Where": 1}, 1e-5),
        (
            "mistral",
            {"style": "onnxruntime", "quantize": "int4", "dtype": "float16", "dims": ONE_PROMPT},
            {"MatMulNBits": 8, "MatMul": 0},
            0.3,
        ),
        (
            "bert",
            {"style": "onnxruntime"},
            {
                "Attention": 1,
                "EmbedLayerNormalization": 1,
                "BiasGelu": 1,
                "SkipLayerNormalization": 2,
            },
            1e-5,
        ),
        ("bert", {"style": "fused", "quantize": "dynamic", "dtype": "float16"}, {"Gelu": 1}, 0.05),
        ("t5", {"style": "onnxruntime"}, {"MultiHeadAttention": 1}, 1e-5),
        ("resnet", {"quantize": "dynamic"}, {"Conv": 0}, 0.05),
    ],
    ids=lambda value: ",".join(map(str, value.values())) if isinstance(value, dict) else value,
)
def test_a_form_has_its_operators_and_the_plain_outputs(key, form, expected, largest_error):
    counts = operators(next(iter(made(key, **form, layers=1).models.values())))
    assert {name: counts[name] for name in expected} == expected
    assert errors_of_form(key, form, layers=1) < largest_error


@pytest.mark.parametrize("style", ["export", "fused", "onnxruntime"])
def test_padding_on_the_left_is_hidden(style):
    product = made("mistral", style=style)
    feed = next(feeds(product, "model.onnx"))
    mask = feed["attention_mask"] = feed["attention_mask"][:, ::-1].copy()
    ours, plain = (
        session(p.models["model.onnx"]).run(None, feed)[0] for p in (product, made("mistral"))
    )
    real = mask[:, -ours.shape[1] :] == 1
    assert error([ours[real]], [plain[real]]) < 1e-5


def test_exported_buckets_are_the_plain_ones_at_every_distance():
    ids = np.arange(140)[None]
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    ours, plain = (
        session(
            made("t5", task="text2text-generation", layers=1, style=style).models[
                "encoder_model.onnx"
            ]
        ).run(None, feed)
        for style in ("export", "plain")
    )
    assert error(ours, plain) < 1e-5


def test_both_witnesses_agree_on_the_operators_of_onnxruntime(tmp_path):
    parameters = {"style": "onnxruntime", "quantize": "int4", "layers": 1}
    onnxforge.build(["arch/llama"], tmp_path, parameters=parameters, test_data=True)
    [case] = cases_in(tmp_path)
    assert case["oracle"] == ["reference", "onnxruntime"]
    assert len(case["data"]) == 3


@pytest.mark.parametrize("as_nbits", [False, True])
@pytest.mark.parametrize("draw", ["normal", "uniform", "laplace"])
def test_int4_loses_less_than_the_quantizer_of_onnxruntime(draw, as_nbits):
    rows, columns = 200, 129
    weight = getattr(np.random.default_rng(0), draw)(size=(rows, columns)).astype(np.float32)
    weight = 2 * weight - 1 if draw == "uniform" else weight
    weight[:, 0] = 0
    feed = {"x": np.eye(rows, dtype=np.float32)}
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")

    def loss(model):
        return error(session(model).run(None, feed), [weight])

    def model_of(node, **arrays):
        stored = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "product", [x], [y], stored)
        return Model(helper.make_model(graph, opset_imports=imports, ir_version=10))

    ours = model_of(helper.make_node("MatMul", ["x", "w"], ["y"]), w=weight)
    quantize_int4(ours, as_nbits)
    # onnxruntime-genai's choice, and the quantizer's own default.
    for symmetric, size in ((True, 32), (False, 128)):
        blocks = -(-rows // size)
        levels = np.zeros((columns, blocks, size // 2), np.uint8)
        scales = np.zeros((columns, blocks), np.float32)
        zeros = np.zeros((columns, -(-blocks // 2)), np.uint8)
        padded = np.pad(weight, [(0, blocks * size - rows), (0, 0)])
        quantize_matmul_4bits(levels, padded, scales, zeros, size, columns, rows, symmetric)
        parts = {"w": levels, "scales": scales} | ({} if symmetric else {"zeros": zeros})
        sizes = {"K": rows, "N": columns, "bits": 4, "block_size": size}
        node = helper.make_node(
            "MatMulNBits", ["x", *parts], ["y"], domain="com.microsoft", **sizes
        )
        theirs = model_of(node, **parts)
        assert loss(ours) < loss(theirs)
        assert error(Evaluator(theirs).run(feed), session(theirs).run(None, feed)) < 1e-6


def test_static_decoders_take_as_many_states_as_the_encoder_gives():
    result = built("whisper", dims="batch_size:1,decoder_sequence_length:1", layers=1)
    states = signature(result.models["encoder_model.onnx"].graph.output)[0].partition(":")[2]
    assert f"encoder_hidden_states:{states}" in signature(
        result.models["decoder_model.onnx"].graph.input
    )
    assert "decoder_model_merged.onnx" not in result.models


@pytest.mark.parametrize(
    ("key", "parameters", "message"),
    [
        ("resnet", {"style": "fused"}, "style=fused does not apply"),
        (
            "resnet",
            {"quantize": "int4", "task": "feature-extraction"},
            "quantize=int4 does not apply",
        ),
        ("bert", {"dims": "batch:1"}, "the axes to set are batch_size, sequence_length"),
        ("bert", {"dims": "batch_size"}, "takes names with whole sizes"),
        ("bert", {"dims": "batch_size:0"}, "only a cache"),
        ("bert", {"dims": "batch_size:1,batch_size:2"}, "two sizes"),
        ("bert", {"dims": "sequence_length:600"}, "cannot take these dims"),
        ("vit", {"dims": "height:64"}, "cannot take these dims"),
        ("llama", {"dims": "batch_size:2", "style": "onnxruntime"}, "past_sequence_length:0"),
    ],
)
def test_a_form_that_cannot_apply_is_refused_by_name(key, parameters, message):
    with pytest.raises(ForgeError, match=message):
        built(key, **parameters, layers=1)


def test_a_form_picks_its_opset_and_refuses_an_older_one():
    def opset(**options):
        result = onnxforge.build("arch/bert", parameters={"style": "fused", "layers": 1}, **options)
        return result.models["model.onnx"].opset_import[0].version

    assert (opset(), opset(opset=24)) == (23, 24)
    with pytest.raises(ForgeError, match="style=fused needs opset 23"):
        opset(opset=18)

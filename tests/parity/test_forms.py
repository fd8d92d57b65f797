"""The forms beside their models: optimum's exports, and onnxruntime's optimisers and quantizers."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import transformers
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
from optimum.exporters.onnx import onnx_export_from_model

from onnxforge.testdata.inputs import InputSpec, input_sets
from tests.architectures.form_checks import error, feeds, made, operators, session
from tests.architectures.helpers import open_session
from tests.parity.harness import Case, build, prepare, recipe_parameters

# Each with the model type that onnxruntime's optimiser of transformers knows it by.
EXPORTED = [
    (Case("bert"), "bert"),
    (Case("distilbert"), "bert"),
    (Case("electra"), "bert"),
    (Case("gpt2"), "gpt2"),
    (Case("llama"), "gpt2"),
    (Case("gemma"), "gpt2"),
    (Case("vit"), "vit"),
    (Case("clip", "feature-extraction"), "clip"),
    (Case("t5", "text2text-generation"), "t5"),
    (Case("bart", "text2text-generation"), "bart"),
]


def fused_nodes(model):
    kinds = ("Norm", "Gelu", "Attention")
    return Counter(kind for node in model.graph.node for kind in kinds if kind in node.op_type)


def fusions(path, model_type, config):
    """What a session fuses as it loads a model, and what the optimiser of transformers does."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_suffix(".loaded"))
    options.log_severity_level = 3
    onnxruntime.InferenceSession(path, options)
    heads, width = (getattr(config, name, 0) for name in ("num_attention_heads", "hidden_size"))
    optimized = optimize_model(str(path), model_type, heads, width, opt_level=0).model
    return onnx.load(options.optimized_model_filepath, format="protobuf"), optimized


@pytest.mark.parametrize(("case", "model_type"), EXPORTED, ids=[case.key for case, _ in EXPORTED])
def test_onnxruntime_fuses_as_much_as_in_an_export(case, model_type, tmp_path):
    pair = prepare(case, tmp_path)
    theirs = tmp_path / "exported"
    onnx_export_from_model(
        pair.reference, theirs, task=case.task_name, do_validation=False, no_post_process=True
    )
    ours = build(case.key, tmp_path, style="export", **recipe_parameters(case))
    for path in sorted(ours.glob("*.onnx")):
        own, exported = (
            fusions(file, model_type, pair.config) for file in (path, theirs / path.name)
        )
        for own_model, exported_model in zip(own, exported, strict=True):
            assert fused_nodes(own_model) >= fused_nodes(exported_model), path.name


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("quantize", ["dynamic", "qdq"])
@pytest.mark.parametrize("key", ["llama", "bert", "gpt2", "vit", "resnet"])
def test_int8_has_the_operators_of_onnxruntime_and_no_more_error(key, quantize, tmp_path):
    original = made(key)
    model, target = original.models["model.onnx"], tmp_path / "quantized.onnx"
    if quantize == "dynamic":
        quantization.quantize_dynamic(model.to_proto(), target)
    else:
        samples = Samples(feeds(original, "model.onnx"))
        quantization.quantize_static(
            model.to_proto(), target, samples, op_types_to_quantize=["MatMul", "Conv"]
        )
    ours, theirs = made(key, quantize=quantize).models["model.onnx"], onnx.load(target)
    counts = Counter(node.op_type for node in theirs.graph.node)
    for name in ("MatMul", "Conv", "MatMulInteger", "ConvInteger", "DynamicQuantizeLinear"):
        assert operators(ours)[name] == counts[name], name
    sizes = original.samples[0].dims
    unseen = [input_sets(model, InputSpec(seed, sizes=sizes))[0].values for seed in range(100, 300)]
    truth = session(model)
    own_error, their_error = (
        np.mean([error(runtime.run(None, feed), truth.run(None, feed)) for feed in unseen])
        for runtime in (session(ours), session(theirs))
    )
    assert own_error <= their_error


def test_a_published_decoder_answers_in_int4(checkpoint, tmp_path):
    source = checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
    folder = build("llama", tmp_path, checkpoint=source, quantize="int4", style="onnxruntime")
    runtime = open_session(folder / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    tokens = tokenizer.apply_chat_template(question, add_generation_prompt=True)
    names = [value.name for value in runtime.get_inputs()[3:]]
    cache, asked = [np.zeros((1, 3, 0, 64), np.float32)] * len(names), len(tokens)
    while tokens[-1] != tokenizer.eos_token_id and len(tokens) < asked + 10:
        seen = cache[0].shape[2]
        inputs = {
            "input_ids": [tokens[seen:]],
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        logits, *cache = runtime.run(None, inputs | dict(zip(names, cache, strict=True)))
        tokens.append(int(logits[0, -1].argmax()))
    assert tokenizer.decode(tokens[asked:]).startswith("The capital of France is Paris")

"""What `--set` does to an architecture, and the signatures that come of it."""

import json

import numpy as np
import pytest

import onnxforge
from onnxforge.errors import UnsupportedError
from tests.architectures.helpers import built, run, signature, tensors_in, weights_of

TOKENS = "int64[batch_size,sequence_length]"
TOTAL = "past_sequence_length + sequence_length"


def test_a_decoder_writes_the_folder_that_optimum_loads(forge, tmp_path):
    assert forge("build", "arch/llama", "-o", tmp_path).status == 0
    assert sorted(path.name for path in (tmp_path / "arch/llama").iterdir()) == [
        "config.json",
        "generation_config.json",
        "model.onnx",
        "tokenizer.json",
        "tokenizer_config.json",
    ]


def test_sizes_reach_the_signature_with_each_key_before_its_value():
    result = built("llama", hidden_size=24, layers=1, heads=6, vocab_size=99)
    graph = result.model.graph
    assert signature(graph.input) == [
        f"input_ids:{TOKENS}",
        f"attention_mask:int64[batch_size,{TOTAL}]",
        f"position_ids:{TOKENS}",
        "past_key_values.0.key:float32[batch_size,3,past_sequence_length,4]",
        "past_key_values.0.value:float32[batch_size,3,past_sequence_length,4]",
    ]
    assert signature(graph.output) == [
        "logits:float32[batch_size,sequence_length,99]",
        f"present.0.key:float32[batch_size,3,{TOTAL},4]",
        f"present.0.value:float32[batch_size,3,{TOTAL},4]",
    ]
    assert json.loads(result.files["config.json"])["hidden_size"] == 24


@pytest.mark.parametrize(
    ("key", "task", "inputs"),
    [
        ("gpt2", "text-generation-with-past", "input_ids key value attention_mask position_ids"),
        ("bloom", "text-generation-with-past", "input_ids key value attention_mask"),
        ("gemma", "text-generation-with-past", "input_ids attention_mask key value"),
        ("llama", "text-generation", "input_ids attention_mask position_ids"),
        ("llama", "text-classification", "input_ids attention_mask"),
        ("bert", "fill-mask", "input_ids attention_mask token_type_ids"),
    ],
)
def test_inputs_come_in_the_order_of_optimum(key, task, inputs):
    graph = built(key, task=task, layers=1).model.graph
    assert [value.name.rpartition(".")[2] for value in graph.input] == inputs.split()


def test_seeded_biases_and_scales_are_lively_and_follow_the_seed():
    weights = weights_of(built("bert").model)
    other = weights_of(onnxforge.build("arch/bert", seed=1).model)
    for name, values in weights.items():
        assert values.std() > 0.05, name
        assert not np.array_equal(values, other[name]), name


@pytest.mark.parametrize(
    ("key", "task"),
    [
        ("bert", "feature-extraction"),
        ("clip", "feature-extraction"),
        ("deberta_v2", "feature-extraction"),
        ("llama", "text-classification"),
        ("t5", "feature-extraction"),
    ],
)
def test_an_older_opset_gives_the_same_outputs(key, task, tmp_path):
    parameters = {"task": task, "layers": 1}
    onnxforge.build([f"arch/{key}"], tmp_path, parameters=parameters, test_data=True)
    data = tmp_path / "arch" / key / "test_data_set_0"
    older = onnxforge.build(f"arch/{key}", parameters=parameters, opset=11).model
    actual = run(older.SerializeToString(), tensors_in(data, "input"))
    expected = tensors_in(data, "output")
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-4, err_msg=name)


def test_an_opset_that_is_too_old_is_refused(forge, tmp_path):
    outcome = forge("build", "arch/bert", "--opset", 10, "-o", tmp_path)
    assert outcome.status == 2
    assert "it needs 11 or later" in outcome.stderr


def test_a_size_from_python_may_be_a_numpy_integer_but_no_other_type():
    assert built("bert", layers=np.int64(1)).model == built("bert", layers=1).model
    with pytest.raises(UnsupportedError, match="layers is None, but must be a whole number"):
        built("bert", layers=None)


@pytest.mark.parametrize(
    ("key", "setting", "words"),
    [
        ("gpt2", "task=fill-mask", ["text-generation-with-past", "token-classification"]),
        ("gpt2", "dtype=int8", ["float16"]),
        ("gpt2", "heads=5", ["n_embd = 32", "multiple of n_head, which is 5"]),
        ("llama", "hidden_size=12", ["3 values", "pairs"]),
        ("codegen", "heads=2", ["n_head = 2", "multiple of 4"]),
        ("bert", "layers=0", ["layers is 0"]),
        ("bert", "vocab_size=3", ["at least 16"]),
    ],
)
def test_a_value_that_cannot_be_built_is_refused(key, setting, words, forge, tmp_path):
    outcome = forge("build", f"arch/{key}", "--set", setting, "-o", tmp_path)
    assert outcome.status == 2
    assert all(word in outcome.stderr for word in words), outcome.stderr
    assert not (tmp_path / "arch").exists()


@pytest.mark.parametrize(("decoder", "table"), [("gpt2", "transformer.wte"), ("bert", "bert.")])
def test_a_composed_key_takes_its_decoder_and_writes_it_three_times(decoder, table):
    result = built("encoder-decoder", decoder=decoder, layers=1)
    assert json.loads(result.files["config.json"])["decoder"]["model_type"] == decoder
    assert sorted(result.models) == [
        "decoder_model.onnx",
        "decoder_model_merged.onnx",
        "decoder_with_past_model.onnx",
        "encoder_model.onnx",
    ]
    merged = result.models["decoder_model_merged.onnx"]
    assert signature(merged.graph.input)[-1] == "use_cache_branch:bool[1]"
    assert any(name.startswith(f"decoder.{table}") for name in weights_of(merged))

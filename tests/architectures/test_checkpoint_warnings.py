"""A build says where its model is not the one that the checkpoint holds."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from onnxforge.errors import UnsupportedError
from tests.architectures.helpers import built, weights_of, write_config


def saved(folder, key, task, extra=(), **settings):
    """A checkpoint with the weights of a task, and further tensors of these names."""
    weights = weights_of(built(key, task=task).model)
    tensors = {**weights, **{name: np.ones(2, np.float32) for name in extra}}
    save_file(tensors, write_config(folder, key, **settings) / "model.safetensors")
    return folder


def test_real_weights_get_their_own_tokenizer_or_none(tmp_path):
    folder = saved(tmp_path, "bert", "feature-extraction")
    (folder / "tokenizer_config.json").write_text("{}")
    result = built("bert", checkpoint=folder)
    assert set(result.files) == {"config.json"}
    assert ["has no tokenizer" in warning for warning in result.warnings] == [True]
    (folder / "vocab.txt").write_text("[PAD]\n")
    result = built("bert", checkpoint=folder)
    assert set(result.files) == {"config.json", "tokenizer_config.json", "vocab.txt"}
    assert not result.warnings


def test_a_tokenizer_of_bytes_needs_no_vocabulary(tmp_path):
    folder = saved(tmp_path, "perceiver_text", "fill-mask")
    settings = b'{"tokenizer_class": "PerceiverTokenizer"}'
    (folder / "tokenizer_config.json").write_bytes(settings)
    result = built("perceiver_text", checkpoint=folder)
    assert (result.files["tokenizer_config.json"], result.warnings) == (settings, ())


def test_a_default_preprocessor_beside_real_weights_is_mentioned(tmp_path):
    [warning] = built("vit", checkpoint=saved(tmp_path, "vit", "image-classification")).warnings
    assert "has no preprocessor_config.json" in warning


def test_unused_tensors_are_named_but_not_buffers_or_tied_copies(tmp_path):
    extra = [
        "bert.pooler.dense.bias",
        "bert.embeddings.position_ids",
        "cls.predictions.decoder.weight",
    ]
    folder = saved(tmp_path, "bert", "fill-mask", extra)
    warning = built("bert", task="fill-mask", checkpoint=folder).warnings[0]
    assert warning == f"the model does not use 1 tensor of {folder}: bert.pooler.dense.bias"


def test_many_unused_tensors_are_named_by_their_pattern(tmp_path):
    extra = ["head.bias", *(f"layers.{index}.lora.weight" for index in range(30))]
    warning = built(
        "bert", checkpoint=saved(tmp_path, "bert", "feature-extraction", extra)
    ).warnings[0]
    assert warning.endswith(f"31 tensors of {tmp_path}: head.bias, layers.*.lora.weight (30)")


@pytest.mark.parametrize(
    ("key", "class_name", "task", "advice"),
    [
        ("bert", "BertForSequenceClassification", "feature-extraction", "task=text-classification"),
        (
            "hubert",
            "HubertForSequenceClassification",
            "feature-extraction",
            "task=audio-classification",
        ),
        ("gpt2", "GPT2LMHeadModel", "feature-extraction", "task=text-generation-with-past"),
        ("gpt2", "GPT2Model", "text-generation", "task=feature-extraction"),
        ("llama", "LlamaForMultipleChoice", "text-generation", "no task for that class"),
        ("gpt2", "GPT2LMHeadModel", "text-generation", None),
        ("xlm", "XLMWithLMHeadModel", "fill-mask", None),
        ("clip", "CLIPModel", "zero-shot-image-classification", None),
        ("bert", "BertForPreTraining", "fill-mask", None),
    ],
)
def test_the_task_that_the_settings_imply_is_named(key, class_name, task, advice, tmp_path):
    folder = write_config(tmp_path, key, architectures=[class_name])
    warnings = built(key, task=task, checkpoint=folder).warnings
    assert [warning.endswith(advice) for warning in warnings] == [True] * bool(advice)


def test_a_missing_head_names_the_task_that_the_checkpoint_has(tmp_path):
    folder = saved(tmp_path, "bert", "fill-mask", architectures=["BertForMaskedLM"])
    with pytest.raises(UnsupportedError, match=r"is missing .* --set task=fill-mask"):
        built("bert", task="question-answering", checkpoint=folder)


def test_weights_that_are_not_read_show_even_in_a_quiet_build(forge, tmp_path):
    folder = write_config(tmp_path / "my model", "llama")
    command = ("build", "arch/llama", "--set", f"checkpoint={folder}", "-o", tmp_path / "out")
    assert not forge(*command, "-q").stdout
    (folder / "pytorch_model.bin").touch()
    printed = forge(*command, "-q").stdout
    assert "the weights are seeded, not the checkpoint's" in printed
    assert printed.endswith(f"'{folder}/model.safetensors' '{folder}/pytorch_model.bin'\n")
    [result] = forge(*command, "--json").json["recipes"]
    assert [f"arch/llama: {caveat}\n" for caveat in result["caveats"]] == [printed]
    assert result["warnings"] == result["caveats"]
    assert not built("llama", checkpoint=saved(folder, "llama", "text-generation")).caveats

"""The parity tests cover every key, and fail when a model is wrong."""

import json

import pytest
import transformers

from onnxforge.architectures.blocks import activations, masks, rotary_scaling
from onnxforge.architectures.decoders import family
from onnxforge.architectures.registry import all_architectures
from tests.parity.harness import Case, assert_same_outputs, prepare
from tests.parity.record import all_cases


def test_every_task_of_every_architecture_has_a_case():
    tasks = {(name, task) for name, entry in all_architectures().items() for task in entry.tasks}
    assert {(case.key, case.task_name) for case, _ in all_cases()} == tasks


def all_settings(config):
    return {**json.loads(config.to_json_string(use_diff=False)), "num_labels": config.num_labels}


@pytest.mark.parametrize(
    "key", [key for key, one in all_architectures().items() if not one.components]
)
def test_absent_settings_take_the_defaults_of_transformers(key):
    schema = all_architectures()[key].schema
    config_class = transformers.CONFIG_MAPPING[schema.model_type]
    if config_class.has_no_defaults_at_init:
        assert not schema.defaults.keys() - {"is_encoder_decoder", "tie_word_embeddings"}
        return
    theirs = all_settings(config_class())
    ours = {**{name: values[0] for name, values in schema.only.items()}, **schema.defaults}
    for name, default in json.loads(json.dumps(ours)).items():
        # Null asks transformers to work a value out, and is then what it gives itself.
        stated = all_settings(config_class(**{name: default}))
        assert stated[name] == theirs.get(name, default), name


def wrong_rotary_base(monkeypatch):
    right = rotary_scaling.frequencies
    monkeypatch.setattr(rotary_scaling, "frequencies", lambda size, base: right(size, 500000.0))


def wrong_gelu(monkeypatch):
    monkeypatch.setitem(activations.ACTIVATIONS, "gelu", activations.gelu_tanh)


def window_too_wide(monkeypatch):
    def widened(net, text, window, bias):
        return masks.causal_bias(net, text, window + 1, bias)

    monkeypatch.setattr(family, "causal_bias", widened)


@pytest.mark.parametrize(
    ("key", "mistake"),
    [("llama", wrong_rotary_base), ("bert", wrong_gelu), ("mistral", window_too_wide)],
)
def test_a_mistake_fails_the_comparison(key, mistake, monkeypatch, tmp_path):
    mistake(monkeypatch)
    pair = prepare(Case(key), tmp_path)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_outputs(pair)

"""The states, the stacked experts and the refusals of the decoders."""

import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from onnxforge import ForgeError
from tests.architectures.helpers import built, signature, weights_of, write_config


def test_states_take_the_place_of_a_layers_cache():
    graph = built("lfm2").model.graph
    assert signature(graph.input)[3:5] == [
        "past_key_values.0.conv:float32[batch_size,32,3]",
        "past_key_values.1.key:float32[batch_size,2,past_sequence_length,8]",
    ]
    outputs = [value.name.replace("present", "past_key_values") for value in graph.output]
    assert outputs[1:] == [value.name for value in graph.input][3:]


def test_stacked_experts_are_read_one_by_one(tmp_path):
    seeded = built("gpt_oss").model
    weights = weights_of(seeded)
    assert weights["model.layers.0.mlp.experts.gate_up_proj"].shape == (4, 32, 128)
    save_file(weights, write_config(tmp_path, "gpt_oss") / "model.safetensors")
    assert built("gpt_oss", checkpoint=tmp_path).model == seeded


@pytest.mark.parametrize(
    "scales", ["self_attn.q_proj.weight_scale_inv", "mlp.experts.gate_up_proj_scales"]
)
def test_a_weight_with_scales_is_refused_whatever_the_settings_say(scales, tmp_path):
    weights = {**weights_of(built("gpt_oss").model), f"model.layers.0.{scales}": np.ones(1)}
    save_file(weights, write_config(tmp_path, "gpt_oss") / "model.safetensors")
    with pytest.raises(ForgeError, match=f"is quantized, as 'model.layers.0.{scales}' shows"):
        built("gpt_oss", checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("key", "settings", "named"),
    [
        ("gpt_oss", {"quantization_config": {"quant_method": "mxfp4"}}, "quantization_config"),
        ("gpt_oss", {"swiglu_limit": 10.0}, "swiglu_limit"),
        ("mixtral", {"num_experts_per_tok": 5}, "num_experts_per_tok"),
        ("qwen3_moe", {"mlp_only_layers": 1}, "mlp_only_layers"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek_v3", {"n_group": 8}, "n_group"),
        ("deepseek_v3", {"num_key_value_heads": 2}, "num_key_value_heads"),
        ("gemma2", {"layer_types": ["sliding_attention"]}, "layer_types"),
        ("gemma2", {"final_logit_softcapping": 0}, "final_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"rope_parameters": {"rope_theta": 50.0}}, "rope_parameters"),
        ("qwen3", {"rope_parameters": {"full_attention": {}}}, "rope_parameters"),
        ("phi3", {"partial_rotary_factor": 0.5}, "rope_scaling.short_factor"),
        ("lfm2", {"layer_types": ["conv", "conv"]}, "layer_types"),
    ],
)
def test_a_setting_that_cannot_be_built_is_refused_by_name(key, settings, named, tmp_path):
    with pytest.raises(ForgeError, match=rf"config\.json: {re.escape(named)} = .* not supported"):
        built(key, checkpoint=write_config(tmp_path, key, **settings))

"""Mamba and LFM2 give, in steps with states, what transformers gives for the whole text.

transformers itself goes on from a state by one token only.
"""

import numpy as np
import torch

from tests.architectures.values import outputs_in_steps
from tests.parity import harness
from tests.parity.harness import Case, assert_close, every_task, for_each, prepare

SETTINGS = [
    ("mamba", {"use_bias": True, "use_conv_bias": False, "expand": 1.5, "time_step_rank": 5}),
    ("mamba", {"conv_kernel": 2, "intermediate_size": 20, "hidden_act": "gelu"}),
    ("mamba", {"conv_kernel": 9, "tie_word_embeddings": False, "layer_norm_epsilon": 0.1}),
    ("lfm2", {"conv_bias": True, "conv_L_cache": 5, "block_auto_adjust_ff_dim": False}),
    ("lfm2", {"layer_types": None, "full_attn_idxs": [2], "block_ffn_dim_multiplier": 1.3}),
    ("lfm2", {"block_ff_dim": 50, "block_ffn_dim_multiplier": None, "theta": 50, "norm_eps": 0.1}),
]
CASES = [
    *every_task("lfm2"),
    *every_task("mamba"),
    *(Case(key, settings=settings) for key, settings in SETTINGS),
]


def whole_text(pair):
    """A batch that is padded on the left, and what transformers gives for it."""
    session = harness.open_session(pair.folder / "model.onnx")
    axes = {**harness.input_axes(pair), "past_sequence_length": 0}
    inputs = harness.make_inputs(session, pair.config, axes, pad_left=True)
    inputs = {name: x for name, x in inputs.items() if not name.startswith("past_key_values")}
    mask = torch.from_numpy(inputs["attention_mask"])
    for module in pair.reference.modules():
        # 4.57 gives these the mask of padding only with flash attention. Version 5 always does.
        if type(module).__name__ == "Lfm2ShortConv":
            module.register_forward_pre_hook(
                lambda _, args, named: (args, {**named, "attention_mask": mask}), with_kwargs=True
            )
    return session, inputs, harness.run_reference(pair.reference, inputs, use_cache=True)


def states_of(result):
    """The reference's states, by the last part of our names and the layer."""
    if "cache_params" in result:
        return {"conv": result.cache_params.conv_states, "ssm": result.cache_params.ssm_states}
    cache = result.past_key_values
    return {"conv": cache.conv_cache, "key": cache.key_cache, "value": cache.value_cache}


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    pair = prepare(case, tmp_path)
    session, inputs, expected = whole_text(pair)
    name, *present = (value.name for value in session.get_outputs())
    model, real = pair.folder / "model.onnx", inputs["attention_mask"] == 1
    actual = outputs_in_steps(model, model, inputs, [name])[name]
    assert_close(name, actual[real], expected[name].numpy()[real])

    axes = {**harness.input_axes(pair), "past_sequence_length": 0}
    empty = {n: 0 * x for n, x in harness.make_inputs(session, pair.config, axes).items()}
    at_once = harness.run(session, {**empty, **inputs})
    for name in present:
        _, layer, part = name.split(".")
        # The first text has no padding, whose keys are undefined.
        assert_close(name, at_once[name][0], states_of(expected)[part][int(layer)][0].numpy())
    harness.assert_checkpoint_gives_same_model(pair, tmp_path)


def reference_runs(case, scratch):
    _, inputs, expected = whole_text(prepare(case, scratch))
    logits = expected.logits.numpy()
    logits[inputs["attention_mask"] == 0] = np.nan
    return {"model.onnx": (inputs, {"logits": logits})}

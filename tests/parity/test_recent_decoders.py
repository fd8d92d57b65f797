"""The decoders with experts, caps, sinks and scaled rotations give what transformers gives."""

import numpy as np

from tests.architectures.values import steps_of
from tests.parity import harness
from tests.parity.harness import Case, check, every_task, for_each

KEYS = ["deepseek_v3", "gemma2", "gemma3_text", "gpt_oss", "mixtral", "phi3", "qwen3", "qwen3_moe"]

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
DEEPSEEK_YARN = {**YARN, "factor": 40, "mscale": 0.7, "mscale_all_dim": 1.2, "beta_fast": 8}
FACTORS = {"short_factor": [1, 1.5, 2, 3], "long_factor": [2, 3, 5.5, 9]}
LONGROPE = {"rope_type": "longrope", "factor": 4.0, **FACTORS}
# The three steps of a text end at 7, 8 and 11 tokens.
DYNAMIC = {"rope_scaling": {"type": "dynamic", "factor": 3.0}, "max_position_embeddings": 7}
HALF_TURNED = {"type": "su", "short_factor": [1, 1.5], "long_factor": [2, 4]}
LAST_SLIDES = ["full_attention", "full_attention", "sliding_attention"]
WINDOW = {"use_sliding_window": True, "sliding_window": 4}
SETTINGS = [
    ("llama", DYNAMIC),
    ("llama", {"rope_scaling": YARN}),
    ("llama", {"rope_scaling": {**YARN, "attention_factor": 0.8, "beta_slow": 4}}),
    ("llama", {"rope_scaling": LONGROPE, "max_position_embeddings": 8}),
    ("llama", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 7}),
    ("falcon", DYNAMIC),
    ("gemma", {"rope_scaling": {"type": "yarn", "factor": 2.0, "truncate": False}}),
    ("gpt_neox", {"rope_scaling": YARN, "rotary_pct": 0.5}),
    ("phi", DYNAMIC),
    ("qwen2", {"rope_scaling": YARN}),
    ("qwen3", {**WINDOW, "max_window_layers": 1, "attention_bias": True, "rms_norm_eps": 0.1}),
    ("qwen3", {**WINDOW, "layer_types": LAST_SLIDES, "tie_word_embeddings": True}),
    ("qwen3_moe", {**WINDOW, "norm_topk_prob": True, "mlp_only_layers": [1], "head_dim": 4}),
    ("qwen3_moe", {"decoder_sparse_step": 2, "num_experts_per_tok": 4, "hidden_act": "relu"}),
    ("mixtral", {"sliding_window": 4, "num_local_experts": 5, "num_experts_per_tok": 3}),
    ("mixtral", {"num_experts_per_tok": 1, "head_dim": None}),
    ("gemma2", {"layer_types": None, "hidden_activation": "gelu", "hidden_act": "relu"}),
    ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None, "head_dim": 6}),
    ("gemma2", {"layer_types": LAST_SLIDES, "attention_bias": True, **DYNAMIC}),
    ("gemma3_text", {"layer_types": None, "sliding_window_pattern": 3, "rope_scaling": YARN}),
    ("gemma3_text", {"layer_types": None, "rope_local_base_freq": 50.0}),
    ("gemma3_text", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.0}),
    ("phi3", {"rope_scaling": None, "sliding_window": 4, "num_key_value_heads": None}),
    ("phi3", {"rope_scaling": HALF_TURNED, "partial_rotary_factor": 0.5}),
    ("gpt_oss", {"rope_scaling": None, "layer_types": None, "attention_bias": False}),
    ("gpt_oss", {"num_local_experts": 3, "num_experts_per_tok": 3, "head_dim": 4}),
    ("deepseek_v3", {"rope_scaling": DEEPSEEK_YARN, "rms_norm_eps": 0.1, "attention_bias": True}),
    ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False, "n_shared_experts": 2}),
    ("deepseek_v3", {"n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}),
    ("deepseek_v3", {"norm_topk_prob": False, "first_k_dense_replace": 0, "n_group": 1}),
]


def attention_of(key):
    """Only the eager attention of transformers caps the scores, and defines a row of padding."""
    return "eager" if key.startswith("gemma") else None


CASES = [
    *(case for key in KEYS for case in every_task(key, attention=attention_of(key))),
    *(Case(key, settings=settings, attention=attention_of(key)) for key, settings in SETTINGS),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


def test_the_experts_of_gpt_oss_are_bounded(tmp_path):
    """Seeded weights stay below the bound, so these are enlarged."""
    case = Case("gpt_oss")
    reference = harness.prepare(case, tmp_path).reference
    for layer in reference.model.layers:
        layer.mlp.experts.gate_up_proj.data *= 6
        layer.mlp.experts.down_proj.data /= 20
    reference.save_pretrained(tmp_path / "saved")
    folder = harness.build(case.key, tmp_path, checkpoint=tmp_path / "saved")
    harness.assert_same_outputs(harness.Pair(case, folder, reference))


def reference_runs(case, scratch):
    """In cached steps, since the keys of early tokens keep the speeds from before a switch."""
    pair = harness.prepare(case, scratch)
    session = harness.open_session(pair.folder / "model.onnx")
    axes = {**harness.input_axes(pair), "past_sequence_length": 0}
    inputs = harness.make_inputs(session, pair.config, axes, pad_left=True)
    inputs = {name: x for name, x in inputs.items() if not name.startswith("past_key_values")}
    cache, steps = None, []
    for start, end in steps_of(axes["sequence_length"]):
        step = {name: value[:, start:end] for name, value in inputs.items()}
        step["attention_mask"] = inputs["attention_mask"][:, :end]
        result = harness.run_reference(pair.reference, step, past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        steps.append(result.logits.numpy())
    logits = np.concatenate(steps, axis=1)
    logits[inputs["attention_mask"] == 0] = np.nan
    return {"model.onnx": (inputs, {"logits": logits})}

"""Each decoder gives what transformers gives, for each task and each setting that it reads."""

from tests.parity.harness import Case, assert_same_outputs, check, every_task, for_each, prepare

KEYS = [
    "bloom",
    "falcon",
    "gemma",
    "gpt2",
    "gpt_bigcode",
    "gpt_neo",
    "gpt_neox",
    "gptj",
    "llama",
    "mistral",
    "mpt",
    "phi",
    "qwen2",
]
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
NEW_FALCON = {"new_decoder_architecture": True, "num_kv_heads": 2}
SETTINGS = [
    ("bloom", {"apply_residual_connection_post_layernorm": True}),
    ("falcon", NEW_FALCON),
    ("falcon", {**NEW_FALCON, "num_ln_in_parallel_attn": 1, "ffn_hidden_size": 40}),
    ("falcon", {"alibi": True, "multi_query": False, "parallel_attn": False, "bias": True}),
    ("gemma", {"head_dim": 12, "attention_bias": True, "hidden_act": "gelu"}),
    ("gpt2", {"n_inner": 40, "tie_word_embeddings": False}),
    ("gpt_bigcode", {"multi_query": False}),
    ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False, "rotary_emb_base": 50}),
    ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    ("llama", {"rope_theta": 500000.0, "rms_norm_eps": 0.01, "num_key_value_heads": 1}),
    ("llama", {"rope_scaling": LLAMA3}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
    ("mistral", {"sliding_window": None, "head_dim": 4}),
    ("mpt", {"attn_config": {"clip_qkv": 1, "softmax_scale": 0.5}}),
    ("gpt_neo", {"attention_layers": ["local", "local", "global"], "window_size": 3}),
    ("phi", {"head_dim": 12}),
    ("phi", {"qk_layernorm": True, "num_key_value_heads": 2}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
]

CASES = [
    *(case for key in KEYS for case in every_task(key)),
    *every_task("codegen", parameters={"hidden_size": 64, "heads": 8}),
    *(Case(key, settings=settings) for key, settings in SETTINGS),
    # Only the eager attention of transformers 4.57 reads these two.
    Case("gpt2", settings={"scale_attn_by_inverse_layer_idx": True}, attention="eager"),
    Case("gpt2", settings={"scale_attn_weights": False}, attention="eager"),
    Case("gpt_neox", parameters={"hidden_size": 44, "heads": 2}),
    Case(
        "gpt2",
        "text-classification",
        settings={"pad_token_id": None, "num_labels": 5},
        axes={"batch_size": 1},
    ),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


def test_mistral_may_have_its_window_in_some_layers_only(tmp_path):
    """transformers saves such a model under another model type, so no checkpoint is compared."""
    kinds = ["sliding_attention", "full_attention", "sliding_attention"]
    assert_same_outputs(prepare(Case("mistral", settings={"layer_types": kinds}), tmp_path))

"""Each text encoder gives what transformers gives, for each task and each setting that it reads."""

import pytest

from tests.parity.harness import (
    Case,
    Pair,
    assert_same_outputs,
    build,
    check,
    every_task,
    for_each,
    load_reference,
    prepare,
)

KEYS = [
    "albert",
    "bert",
    "camembert",
    "convbert",
    "data2vec_text",
    "deberta",
    "deberta_v2",
    "distilbert",
    "electra",
    "flaubert",
    "ibert",
    "layoutlm",
    "mobilebert",
    "mpnet",
    "nystromformer",
    "roberta",
    "roformer",
    "squeezebert",
    "xlm",
    "xlm_qa",
    "xlm_roberta",
]
NEVER_CAUSAL = ["albert", "deberta", "deberta_v2", "distilbert", "layoutlm"]
XLMS = ["flaubert", "xlm", "xlm_qa"]

# Some norms and heads do not read the epsilon or the activation, and must not here either.
COMMON = {
    "layer_norm_eps": 0.05,
    "hidden_act": "silu",
    "intermediate_size": 40,
    "max_position_embeddings": 20,
    "type_vocab_size": 3,
    "tie_word_embeddings": False,
}
SUMMARY = {"summary_type": "mean", "summary_use_proj": True, "summary_activation": "tanh"}
THREE_LABELS = {"id2label": {"0": "a", "1": "b", "2": "c"}}
DEBERTA_V3 = {"position_buckets": 256, "max_relative_positions": -1}
LAYER_NORMS = {"normalization_type": "layer_norm", "layer_norm_eps": 0.05}

SETTINGS = [
    ("albert", {"num_hidden_groups": 2, "embedding_size": 48}),
    ("albert", {"inner_group_num": 2}),
    ("convbert", {"head_ratio": 3, "conv_kernel_size": 9, "embedding_size": 48}),
    ("convbert", {"head_ratio": 8, "num_groups": 4}),
    ("deberta", {"max_relative_positions": -1, "pos_att_type": "P2C | c2p"}),
    ("deberta", {"pos_att_type": ["c2p", "none"], "position_biased_input": True}),
    ("deberta", {"pos_att_type": ["p2c"]}),
    ("deberta", {"relative_attention": False}),
    ("deberta", {"pos_att_type": None}),
    ("deberta_v2", {"share_att_key": False, "norm_rel_ebd": "none", "position_buckets": -1}),
    ("deberta_v2", {"pos_att_type": ["c2p", "none"], "max_relative_positions": 7}),
    ("deberta_v2", {"pos_att_type": "p2c", "position_biased_input": True}),
    ("deberta_v2", {"relative_attention": False}),
    ("deberta_v2", {"conv_kernel_size": 3}),
    ("deberta_v2", {"conv_kernel_size": 5, "conv_groups": 2, "conv_act": "gelu"}),
    ("distilbert", {"hidden_dim": 40, "activation": "relu", "sinusoidal_pos_embds": True}),
    ("electra", {"embedding_size": 48}),
    ("flaubert", {"pre_norm": False}),
    ("layoutlm", {"max_2d_position_embeddings": 60}),
    ("mobilebert", LAYER_NORMS),
    ("mobilebert", {**LAYER_NORMS, "use_bottleneck": False, "num_feedforward_networks": 1}),
    ("mobilebert", {"use_bottleneck_attention": True, "num_feedforward_networks": 3}),
    ("mobilebert", {"key_query_shared_bottleneck": False, "intra_bottleneck_size": 48}),
    ("mobilebert", {"trigram_input": False}),
    ("mpnet", {"relative_attention_num_buckets": 40, "pad_token_id": 3}),
    ("nystromformer", {"conv_kernel_size": 65, "num_landmarks": 8, "segment_means_seq_len": 8}),
    ("nystromformer", {"conv_kernel_size": None}),
    ("roberta", {"pad_token_id": 3}),
    ("roformer", {"rotary_value": True}),
    ("squeezebert", {"q_groups": 1, "k_groups": 2, "v_groups": 3, "post_attention_groups": 6}),
    ("squeezebert", {"intermediate_groups": 2, "output_groups": 8}),
    ("xlm", {"causal": True, "gelu_activation": False}),
    ("xlm", {"n_langs": 3, "sinusoidal_embeddings": True, "n_words": 90}),
]
HEAD_SETTINGS = [
    ("bert", "text-classification", THREE_LABELS),
    ("convbert", "multiple-choice", SUMMARY),
    ("convbert", "text-classification", {"hidden_act": "relu"}),
    ("deberta", "fill-mask", {"embedding_size": 20}),
    ("deberta", "text-classification", {"pooler_hidden_act": "tanh"}),
    ("deberta_v2", "fill-mask", {"embedding_size": 20}),
    ("deberta_v2", "multiple-choice", {"type_vocab_size": 2}),
    ("electra", "multiple-choice", {"summary_use_proj": False, "summary_activation": None}),
    ("electra", "text-classification", {"hidden_act": "relu"}),
    ("mobilebert", "fill-mask", {"trigram_input": False, "embedding_size": 48}),
    ("mobilebert", "text-classification", {"classifier_activation": False}),
    ("nystromformer", "text-classification", {"hidden_act": "relu"}),
    ("roformer", "fill-mask", {"embedding_size": 20}),
    ("roformer", "multiple-choice", {"summary_type": "cls_index"}),
    ("roformer", "text-classification", {"hidden_act": "relu"}),
    ("xlm", "multiple-choice", THREE_LABELS),
    ("xlm", "text-classification", {**SUMMARY, **THREE_LABELS}),
]

CASES = [
    *(case for key in KEYS for case in every_task(key)),
    *(Case(key, "fill-mask", settings=COMMON) for key in KEYS if key != "ibert"),
    Case("ibert", "fill-mask", settings={**COMMON, "hidden_act": "gelu"}),
    *(Case(key, settings={"is_decoder": True}) for key in KEYS if key not in NEVER_CAUSAL + XLMS),
    *(Case(key, settings=settings) for key, settings in SETTINGS),
    *(Case(key, task, settings=settings) for key, task, settings in HEAD_SETTINGS),
    # Texts that are long enough to reach every bucket of distances, and to run past the last.
    Case("deberta_v2", settings=DEBERTA_V3, axes={"batch_size": 1, "sequence_length": 530}),
    Case("mpnet", axes={"sequence_length": 140}),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


@for_each([Case(key, parameters={"dtype": "float16"}) for key in KEYS])
def test_float16_stays_near_float32(case, tmp_path):
    assert_same_outputs(prepare(case, tmp_path), tolerance=0.03)


PUBLISHED = [
    ("albert/albert-base-v2", Case("albert", "fill-mask")),
    (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        Case("distilbert", "text-classification"),
    ),
]


@pytest.mark.parametrize(("name", "case"), PUBLISHED, ids=[name for name, _ in PUBLISHED])
def test_a_published_model_matches(name, case, checkpoint, tmp_path):
    source = checkpoint(name)
    folder = build(case.key, tmp_path, task=case.task_name, checkpoint=source)
    assert_same_outputs(Pair(case, folder, load_reference(case, source)), tolerance=1e-3)

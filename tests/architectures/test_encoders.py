"""The signatures of the text encoders, and the settings that they refuse."""

import numpy as np
import pytest

from onnxforge.architectures.registry import family_members
from tests.architectures.helpers import built, run, signature, write_config

KEYS = [architecture.name for architecture in family_members("encoders")]
TOKENS = "[batch_size,sequence_length]"
IDS, MASK, TYPES = (
    f"{name}:int64{TOKENS}" for name in ("input_ids", "attention_mask", "token_type_ids")
)
WITHOUT_TYPES = [
    "camembert",
    "data2vec_text",
    "deberta",
    "deberta_v2",
    "distilbert",
    "ibert",
    "modernbert",
    "mpnet",
    "roberta",
    "xlm_roberta",
]
INPUTS = {
    **{key: [IDS, MASK] for key in WITHOUT_TYPES},
    "layoutlm": [IDS, "bbox:int64[batch_size,sequence_length,4]", MASK, TYPES],
}
OUTPUTS = {"xlm_qa": [f"start_logits:float32{TOKENS}", f"end_logits:float32{TOKENS}"]}


@pytest.mark.parametrize("key", KEYS)
def test_the_default_signature_is_that_of_optimum(key):
    graph = built(key).model.graph
    states = ["last_hidden_state:float32[batch_size,sequence_length,32]"]
    assert signature(graph.input) == INPUTS.get(key, [IDS, MASK, TYPES])
    assert signature(graph.output) == OUTPUTS.get(key, states)


def test_deberta_takes_token_types_only_if_it_has_some(tmp_path):
    folder = write_config(tmp_path / "typed", "deberta", type_vocab_size=2)
    assert signature(built("deberta", checkpoint=folder).model.graph.input) == [IDS, MASK, TYPES]


def test_a_deep_mobilebert_stays_finite_in_float16_without_norms(tmp_path):
    depth = {"num_hidden_layers": 24, "num_feedforward_networks": 4}
    folder = write_config(tmp_path / "deep", "mobilebert", **depth)
    model = built("mobilebert", checkpoint=folder).model.SerializeToString()
    ids = np.array([[5, 6, 7]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    largest = np.abs(run(model, inputs)["last_hidden_state"]).max()
    # Attention multiplies two states.
    assert 0.1 < largest < np.sqrt(np.finfo(np.float16).max)


@pytest.mark.parametrize(
    ("key", "task", "name", "value"),
    [
        ("albert", "feature-extraction", "is_decoder", True),
        ("convbert", "feature-extraction", "conv_kernel_size", 4),
        ("convbert", "feature-extraction", "hidden_size", 30),
        ("convbert", "feature-extraction", "num_groups", 5),
        ("deberta", "feature-extraction", "pos_att_type", 5),
        ("deberta", "feature-extraction", "talking_head", True),
        ("deberta", "fill-mask", "legacy", False),
        ("deberta", "text-classification", "pooler_hidden_size", 8),
        ("deberta_v2", "feature-extraction", "attention_head_size", 4),
        ("deberta_v2", "feature-extraction", "conv_kernel_size", 2),
        ("deberta_v2", "feature-extraction", "position_buckets", 7),
        ("deberta_v2", "feature-extraction", "position_buckets", 30),
        ("electra", "multiple-choice", "summary_type", "attn"),
        ("ibert", "feature-extraction", "quant_mode", True),
        ("mobilebert", "feature-extraction", "intra_bottleneck_size", 18),
        ("mobilebert", "feature-extraction", "key_query_shared_bottleneck", False),
        ("mobilebert", "feature-extraction", "normalization_type", "batch_norm"),
        ("mobilebert", "fill-mask", "embedding_size", 64),
        ("mpnet", "feature-extraction", "relative_attention_num_buckets", 16),
        ("nystromformer", "feature-extraction", "num_landmarks", 16),
        ("roberta", "feature-extraction", "pad_token_id", None),
        ("roberta", "feature-extraction", "pad_token_id", 600),
        ("roberta", "feature-extraction", "position_embedding_type", "relative_key"),
        ("roformer", "feature-extraction", "hidden_size", 12),
        ("squeezebert", "feature-extraction", "embedding_size", 16),
        ("squeezebert", "feature-extraction", "k_groups", 5),
        ("xlm", "fill-mask", "asm", True),
        ("xlm", "text-classification", "summary_use_proj", False),
    ],
)
def test_a_setting_that_is_not_built_is_refused_by_name(key, task, name, value, forge, tmp_path):
    folder = write_config(tmp_path / "settings", key, **{name: value})
    sets = ("--set", f"checkpoint={folder}", "--set", f"task={task}")
    outcome = forge("build", f"arch/{key}", *sets, "-o", tmp_path / "out")
    assert outcome.status == 2
    assert name in outcome.stderr
    assert "is not supported" in outcome.stderr

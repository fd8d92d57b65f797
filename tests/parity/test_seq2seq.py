"""Each encoder-decoder gives what transformers gives, for each task and each setting it reads."""

from dataclasses import replace

import pytest
import torch
import transformers
from transformers.models.t5.modeling_t5 import T5Attention

from onnxforge.architectures.blocks.relative_bias import Buckets
from onnxforge.architectures.seq2seq import t5
from tests.parity import harness
from tests.parity.harness import Case, Pair, build, every_task, for_each, load_reference, prepare
from tests.parity.seq2seq import assert_same_features, assert_same_steps

TEXT_KEYS = [
    "bart",
    "blenderbot",
    "blenderbot_small",
    "encoder-decoder",
    "longt5",
    "m2m_100",
    "marian",
    "mbart",
    "mt5",
    "pegasus",
    "t5",
]
SPEECH = "AutoModelForSpeechSeq2Seq"
# Whisper's 1500 states are slow to compare, so most of its cases have 50.
SHORT = {"max_source_positions": 50}
UNEVEN = {
    "encoder_layers": 4,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 20,
    "decoder_ffn_dim": 28,
}
UNTIED = {"tie_word_embeddings": False}
GLOBAL = {"encoder_attention_type": "transient-global"}
SETTINGS = [
    ("bart", {**UNEVEN, "scale_embedding": True, "activation_function": "relu"}),
    ("blenderbot", {"scale_embedding": False, **UNTIED}),
    ("longt5", {"local_radius": 0, "d_kv": 5, "feed_forward_proj": "gated-gelu", **UNTIED}),
    ("longt5", {**GLOBAL, "local_radius": 30, "global_block_size": 3}),
    (
        "longt5",
        {**GLOBAL, "relative_attention_num_buckets": 4, "relative_attention_max_distance": 3},
    ),
    ("m2m_100", {"pad_token_id": 4, "scale_embedding": False}),
    ("marian", {"share_encoder_decoder_embeddings": False}),
    ("marian", {"share_encoder_decoder_embeddings": False, **UNTIED}),
    ("mt5", {"tie_word_embeddings": True}),
    ("t5", {"d_kv": 5, "num_decoder_layers": 2, "layer_norm_epsilon": 0.01}),
    ("t5", {"relative_attention_num_buckets": 9, "relative_attention_max_distance": 7}),
    ("t5", {"feed_forward_proj": "gated-silu", "num_decoder_layers": None, **UNTIED}),
    ("t5", {"feed_forward_proj": "relu", "dense_act_fn": "gelu", "is_gated_act": True}),
]
_TOWER = {"hidden_size": 20, "d_kv": 5, "d_ff": 12, "dense_act_fn": "relu"}
PIX2STRUCT = {
    "vision_config": {
        **_TOWER,
        "num_hidden_layers": 1,
        "num_attention_heads": 3,
        "layer_norm_eps": 0.1,
        "patch_embed_hidden_size": 12,
        "seq_len": 70,
    },
    "text_config": {
        **_TOWER,
        "vocab_size": 50,
        "num_layers": 2,
        "num_heads": 4,
        "layer_norm_epsilon": 0.1,
        "relative_attention_num_buckets": 6,
        "relative_attention_max_distance": 7,
    },
}
ODD_SIZES = {"hidden_size": 35, "heads": 5}
KERNELS = {"num_conv_layers": 3, "conv_kernel_sizes": [4, 3, 2]}


def speech(case):
    return replace(case, reference=SPEECH) if "speech-recognition" in case.task_name else case


CASES = [
    *(case for key in TEXT_KEYS for case in every_task(key)),
    *(Case(key, settings=settings) for key, settings in SETTINGS),
    Case("bart", "text-generation-with-past", settings=UNEVEN),
    Case("bart", "text-classification", settings={**UNEVEN, "decoder_start_token_id": 7}),
    Case("marian", parameters=ODD_SIZES),
    Case("m2m_100", parameters=ODD_SIZES),
    Case("t5", axes={"encoder_sequence_length": 150}),
    Case("pix2struct", "image-to-text-with-past"),
    Case("pix2struct", "image-to-text", axes={"encoder_sequence_length": 40}),
    Case("pix2struct", settings={"tie_word_embeddings": True, **PIX2STRUCT}),
    *every_task("encoder-decoder", parameters={"decoder": "bert"}),
    *map(speech, [*every_task("whisper", settings=SHORT), *every_task("speech_to_text")]),
    Case("whisper", axes={"batch_size": 1}, reference=SPEECH),
    Case(
        "whisper",
        settings={**SHORT, **UNEVEN, **UNTIED, "num_mel_bins": 16, "scale_embedding": True},
        reference=SPEECH,
    ),
    Case("whisper", "audio-classification", settings={**SHORT, "use_weighted_layer_sum": True}),
    Case("speech_to_text", settings={**KERNELS, **UNEVEN, "input_channels": 2}, reference=SPEECH),
    Case("speech_to_text", settings={"pad_token_id": 3, **UNTIED}, reference=SPEECH),
]


def assert_same_outputs(pair, tolerance=harness.TOLERANCE):
    if (pair.folder / "encoder_model.onnx").exists():
        assert_same_steps(pair, tolerance)
    elif pair.case.task_name == "feature-extraction":
        assert_same_features(pair, tolerance)
    elif pair.case.task_name == "text-classification":
        assert_same_labels(pair, tolerance)
    else:
        harness.assert_same_outputs(pair, tolerance)


def assert_same_labels(pair, tolerance):
    """BART classifies by the last end token, so each text has two."""
    session = harness.open_session(pair.folder / "model.onnx")
    inputs = harness.make_inputs(session, pair.config, harness.AXES)
    for ids, length in zip(inputs["input_ids"], inputs["attention_mask"].sum(1), strict=True):
        ids[[2, length - 1]] = pair.config.eos_token_id
    expected = harness.run_reference(pair.reference, inputs).logits.numpy()
    harness.assert_close("logits", harness.run(session, inputs)["logits"], expected, tolerance)


def from_saved(case, model, scratch):
    """Save transformers' model, and pair it with a build from that checkpoint."""
    model.save_pretrained(scratch / "saved")
    folder = build(case.key, scratch / "built", task=case.task_name, checkpoint=scratch / "saved")
    return Pair(case, folder, model)


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    pair = prepare(case, tmp_path)
    assert_same_outputs(pair)
    if case.key in ("marian", "pegasus"):
        # Their checkpoints may hold the sinusoids as a table, which a seeded model works out.
        assert_same_outputs(from_saved(case, pair.reference, tmp_path))
    else:
        harness.assert_checkpoint_gives_same_model(pair, tmp_path)


@for_each(
    [
        speech(Case(key, parameters={"dtype": "float16"}))
        for key in ("bart", "encoder-decoder", "longt5", "marian", "speech_to_text", "t5")
    ]
)
def test_float16_stays_near_float32(case, tmp_path):
    assert_same_outputs(prepare(case, tmp_path), tolerance=0.1)


@for_each(
    [
        Case("longt5", "feature-extraction", settings=settings)
        for settings in ({}, GLOBAL, {**GLOBAL, "global_block_size": 7})
    ]
)
def test_windows_and_blocks_fit_every_length(case, tmp_path):
    pair = prepare(case, tmp_path)
    for batch_size, tokens in ((1, 1), (2, 3), (3, 5), (3, 8), (3, 13), (3, 37), (1, 300)):
        axes = {"batch_size": batch_size, "encoder_sequence_length": tokens}
        assert_same_outputs(replace(pair, case=replace(case, axes=axes)))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("count", [4, 9, 32, 64, 320])
def test_every_distance_falls_in_the_bucket_of_transformers(count, causal):
    for reach in (count, 2 * count, 500, 512, 800, 1024):
        offsets = torch.arange(-reach, reach + 1)
        expected = T5Attention._relative_position_bucket(offsets, not causal, count, reach)
        assert Buckets(count, reach, causal).by_offset() == expected.tolist()


def test_a_wrong_constant_fails_the_comparison(monkeypatch, tmp_path):
    monkeypatch.setattr(t5, "configured_buckets", lambda config, causal: Buckets(32, 64, causal))
    pair = prepare(Case("t5"), tmp_path)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_outputs(pair)


def lively(model):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.uniform_(-0.5, 0.5, generator=generator)
    return model.eval()


def tiny_config(key, scratch, **settings):
    return transformers.AutoConfig.from_pretrained(build(key, scratch / "tiny"), **settings)


@pytest.mark.parametrize("task", ["text2text-generation-with-past", "text-generation"])
def test_a_checkpoint_of_the_base_model_generates(task, tmp_path):
    """It has no prefix, no head and no bias for the logits, as facebook/bart-large has none."""
    case = Case("bart", task)
    config = tiny_config("bart", tmp_path)
    whole = lively(transformers.BartForConditionalGeneration(config))
    pair = replace(from_saved(case, whole.model, tmp_path), reference=whole)
    if task == "text-generation":
        alone = transformers.BartForCausalLM(config).eval()
        assert not alone.load_state_dict(whole.state_dict(), strict=False).missing_keys
        pair = replace(pair, reference=alone)
    assert_same_outputs(pair)


def test_untied_halves_may_each_have_a_table(tmp_path):
    model = transformers.BartForConditionalGeneration(tiny_config("bart", tmp_path, **UNTIED))
    for half in (model.model.encoder, model.model.decoder):
        half.embed_tokens.weight = torch.nn.Parameter(half.embed_tokens.weight.clone())
    assert_same_outputs(from_saved(Case("bart"), lively(model), tmp_path))


def test_a_stored_table_of_sinusoids_is_used_as_it_is(tmp_path):
    model = transformers.PegasusForConditionalGeneration(tiny_config("pegasus", tmp_path))
    assert_same_outputs(from_saved(Case("pegasus"), lively(model), tmp_path))


@pytest.mark.parametrize("decoder", ["gpt2", "bert"])
def test_states_of_another_width_are_projected(decoder, tmp_path):
    sections = {
        side: transformers.AutoConfig.from_pretrained(
            build("encoder-decoder", tmp_path / side, decoder=decoder, hidden_size=size)
        ).to_dict()[side]
        for side, size in (("encoder", 24), ("decoder", 32))
    }
    model = transformers.EncoderDecoderModel(transformers.EncoderDecoderConfig(**sections))
    assert_same_outputs(from_saved(Case("encoder-decoder"), lively(model), tmp_path))


PUBLISHED = [
    ("google-t5/t5-small", Case("t5")),
    # Gated, with a head of its own.
    ("google/flan-t5-small", Case("t5", "text2text-generation")),
    ("openai/whisper-tiny", Case("whisper", axes={"batch_size": 1}, reference=SPEECH)),
]


@pytest.mark.parametrize(("name", "case"), PUBLISHED, ids=[name for name, _ in PUBLISHED])
def test_a_published_model_matches(name, case, checkpoint, tmp_path):
    source = checkpoint(name)
    folder = build(case.key, tmp_path, task=case.task_name, checkpoint=source)
    assert_same_outputs(Pair(case, folder, load_reference(case, source)), tolerance=1e-3)

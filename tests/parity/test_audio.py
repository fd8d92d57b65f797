"""The models of waveforms, and the spectrogram transformer, give what transformers gives."""

from dataclasses import replace
from functools import partial

import pytest
from safetensors.torch import load_file, save_file

from onnxforge.architectures.audio import sew, waveform
from tests.parity import harness
from tests.parity.harness import (
    Pair,
    assert_same_outputs,
    build,
    check,
    for_each,
    load_reference,
    prepare,
)

AST = "audio_spectrogram_transformer"
CONFORMER = "wav2vec2-conformer"
WAVEFORM_KEYS = [
    "data2vec_audio",
    "hubert",
    "sew",
    "sew_d",
    "unispeech",
    "unispeech_sat",
    "wav2vec2",
    CONFORMER,
    "wavlm",
]
# The tiny convolutions make 23 frames of these, and every one leaves some over.
SAMPLES = {"sequence_length": 1601}
Case = partial(harness.Case, axes=SAMPLES)

THREE_LABELS = {"id2label": {"0": "a", "1": "b", "2": "c"}}
LAYERS = {"intermediate_size": 50, "hidden_act": "relu", "layer_norm_eps": 0.1}
# What every model of waveforms reads.
SHARED = {
    **LAYERS,
    "feat_extract_activation": "silu",
    "conv_dim": [12, 20, 28, 10],
    "conv_kernel": [10, 3, 1, 2],
    "conv_stride": [5, 2, 1, 3],
    "conv_bias": True,
    "num_conv_pos_embeddings": 5,
    "num_conv_pos_embedding_groups": 3,
}
STABLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "layer_norm_eps": 0.1}
MIXED = {"use_weighted_layer_sum": True, "classifier_proj_size": 10, **THREE_LABELS}
ADAPTER = {"add_adapter": True}
OTHER_ADAPTER = {**ADAPTER, "num_adapter_layers": 2, "output_hidden_size": 20}
TDNN = {"tdnn_dim": [10, 14, 9], "tdnn_kernel": [2, 3, 1], "tdnn_dilation": [3, 2, 1]}

CASES = [
    *(case for key in [AST, *WAVEFORM_KEYS] for case in harness.every_task(key, axes=SAMPLES)),
    *(Case(key, settings=SHARED) for key in WAVEFORM_KEYS),
    *(Case(key, "audio-classification", settings=MIXED) for key in WAVEFORM_KEYS),
    # data2vec_audio has neither of these settings, and sew has only the second.
    *(Case(key, settings=STABLE) for key in WAVEFORM_KEYS),
    *(Case(key, settings={**STABLE, "adapter_attn_dim": 7}) for key in WAVEFORM_KEYS),
    Case("wav2vec2", settings={"adapter_attn_dim": 7}),
    Case("wav2vec2", "audio-frame-classification", settings={**STABLE, **MIXED}),
    Case("wav2vec2", settings=ADAPTER),
    Case("wav2vec2", settings={**OTHER_ADAPTER, "adapter_kernel_size": 1, "layer_norm_eps": 0.1}),
    Case("wav2vec2", "audio-xvector", settings={**ADAPTER, "num_adapter_layers": 1}),
    Case("wav2vec2", "audio-xvector", settings={**ADAPTER, **MIXED}),
    Case("wav2vec2", "audio-xvector", settings={**TDNN, "xvector_output_dim": 11}),
    Case("wav2vec2", "feature-extraction", settings={"vocab_size": None}),
    Case("data2vec_audio", settings={"conv_pos_kernel_size": 4}),
    Case(
        "data2vec_audio",
        "feature-extraction",
        settings={**OTHER_ADAPTER, "adapter_kernel_size": 4, "adapter_stride": 3},
    ),
    Case("hubert", settings={"feat_proj_layer_norm": False}),
    Case("hubert", settings={"conv_pos_batch_norm": True}),
    Case("sew", settings={"conv_dim": [16, 16, harness.OTHER_SIZES["hidden_size"]]}),
    Case("sew", settings={"squeeze_factor": 1}),
    Case("sew", settings={"squeeze_factor": 3}),
    # The stride is longer than the half of the kernel.
    Case("sew", settings={"squeeze_factor": 4, "num_conv_pos_embeddings": 3}),
    Case("sew", settings={"squeeze_factor": 4, "num_conv_pos_embeddings": 2}),
    Case("sew_d", axes={"sequence_length": 1064}),
    Case("sew_d", axes={"sequence_length": 6000}, settings={"feature_layer_norm_eps": 0.1}),
    Case("sew_d", settings={"share_att_key": False, "norm_rel_ebd": "none", "squeeze_factor": 3}),
    Case("sew_d", settings={"position_buckets": -1, "max_relative_positions": 5}),
    Case(
        "sew_d",
        settings={
            "pos_att_type": ["p2c"],
            "conv_kernel_size": 3,
            "conv_groups": 2,
            "hidden_dropout_prob": 0,
        },
    ),
    Case("sew_d", settings={"relative_attention": False}),
    Case("wavlm", axes={"sequence_length": 700}, settings={**ADAPTER, "num_adapter_layers": 1}),
    Case("wavlm", settings={"num_buckets": 9, "max_bucket_distance": 7}),
    Case(CONFORMER, axes={"sequence_length": 6000}, settings={"max_source_positions": 10}),
    Case(CONFORMER, settings={"position_embeddings_type": "rotary", "rotary_embedding_base": 50}),
    Case(CONFORMER, settings={"position_embeddings_type": None, "conv_depthwise_kernel_size": 3}),
    Case(CONFORMER, "feature-extraction", settings=OTHER_ADAPTER),
    Case(AST, settings={**LAYERS, **THREE_LABELS, "qkv_bias": False}),
    Case(
        AST,
        "feature-extraction",
        settings={
            "max_length": 37,
            "num_mel_bins": 21,
            "patch_size": 5,
            "frequency_stride": 7,
            "time_stride": 3,
        },
    ),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


@for_each(
    [Case("wav2vec2"), Case("sew"), Case("sew_d"), Case("sew", settings={"squeeze_factor": 3})]
)
def test_every_length_keeps_all_its_frames(case, tmp_path):
    pair = prepare(case, tmp_path)
    # The count of frames grows from three to seven, at 340 and then every 64 samples.
    for samples in (276, 339, 340, 404, 468, 531, 532):
        resized = replace(case, axes={"batch_size": 1, "sequence_length": samples})
        assert_same_outputs(replace(pair, case=resized))


@for_each(
    [
        *(Case(key, parameters={"dtype": "float16"}) for key in [AST, *WAVEFORM_KEYS]),
        Case("wav2vec2", "audio-xvector", {"dtype": "float16"}),
    ]
)
def test_float16_stays_near_float32(case, tmp_path):
    assert_same_outputs(prepare(case, tmp_path), tolerance=0.03)


@pytest.mark.parametrize("task", ["automatic-speech-recognition", "feature-extraction"])
@pytest.mark.parametrize(
    "names",
    [
        ("weight_g", "weight_v"),
        ("parametrizations.weight.original0", "parametrizations.weight.original1"),
    ],
    ids=["weight_g", "parametrizations"],
)
def test_a_normed_weight_is_read_in_either_spelling(names, task, tmp_path):
    pair = prepare(Case("wav2vec2", task), tmp_path)
    pair.reference.save_pretrained(tmp_path / "saved")
    path = tmp_path / "saved" / "model.safetensors"
    tensors = load_file(path)
    for index, name in enumerate(names):
        ending = f"parametrizations.weight.original{index}"
        [saved] = [key for key in tensors if key.endswith(ending)]
        tensors[saved.removesuffix(ending) + name] = tensors.pop(saved)
    save_file(tensors, path)
    folder = build("wav2vec2", tmp_path, task=task, checkpoint=path.parent)
    assert_same_outputs(replace(pair, folder=folder))


def test_a_published_model_matches(checkpoint, tmp_path):
    source = checkpoint("facebook/wav2vec2-base-960h")
    case = Case("wav2vec2", axes={"batch_size": 2, "sequence_length": 16001})
    folder = build(case.key, tmp_path, checkpoint=source)
    assert_same_outputs(Pair(case, folder, load_reference(case, source)), tolerance=1e-3)
    assert (folder / "vocab.json").read_bytes() == (source / "vocab.json").read_bytes()


@pytest.mark.parametrize(
    ("key", "module", "name", "wrong"),
    [
        ("wav2vec2", waveform, "TORCH_EPSILON", 1e-3),
        ("sew", sew, "activate", lambda net, x: net.g.Relu(x)),
    ],
)
def test_a_mistake_fails_the_comparison(key, module, name, wrong, monkeypatch, tmp_path):
    monkeypatch.setattr(module, name, wrong)
    pair = prepare(Case(key), tmp_path)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_outputs(pair)

"""The signatures, test data and refusals of the models of sound."""

import json

import numpy as np
import onnx
import pytest

import onnxforge
from tests.architectures.helpers import built, run, signature, write_config

AST = "audio_spectrogram_transformer"
WAVEFORM_KEYS = ["data2vec_audio", "hubert", "sew", "unispeech", "unispeech_sat", "wav2vec2"]
FRAMES = "( ( ( sequence_length - 8 ) // 4 + 1 - 8 ) // 4 + 1 - 8 ) // 4 + 1"


def noise(*shape):
    return {"input_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


@pytest.mark.parametrize("key", WAVEFORM_KEYS)
def test_a_model_of_waveforms_transcribes_by_default(key):
    result = built(key)
    graph = result.model.graph
    assert signature(graph.input) == ["input_values:float32[batch_size,sequence_length]"]
    assert signature(graph.output) == [f"logits:float32[batch_size,{FRAMES},512]"]
    assert sorted(json.loads(result.files["vocab.json"]).values()) == list(range(512))


@pytest.mark.parametrize(
    ("task", "outputs"),
    [
        ("audio-classification", ["logits:float16[batch_size,2]"]),
        ("audio-frame-classification", [f"logits:float16[batch_size,{FRAMES},2]"]),
        ("audio-xvector", ["logits:float16[batch_size,18]", "embeddings:float16[batch_size,18]"]),
        ("feature-extraction", [f"last_hidden_state:float16[batch_size,{FRAMES},18]"]),
    ],
)
def test_each_task_has_its_outputs(task, outputs):
    result = built("wav2vec2", task=task, hidden_size=18, heads=3, dtype="float16")
    assert signature(result.model.graph.output) == outputs


def test_the_spectrogram_transformer_takes_a_fixed_size():
    graph = built(AST).model.graph
    assert signature(graph.input) == ["input_values:float32[batch_size,64,32]"]
    assert signature(graph.output) == ["logits:float32[batch_size,2]"]


def test_sew_gives_zeros_for_a_frame_that_it_cannot_pair():
    model = built("sew", task="feature-extraction").model.SerializeToString()
    [states] = run(model, noise(1, 276))["last_hidden_state"]
    assert states.any(axis=1).tolist() == [True, True, False]


def test_a_speaker_of_a_single_frame_has_a_finite_embedding():
    model = built("wav2vec2", task="audio-xvector").model.SerializeToString()
    assert np.isfinite(run(model, noise(1, 660))["embeddings"]).all()


@pytest.mark.parametrize(
    ("key", "task"),
    [
        ("sew", "automatic-speech-recognition"),
        ("data2vec_audio", "audio-xvector"),
        (AST, "audio-classification"),
    ],
)
def test_an_older_opset_gives_the_same_outputs(key, task):
    older = onnxforge.build(f"arch/{key}", parameters={"task": task}, opset=13)
    inputs = noise(2, 64, 32) if key == AST else noise(2, 1601)
    np.testing.assert_allclose(
        run(older.model.SerializeToString(), inputs)["logits"],
        run(built(key, task=task).model.SerializeToString(), inputs)["logits"],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("key", "task"), [("sew", "feature-extraction"), ("wav2vec2", "audio-xvector")]
)
def test_samples_are_found_for_convolutions_of_a_real_reach(key, task, forge, tmp_path):
    settings = {"conv_dim": [8] * 4, "conv_kernel": [10, 8, 8, 8], "conv_stride": [5, 4, 4, 4]}
    folder = write_config(tmp_path / "checkpoint", key, **settings, add_adapter=True)
    parameters = {"task": task, "checkpoint": folder}
    onnxforge.build([f"arch/{key}"], tmp_path / "out", parameters=parameters, test_data=True)
    data = tmp_path / "out" / "arch" / key / "test_data_set_0"
    assert onnx.numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb")).std() > 0.05
    outcome = forge("validate", tmp_path / "out", "--run", "--strict")
    assert outcome.status == 0, outcome.stdout


@pytest.mark.parametrize(
    ("key", "task", "settings"),
    [
        ("wav2vec2", "feature-extraction", {"feat_extract_norm": "batch"}),
        ("hubert", "feature-extraction", {"feat_extract_activation": "prelu"}),
        ("sew", "feature-extraction", {"conv_stride": [4, 4]}),
        ("sew", "feature-extraction", {"squeeze_factor": 0}),
        ("unispeech", "feature-extraction", {"num_conv_pos_embedding_groups": 5}),
        ("unispeech", "automatic-speech-recognition", {"vocab_size": None}),
        ("unispeech_sat", "audio-xvector", {"tdnn_dilation": [1]}),
        ("wav2vec2", "audio-classification", {"add_adapter": True}),
        ("data2vec_audio", "audio-frame-classification", {"add_adapter": True}),
        (AST, "audio-classification", {"patch_size": 33}),
    ],
)
def test_a_setting_that_cannot_be_built_is_refused_by_name(key, task, settings, forge, tmp_path):
    folder = write_config(tmp_path / "checkpoint", key, **settings)
    options = ["--set", f"task={task}", "--set", f"checkpoint={folder}"]
    outcome = forge("build", f"arch/{key}", *options, "-o", tmp_path / "out")
    assert outcome.status == 2
    assert all(name in outcome.stderr for name in settings), outcome.stderr

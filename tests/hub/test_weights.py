"""The weight commands on published models, read straight from the Hugging Face cache."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxforge import restore_weights, sparsify, strip_weights
from tests.weights.helpers import actions, is_lively, normal, run

TOKENS = np.array([[11, 52, 33, 74, 25, 96, 47, 18]])
SENTENCE = {"input_ids": TOKENS, "attention_mask": TOKENS * 0 + 1, "token_type_ids": TOKENS * 0}
FEEDS = {
    "minilm": SENTENCE,
    "minilm-int8": SENTENCE,
    "piper": {
        "input": TOKENS,
        "input_lengths": np.array([TOKENS.size]),
        "scales": np.float32([0.667, 1, 0.8]),
    },
    "kokoro": {
        "input_ids": TOKENS,
        "style": normal("style", 1, 256) / 10,
        "speed": np.float32([4]),
    },
}


@pytest.mark.parametrize("stats", [True, False])
@pytest.mark.parametrize("name", FEEDS)
def test_it_strips_to_a_small_file_that_restores_and_runs(published, tmp_path, name, stats):
    stripped, restored = tmp_path / "stripped.onnx", tmp_path / "restored.onnx"
    strip_weights(published(name), stripped, stats=stats)
    share = stripped.stat().st_size / published(name).stat().st_size
    assert share < (0.01 if name == "minilm" else 0.02)
    for seed in (42, 1, 2):
        restore_weights(stripped, restored, seed=seed)
        assert is_lively(run(restored, **FEEDS[name]))
    restored.unlink()


@pytest.mark.parametrize("name", FEEDS)
def test_no_stripped_value_survives_and_little_stays(published, name):
    result = strip_weights(published(name))
    data, gone = result.model.SerializeToString(), actions(result, "stripped")
    assert sum(report.bytes for report in result.tensors if report.action == "kept") < 32_000
    for tensor in onnx.load(published(name)).graph.initializer:
        raw = numpy_helper.to_array(tensor).tobytes()
        for start in (0, len(raw) // 2, len(raw) - 12):
            piece = raw[start : start + 12]
            # Runs of zeros or ones occur in any file.
            assert tensor.name not in gone or len(set(piece)) < 6 or piece not in data


def test_minilm_is_pruned_to_the_same_weights_as_by_polygraphy(published, tmp_path):
    ours, theirs = tmp_path / "ours.onnx", tmp_path / "theirs.onnx"
    polygraphy = Path(sys.executable).with_name("polygraphy")
    subprocess.run([polygraphy, "surgeon", "prune", published("minilm"), "-o", theirs], check=True)
    assert len(actions(sparsify(published("minilm"), ours), "pruned")) == 36
    assert list(onnx.load(ours).graph.initializer) == list(onnx.load(theirs).graph.initializer)


@pytest.mark.parametrize("name", FEEDS)
def test_it_is_pruned_to_a_model_that_runs(published, tmp_path, name):
    pruned = tmp_path / "pruned.onnx"
    assert len(actions(sparsify(published(name), pruned), "pruned")) >= 36
    assert sparsify(pruned, check=True).ok
    assert is_lively(run(pruned, **FEEDS[name]))
    pruned.unlink()

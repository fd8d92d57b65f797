"""A model that the first release stripped must open and restore, to the same bytes, for ever."""

import hashlib
from pathlib import Path

import onnx
import pytest

from onnxforge import restore_weights, sparsify, strip_weights
from tests.weights.helpers import actions, is_lively, run, values

STRIPPED = Path(__file__).with_name("format_1.onnx")


def test_it_restores_from_its_records_and_runs():
    result = restore_weights(STRIPPED)
    restored = result.model

    assert result.warnings == ()
    assert actions(result, "restored") == {
        *("sparse", "gain", "variance", "quantized", "bias", "head.coefficients")
    }
    assert all("from its statistics" in report.reason for report in result.tensors)
    onnx.checker.check_model(restored, full_check=True)
    assert is_lively(run(restored))
    assert (restored.doc_string, restored.graph.initializer[0].doc_string) == (
        "notes",
        "first layer",
    )
    assert actions(sparsify(restored, check=True), "sparse") == {"sparse"}
    assert values(restored, "gain").mean() == pytest.approx(1, abs=0.1)


def test_the_same_seed_gives_the_same_bytes():
    restored = restore_weights(STRIPPED, seed=42).model.SerializeToString()
    assert (
        hashlib.sha256(restored).hexdigest()
        == "1c7c692321bf1c8225f013e1bdf327d84f4bd3ec3ad5198e3917bbeee232f05f"
    )


def test_stripping_it_again_changes_nothing():
    assert strip_weights(STRIPPED).model.SerializeToString() == STRIPPED.read_bytes()

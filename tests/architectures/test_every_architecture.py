"""What holds for every architecture."""

import pytest

import onnxforge
from onnxforge.architectures.registry import FAMILIES, all_architectures, family_members
from tests.architectures import golden, values
from tests.architectures.helpers import built, contents
from tests.architectures.replay import check_replay

KEYS = list(all_architectures())


def test_each_architecture_is_defined_once():
    assert sorted(member.name for family in FAMILIES for member in family_members(family)) == KEYS


def test_no_recorded_architecture_has_gone():
    paths = [*golden.FOLDER.glob("*.json"), *values.FOLDER.glob("*.json")]
    assert {path.stem for path in paths} <= set(KEYS)


@pytest.mark.parametrize("key", KEYS)
def test_each_task_is_small_has_no_warning_and_keeps_its_bytes(key):
    hashes = {}
    for task in all_architectures()[key].tasks:
        result = built(key, task=task)
        files = contents(result)
        assert sum(map(len, files.values())) < 1_000_000
        for name, model in result.models.items():
            findings = [
                finding
                for finding in onnxforge.validate(model).findings
                if finding.severity != "note" and not _is_unused_cache(finding)
            ]
            assert not findings, f"{task}: {name}"
        hashes[task] = golden.digest(files)
    assert hashes == golden.recorded(key), golden.__doc__


# One of each kind. `exhaustive/` replays them all.
@pytest.mark.parametrize("key", ["bert", "llama", "t5", "resnet", "wav2vec2", "clip"])
def test_test_data_replays_in_onnxruntime_and_in_float16(key, tmp_path):
    check_replay(key, tmp_path)


def _is_unused_cache(finding):
    return finding.rule == "unused-input" and finding.tensor.startswith("past_key_values")

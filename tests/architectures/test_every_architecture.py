"""What holds for every architecture."""

import numpy as np
import onnx
import pytest

import onnxforge
from onnxforge.architectures.registry import FAMILIES, all_architectures, family_members
from tests.architectures import golden, values
from tests.architectures.helpers import built, contents, run, tensors_in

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


@pytest.mark.parametrize("key", KEYS)
def test_test_data_replays_in_onnxruntime_and_in_float16(key, tmp_path):
    shallow = {} if "layers" in all_architectures()[key].without else {"layers": 1}
    onnxforge.build([f"arch/{key}"], tmp_path, parameters=shallow, test_data=True)
    folder, halved = tmp_path / "arch" / key, contents(built(key, dtype="float16", **shallow))
    for path in folder.rglob("*.onnx"):
        file = path.relative_to(folder).as_posix()
        onnx.checker.check_model(path, full_check=True)
        data = (folder if file == "model.onnx" else path.with_suffix("")) / "test_data_set_0"
        inputs, expected = tensors_in(data, "input"), tensors_in(data, "output")
        actual = run(path, inputs)
        half = run(halved[file], {name: _half(x) for name, x in inputs.items()})
        assert actual.keys() == expected.keys()
        assert np.abs(next(iter(actual.values()))).max() > 0.01
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-3, atol=1e-4, err_msg=name)
            assert half[name].dtype == np.float16
            np.testing.assert_allclose(half[name], value, rtol=0.05, atol=0.1, err_msg=name)


def _is_unused_cache(finding):
    return finding.rule == "unused-input" and finding.tensor.startswith("past_key_values")


def _half(array):
    return array.astype(np.float16) if array.dtype == np.float32 else array

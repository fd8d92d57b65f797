"""Replays an architecture's test data in onnxruntime, also on its float16 form."""

import numpy as np
import onnx

import onnxforge
from onnxforge.architectures.registry import all_architectures
from tests.architectures.helpers import built, contents, run, tensors_in


def check_replay(key, tmp_path):
    shallow = {} if "layers" in all_architectures()[key].without else {"layers": 1}
    result = onnxforge.build([f"arch/{key}"], tmp_path, parameters=shallow, test_data=True)
    assert {case.oracle for case in result.recipes[0].cases} == {("reference", "onnxruntime")}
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


def _half(array):
    return array.astype(np.float16) if array.dtype == np.float32 else array

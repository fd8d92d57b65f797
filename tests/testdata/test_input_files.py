"""The reader behind `--inputs FILE`."""

import numpy as np
import onnx
import pytest

from onnxforge import ForgeError, pack
from onnxforge.input_files import read_inputs, read_samples
from onnxforge.model import load_model

MODEL = load_model(
    onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    g (float16[n,2] x, int32[n] "past.0", float[1] bias) => (float16[n,2] y) <float[1] bias = {1}>
    { y = Neg(x) }""")
)
X, IDS = np.array([[0.5, 1], [2, 3]]), np.array([7, 8])


def write_data_set(path):
    (path / "test_data_set_0").mkdir(parents=True)
    for index, array in enumerate([X.astype(np.float16), IDS.astype(np.int32)]):
        tensor = onnx.numpy_helper.from_array(array)
        onnx.save_tensor(tensor, path / "test_data_set_0" / f"input_{index}.pb")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("named.npz", lambda path: np.savez(path, **{"past.0": IDS, "x": X})),
        ("unnamed.npz", lambda path: np.savez(path, X, IDS)),
        ("nested.onnx", lambda path: pack({"x": X, "past": [IDS], "unused": None}, path)),
        ("tuple.onnx", lambda path: pack((X, IDS), path)),
        ("case", write_data_set),
        ("case/test_data_set_0", lambda path: write_data_set(path.parent)),
    ],
)
def test_each_kind_of_file_gives_the_declared_types(tmp_path, name, write):
    write(tmp_path / name)
    values = read_inputs(tmp_path / name, MODEL)
    assert list(values) == ["x", "past.0"]
    np.testing.assert_array_equal(values["x"], X.astype(np.float16), strict=True)
    np.testing.assert_array_equal(values["past.0"], IDS.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "there is no value for 'past.0'"),
        ({"X": X, "past.0": IDS}, "has no input 'X'. Did you mean 'x'"),
        ({"x": X[0], "past.0": IDS}, r"'x' is float16\[n,2\]: it cannot have the shape \[2\]"),
        ({"x": X * 1e6, "past.0": IDS}, "float16 cannot hold the value 500000"),
        ({"x": X, "past.0": IDS / 2}, "int32 cannot hold the value 3.5"),
        ({"x": X.astype(str), "past.0": IDS}, "cannot hold strings"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(ForgeError, match=f"in.npz: .*{message}"):
        read_inputs(tmp_path / "in.npz", MODEL)


def test_samples_lie_along_the_batch_or_along_a_further_axis():
    by_batch = read_samples({"x": X, "past.0": IDS}, MODEL)
    assert [run["x"].tolist() for run in by_batch] == [[[0.5, 1]], [[2, 3]]]
    stacked = read_samples({"x": np.stack([X] * 3), "past.0": np.stack([IDS] * 3)}, MODEL)
    assert [run["past.0"].tolist() for run in stacked] == [[7, 8]] * 3
    with pytest.raises(ForgeError, match="2 for 'x', 1 for"):
        read_samples({"x": X, "past.0": IDS[:1]}, MODEL)

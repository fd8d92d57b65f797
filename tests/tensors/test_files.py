"""Reading tensors by name from files that numpy and safetensors wrote."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from onnxforge.errors import ForgeError
from onnxforge.tensors.files import read_arrays
from onnxforge.tensors.safetensors_files import read_header

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
COMMON = {"matrix": MATRIX, "flag": np.array(True), "empty": np.zeros((0, 2), np.int64)}


def assert_reads_as(path, expected):
    arrays = read_arrays(path)
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        assert array.dtype == expected[name].dtype and array.flags.writeable
        assert np.array_equal(array, expected[name])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_file_is_read_by_name(save, tmp_path):
    arrays = {**COMMON, "by_columns": MATRIX.T, "text": np.array(["a", "bc"])}
    save(tmp_path / "t.npz", **arrays)
    assert_reads_as(tmp_path / "t.npz", arrays)


def test_an_npy_file_names_its_array(tmp_path):
    np.save(tmp_path / "ids.npy", MATRIX)
    assert_reads_as(tmp_path / "ids.npy", {"ids": MATRIX})


def test_a_safetensors_file_is_read_by_name(tmp_path):
    arrays = {**COMMON, "half": MATRIX.astype(ml_dtypes.bfloat16)}
    save_file(arrays, tmp_path / "t.safetensors", metadata={"format": "pt"})
    assert_reads_as(tmp_path / "t.safetensors", arrays)


def test_a_type_that_cannot_be_read_does_not_hide_the_tensors_after_it(tmp_path):
    header = {
        "narrow": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "plain": {"dtype": "U8", "shape": [2], "data_offsets": [3, 5]},
    }
    text, path = json.dumps(header).encode(), tmp_path / "t.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes([0, 0, 0, 7, 9]))
    assert read_header(path)[1].tensor().to_array().tolist() == [7, 9]
    with pytest.raises(ForgeError, match="'narrow' is of the type F6_E2M3"):
        read_arrays(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("t.npz", "not a .npz file"),
        ("t.npy", "not a .npy file"),
        ("t.safetensors", "not a .safetensors file"),
        ("t.txt", "must end in .npz, .npy or .safetensors"),
        ("gone/t.npz", "cannot read"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(name, cause, tmp_path):
    path = tmp_path / name
    if path.parent.exists():
        path.write_text("no tensors")
    with pytest.raises(ForgeError) as caught:
        read_arrays(path)
    assert str(caught.value).startswith(f"{path}: ") and cause in str(caught.value)

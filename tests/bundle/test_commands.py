import os
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

from onnxforge.bundle import pack, unpack
from tests.bundle.helpers import assert_same

A = np.arange(6000, dtype=np.float32).reshape(20, 300)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_npz(path):
    with np.load(path) as archive:
        return dict(archive)


def test_pack_gathers_every_kind_of_file_into_one_dict(forge):
    np.save("plain.npy", A)
    np.savez_compressed("some.npz", columns=A.T, big=A.astype(">f4"), words=["a", "bc"], one=1)
    save_file({"half": A.astype(ml_dtypes.bfloat16)}, "more.safetensors")
    onnx.save_tensor(numpy_helper.from_array(A, "named"), "input_0.pb")
    with open("input_1.pb", "wb") as file:
        file.write(numpy_helper.from_list([A, A[0]]).SerializeToString())
    files = "plain.npy", "some.npz", "more.safetensors", "input_0.pb", "input_1.pb"
    assert forge("pack", *files, "-o", "out/b.onnx").status == 0
    onnx.checker.check_model("out/b.onnx", full_check=True)
    assert_same(
        unpack("out/b.onnx"),
        {
            "plain": A,
            "columns": A.T,
            "big": A,
            "words": np.array(["a", "bc"]),
            "one": np.array(1),
            "half": A.astype(ml_dtypes.bfloat16),
            "named": A,
            "input_1": [A, A[0]],
        },
    )


@pytest.mark.parametrize(("name", "load"), [("t.npz", load_npz), ("t.SafeTensors", load_file)])
def test_unpack_names_tensors_by_their_paths_and_says_what_it_leaves_out(forge, name, load):
    pack({"flag": True, "past": [(A, A.T)], "mask": None, 1: 2, "1": 3.0}, "b.onnx")
    outcome = forge("unpack", "b.onnx", "-o", name)
    assert outcome.status == 0
    assert 'inputs["mask"]' in outcome.stderr
    expected = {"1": 2, "1~2": 3.0, "flag": True, "past.0.0": A, "past.0.1": A.T}
    assert_same(dict(sorted(load(name).items())), {k: np.asarray(v) for k, v in expected.items()})


@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        (ml_dtypes.bfloat16, "BF16"),
        (ml_dtypes.float8_e4m3fn, "F8_E4M3"),
        (ml_dtypes.float8_e5m2fnuz, "F8_E5M2FNUZ"),
        (ml_dtypes.float4_e2m1fn, "F4"),
    ],
)
def test_narrow_floats_pass_through_safetensors(forge, dtype, code):
    value = {"a": (A % 4).astype(dtype)}
    pack(value, "b.onnx")
    assert forge("unpack", "b.onnx", "-o", "t.safetensors").status == 0
    with safetensors.safe_open("t.safetensors", "numpy") as file:
        assert file.get_slice("a").get_dtype() == code
    assert forge("pack", "t.safetensors", "-o", "again.onnx").status == 0
    assert_same(unpack("again.onnx"), value)


def test_strings_reach_a_npz_without_a_pickle(forge):
    pack({"s": "é", "many": np.array(["a", "bc"], object)}, "b.onnx")
    assert forge("unpack", "b.onnx", "-o", "t.npz").status == 0
    assert_same(load_npz("t.npz"), {"s": np.array("é"), "many": np.array(["a", "bc"])})


def test_a_key_cannot_lead_out_of_the_archive(forge):
    pack({"../up": A, "/root": A, "layer/w": A}, "b.onnx")
    assert forge("unpack", "b.onnx", "-o", "t.npz").status == 0
    with zipfile.ZipFile("t.npz") as archive:
        assert archive.namelist() == ["..%2Fup.npy", "%2Froot.npy", "layer/w.npy"]


def test_randomize_makes_a_tiny_bundle_and_json_says_what_is_random(forge):
    np.savez("t.npz", x=A, ids=[1, 2])
    report = forge("pack", "t.npz", "--randomize", "-o", "b.onnx", "--json").json
    assert report["files"] == ["b.onnx"]
    assert [(t["dtype"], t["shape"], t["random"]) for t in report["tensors"]] == [
        ("float32", [20, 300], True),
        ("int64", [2], False),
    ]
    assert os.path.getsize("b.onnx") < 1000
    assert forge("unpack", "b.onnx", "-o", "back.npz", "-q").stdout == ""
    assert_same(load_npz("back.npz"), unpack("b.onnx"))


@pytest.mark.parametrize("name", ["b.onnxtxt", "b.json", "b.textproto"])
def test_a_bundle_may_be_text_with_a_data_file(forge, name):
    np.savez("t.npz", **{'a "b"\\': A, "c": [1]})
    assert forge("pack", "t.npz", "-o", name, "--save-external-data").status == 0
    assert os.path.getsize(f"{name}.data") == A.nbytes
    assert_same(unpack(name), load_npz("t.npz"))


def assert_refused(outcome, words, output):
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not os.path.exists(output)


@pytest.mark.parametrize(
    ("value", "name", "words"),
    [
        (A.astype(ml_dtypes.bfloat16), "t.npz", 'inputs["a"], which is bfloat16; write .safet'),
        ("text", "t.safetensors", "which is string; write .npz"),
        (np.ones(2, ml_dtypes.int4), "t.npz", "onnxforge.unpack in Python"),
        ("a\0", "t.npz", "zero byte"),
        (A, "t.txt", "must end in .npz or .safetensors"),
    ],
)
def test_a_format_that_cannot_hold_a_tensor_is_refused(forge, value, name, words):
    pack({"a": value}, "b.onnx")
    assert_refused(forge("unpack", "b.onnx", "-o", name), words, name)


@pytest.mark.parametrize(("name", "save"), [("t.npy", np.save), ("t.npz", np.savez)])
def test_a_pickle_is_refused_unread(forge, name, save):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    save(name, np.array([MakesFolder()]))
    assert_refused(forge("pack", name, "-o", "b.onnx"), "pickled", "b.onnx")
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.safetensors", "t.pb"])
@pytest.mark.parametrize("kept", [0, 20, -9])
def test_a_truncated_file_is_refused_by_name(forge, name, kept):
    np.save("t.npy", A)
    np.savez("t.npz", a=A)
    save_file({"a": A}, "t.safetensors")
    onnx.save_tensor(numpy_helper.from_array(A), "t.pb")
    os.truncate(name, kept % os.path.getsize(name))
    assert_refused(forge("pack", name, "-o", "b.onnx"), f"{name}: ", "b.onnx")


def test_damage_deep_in_a_npz_leaves_no_bundle(forge):
    np.savez("t.npz", a=A)
    with open("t.npz", "r+b") as file:
        file.seek(20000)
        file.write(b"damage")
    assert_refused(forge("pack", "t.npz", "-o", "b.onnx"), "t.npz: it is damaged", "b.onnx")


def test_other_mistakes_name_the_file(forge):
    np.save("a.npy", A)
    np.savez("t.npz", a=A)
    assert_refused(forge("pack", "a.npy", "t.npz", "-o", "b.onnx"), "so has a.npy", "b.onnx")
    assert_refused(forge("pack", "gone.npy", "-o", "b.onnx"), "gone.npy: cannot read", "b.onnx")
    assert_refused(forge("pack", "a.npy", "-o", "b.npz"), "ends in .onnx", "b.npz")
    assert_refused(forge("unpack", "t.npz", "-o", "b.npz"), "not an ONNX model", "b.npz")


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_pack_reads_the_later_versions_of_npy(forge, version):
    with open("a.npy", "wb") as file:
        np.lib.format.write_array(file, A, version)
    assert forge("pack", "a.npy", "-o", "b.onnx").status == 0
    assert_same(unpack("b.onnx"), {"a": A})


def test_pack_says_that_a_tensor_file_has_its_values_elsewhere(forge):
    tensor = numpy_helper.from_array(A)
    onnx.external_data_helper.set_external_data(tensor, "a.bin")
    tensor.ClearField("raw_data")
    onnx.save_tensor(tensor, "a.pb")
    result = forge("pack", "a.pb", "-o", "b.onnx")
    assert result.status == 2 and "a.pb: its values are in another file" in result.stderr

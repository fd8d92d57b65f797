import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, ExternalDataError, data_layout, load_model, write_model
from onnxforge.model.external import external_entries, point_to
from onnxforge.system.payloads import StreamedPayload
from tests.model.helpers import adder, model_of, save_external, values_of, vector, weight


def locations(path):
    proto = onnx.load(path, load_external_data=False)
    return {t.name: external_entries(t).get("location") for t in proto.graph.initializer}


def pointing_at(tmp_path, location, offset=0, length=2048):
    proto = adder(names=["a"])
    proto.graph.initializer[0].ClearField("raw_data")
    point_to(proto.graph.initializer[0], location, offset, length)
    (tmp_path / "in").mkdir(exist_ok=True)
    (tmp_path / "in/m.onnx").write_bytes(proto.SerializeToString())
    return tmp_path / "in/m.onnx"


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_stays_external_and_rewriting_never_appends(tmp_path, one_file):
    source = save_external(adder(), tmp_path / "in/m.onnx", all_tensors_to_one_file=one_file)
    out = tmp_path / "out/m.onnx"
    for path in (source, source, out, out):
        write_model(load_model(path), out)
    assert sorted(os.listdir(out.parent)) == ["m.onnx", "m.onnx.data"]
    assert (tmp_path / "out/m.onnx.data").stat().st_size == 2 * 2048
    assert values_of(out) == values_of(adder())
    onnx.checker.check_model(out, full_check=True)


def test_the_hugging_face_cache_is_read_and_never_written(tmp_path):
    save_external(adder(), tmp_path / "blobs/1f", location="model.onnx_data")
    (tmp_path / "blobs/model.onnx_data").rename(tmp_path / "blobs/2e")
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2e")
    blobs = {path: path.read_bytes() for path in (tmp_path / "blobs").iterdir()}
    write_model(load_model(snapshot / "model.onnx"), snapshot / "model.onnx")
    assert values_of(snapshot / "model.onnx") == values_of(adder())
    assert {path: path.read_bytes() for path in (tmp_path / "blobs").iterdir()} == blobs


@pytest.mark.parametrize("location", ["../secret", "{secret}", "link", "folder/secret", "C:\\x"])
def test_a_model_cannot_reach_another_file(tmp_path, location):
    (tmp_path / "secret").write_bytes(bytes(2048))
    source = pointing_at(tmp_path, location.format(secret=tmp_path / "secret"))
    (tmp_path / "in/link").symlink_to(tmp_path / "secret")
    (tmp_path / "in/folder").symlink_to(tmp_path)
    with pytest.raises(ExternalDataError) as raised:
        write_model(load_model(source), tmp_path / "out.onnx")
    assert raised.value.problem == "outside"
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("location", "offset", "problem"),
    [
        ("gone", 0, "missing"),
        ("pipe", 0, "missing"),
        ("x" * 5000, 0, "missing"),
        ("data", 1, "short"),
        ("data", -1, "malformed"),
        ("", 0, "malformed"),
    ],
    ids=range(6),
)
def test_unusable_data_is_refused(tmp_path, location, offset, problem):
    source = pointing_at(tmp_path, location, offset)
    (tmp_path / "in/data").write_bytes(bytes(2048))
    os.mkfifo(tmp_path / "in/pipe")
    with pytest.raises(ExternalDataError, match=r"m\.onnx: tensor 'a'") as raised:
        write_model(load_model(source), tmp_path / "out.onnx")
    assert raised.value.problem == problem


def test_the_data_may_lie_in_a_folder_that_the_caller_names(tmp_path):
    source = pointing_at(tmp_path, "data", offset=3)
    (tmp_path / "data").write_bytes(b"pad" + weight("a").raw_data)
    for model in (source, source.read_bytes()):
        assert load_model(model, tmp_path).to_proto() == adder(names=["a"])


def test_another_models_data_file_is_not_overwritten(tmp_path):
    source = save_external(adder(), tmp_path / "m.onnx", location="out.onnx.data")
    with pytest.raises(ForgeError, match=r"out\.onnx\.data: .*m\.onnx needs this file"):
        write_model(load_model(source), tmp_path / "out.onnx")
    assert values_of(source) == values_of(adder())


@pytest.mark.parametrize("name", ["../w", "/w", "m.onnx", "M.ONNX", "#w", "."])
def test_a_data_file_must_lie_beside_its_model(tmp_path, name):
    with pytest.raises(ForgeError, match="its data file"):
        write_model(load_model(adder()), tmp_path / "m.onnx", ExternalData(name))


def test_shape_operands_stay_inline_whatever_the_threshold(tmp_path):
    proto = model_of(
        [
            helper.make_node("Reshape", ["w", "shape"], ["flat"]),
            helper.make_node("Resize", ["flat", "", "scales"], ["y"]),
        ],
        outputs=[vector("y", 8)],
        initializers=[
            weight("w", 4),
            numpy_helper.from_array(np.array([4]), "shape"),
            numpy_helper.from_array(np.array([2], np.float32), "scales"),
        ],
    )
    write_model(load_model(proto), tmp_path / "m.onnx", ExternalData("w.bin", 0))
    assert locations(tmp_path / "m.onnx") == {"w": "w.bin", "shape": None, "scales": None}
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


def test_a_model_past_two_gigabytes_becomes_external_by_itself(tmp_path):
    def never_read():
        raise AssertionError

    model = load_model(adder())
    for tensor in model.proto.graph.initializer:
        model.set_payload(tensor, StreamedPayload(2**30 + 1, never_read))
    files = data_layout.render(model, tmp_path / "m.onnx").files
    assert files[tmp_path / "m.onnx.data"].size == 2**30 + 4096 + 2**30 + 1
    proto = onnx.ModelProto.FromString(bytes(files[tmp_path / "m.onnx"].read()))
    assert external_entries(proto.graph.initializer[1])["offset"] == str(2**30 + 4096)
    with pytest.raises(ForgeError, match="too large for a ModelProto"):
        model.to_proto()

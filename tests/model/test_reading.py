import gzip
import io
import json
import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxforge.errors import ForgeError
from onnxforge.model import NotAModelError, load_model, walk, wire, write_model
from tests.model.helpers import adder, model_of, tensors_everywhere, weight


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.pkl", "x")
    return buffer.getvalue()


def safetensors_file():
    from safetensors.numpy import save

    return save({"w": np.ones(3, np.float32)})


def test_large_payloads_stay_on_disk_wherever_they_lie(tmp_path):
    proto = tensors_everywhere()
    onnx.save(proto, tmp_path / "m.onnx")
    model = load_model(tmp_path / "m.onnx")
    ours, theirs = list(walk.tensors(model.proto)), list(walk.tensors(proto))
    assert len(ours) == len(model.payloads) == 17
    assert model.proto.ByteSize() < 2000
    for mine, original in zip(ours, theirs, strict=True):
        assert np.array_equal(model.array(mine.tensor), numpy_helper.to_array(original.tensor))
        assert model.inline(mine.tensor) == original.tensor
    assert model.to_proto() == proto


def test_scopes_are_named_by_their_path():
    assert [scope.path for scope in walk.scopes(tensors_everywhere())] == [
        "main",
        "main/choose/else_branch",
        "main/choose/then_branch",
        "main/Many#2/gs[0]",
        "local.F",
        "training[0]/algorithm",
    ]


def test_unknown_fields_and_another_writers_order_survive(tmp_path):
    unknown = b"\xfa\x07\x03abc" + b"\xf3\x07\x08\x01\xf4\x07"  # Bytes, then a group.
    original = unknown + tensors_everywhere().SerializeToString() + b"\x08\x09"
    write_model(load_model(original), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == original


def test_an_edited_model_keeps_its_unknown_fields(tmp_path):
    original = adder().SerializeToString() + b"\xfa\x07\x03abc"
    model = load_model(original)
    model.proto.doc_string = "edited"
    expected = onnx.ModelProto.FromString(original)
    expected.doc_string = "edited"
    write_model(model, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == expected.SerializeToString()


def test_the_callers_proto_is_not_changed():
    proto = adder()
    load_model(proto).proto.graph.name = "other"
    assert proto == adder()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (adder().SerializeToString()[:3000], "truncated: it has 3,000 bytes of at least"),
        (adder().SerializeToString()[:2], "no graph"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html>\n<html></html>", "HTML"),
        (zipped(), "zip archive"),
        (gzip.compress(b"x"), "gzip"),
        (safetensors_file(), "safetensors"),
        (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort format"),
        (weight("w").SerializeToString(), r"lone TensorProto, float32\[512\]"),
        (helper.make_tensor("", 7, [2], [8, 1]).SerializeToString(), "lone TensorProto"),
        (b"Entry not found", "text that starts with 'Entry not found'"),
        (onnx.printer.to_text(adder()).encode(), "model as text"),
        (b"#" * 79 + b"\nir_version: 10", "model as text"),
        (b"#" * 79 + b"\nnotes", "text that starts with '###"),
        (b"\x08\x0a\x3a\xff\xff\xff\xff\xff\x0f", "truncated"),
        (bytes(range(255, 0, -1)), "not a protobuf message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(NotAModelError, match=rf"m\.onnx: not an ONNX model: .*{cause}"):
        load_model(tmp_path / "m.onnx")


def test_a_missing_file_and_a_folder_are_not_invalid_models(tmp_path):
    for path, cause in ((tmp_path / "no.onnx", "no such file"), (tmp_path, "is a directory")):
        with pytest.raises(ForgeError, match=cause) as raised:
            load_model(path)
        assert not isinstance(raised.value, NotAModelError)


def test_a_file_that_changes_under_us_is_refused(tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    model = load_model(tmp_path / "m.onnx")
    onnx.save(adder(count=600), tmp_path / "m.onnx")
    with pytest.raises(ForgeError, match="changed while it was being read"):
        write_model(model, tmp_path / "out.onnx")
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_a_model_can_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, adder().SerializeToString())
    os.close(writing)
    assert load_model(f"/dev/fd/{reading}").to_proto() == adder()
    os.close(reading)


def nested(depth):
    def field(tag, content):
        return tag + wire.encode_varint(len(content)) + content

    graph = b""
    for _ in range(depth):
        graph = field(b"\x0a", field(b"\x2a", field(b"\x32", graph)))
    return b"\x08\x0a" + field(b"\x3a", graph)


def test_nesting_ends_where_protobufs_does():
    assert len(list(walk.scopes(load_model(nested(32)).proto))) == 33
    with pytest.raises(NotAModelError):
        load_model(nested(34))
    with pytest.raises(NotAModelError, match="nest more than 100 deep"):
        load_model(nested(5000))


def test_too_many_nodes_are_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr(wire, "MAX_NODES", 1000)
    nodes = [helper.make_node("Relu", ["x"], ["y"])] * 1000
    assert len(load_model(model_of(nodes)).proto.graph.node) == 1000
    with pytest.raises(ForgeError, match="more than 1,000 nodes"):
        load_model(model_of([*nodes, nodes[0]]))
    model = model_of(nodes)
    model.graph.value_info.extend([onnx.ValueInfoProto()] * 1001)
    with pytest.raises(ForgeError, match="more than 1,000 declared values"):
        load_model(model)


@pytest.mark.parametrize("suffix", [".json", ".JSON", ".textproto"])
def test_json_and_textproto_lose_nothing(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    assert write_model(load_model(tensors_everywhere()), path).warnings == ()
    assert onnx.load(path, suffix[1:].lower()) == tensors_everywhere()
    assert load_model(path).to_proto() == tensors_everywhere()


def test_onnxtxt_keeps_values_and_says_what_it_loses(tmp_path):
    proto = adder(names=["a"])
    quarters = np.arange(512, dtype=np.float32) / 4
    proto.graph.initializer[0].raw_data = quarters.tobytes()
    assert write_model(load_model(proto), tmp_path / "m.onnxtxt").warnings == ()
    reread = load_model(tmp_path / "m.onnxtxt")
    assert np.array_equal(reread.array(reread.proto.graph.initializer[0]), quarters)
    proto.graph.node[0].doc_string = "lost"
    (warning,) = write_model(load_model(proto), tmp_path / "m.onnxtxt").warnings
    assert warning.endswith("loses or changes: node doc_string")


def test_a_text_format_says_that_it_drops_unknown_fields(tmp_path):
    model = load_model(adder().SerializeToString() + b"\xfa\x07\x03abc")
    assert "unknown fields" in write_model(model, tmp_path / "m.json").warnings[0]


@pytest.mark.parametrize("suffix", [".json", ".textproto", ".onnxtxt"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_models_read_as_windows_saves_them(tmp_path, suffix, encoding):
    plain, saved = tmp_path / f"plain{suffix}", tmp_path / f"модель 1{suffix}"
    write_model(load_model(adder(count=2)), plain)
    saved.write_bytes(plain.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_model(saved).proto == load_model(plain).proto


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.onnxtxt", "<ir_version: 8>\ng (float x) => {", "line: 2"),
        ("m.onnxtxt", "g (" + "seq(" * 100_000, "nests more than"),
        ("m.onnxtxt", "<ir_version: 99999999999999999999999>", "as onnxtxt"),
        ("m.textproto", "graph { nam: 'x' }", "nam"),
        ("m.json", json.dumps({"model_type": "bert"}), "model_type"),
        ("m.json", "[" * 100_000, "as json"),
        ("m.json", "", "empty"),
    ],
    ids=range(7),
)
def test_broken_text_gets_a_message(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(NotAModelError, match=cause):
        load_model(tmp_path / name)


def test_many_small_tensors_stay_in_the_proto_up_to_a_bound(monkeypatch):
    monkeypatch.setattr("onnxforge.model.wire.MAX_KEPT_BYTES", 2**20)
    proto = adder()
    proto.graph.ClearField("initializer")
    for number in range(2500):
        values = np.full(256, number, np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{number}"))
    model = load_model(proto.SerializeToString())
    assert 1400 < len(model.payloads) < 1600
    assert [model.array(model.proto.graph.initializer[n])[0] for n in (1, 2499)] == [1, 2499]
    model.proto.doc_string = proto.doc_string = "edited"
    assert model.to_proto() == proto

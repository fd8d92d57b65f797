"""What the IR version allows, how values are encoded, and data files that cannot be trusted."""

import hashlib

import pytest
from onnx import TensorProto

from onnxforge import fix, validate
from onnxforge.model.external import point_to
from tests.validation.helpers import RICH, errors, model, onnx_accepts, warnings

RELU = "g (float[2] x) => (float[2] y) { [act] y = Relu(x) }"
DATA = bytes(range(16))


@pytest.mark.parametrize(
    ("opsets", "expected"),
    [('"": 7, "": 14', []), ('"": 21, "": 14', []), ('"": 14, "": 7', ["duplicate-opset-import"])],
)
def test_a_domain_imported_twice_is_an_error_only_if_readers_would_differ(opsets, expected):
    assert errors(model(RELU, opsets=opsets)) == expected


@pytest.mark.parametrize(("ir", "expected"), [(3, []), (4, ["wrong-input-count@If#0"])])
def test_a_subgraph_lists_its_initializers_as_inputs_only_at_ir_3(ir, expected):
    text = """g (bool c, float x) => (float y) { y = If(c) <
        then_branch = t (float w = {1}) => (float p) { p = Add(x, w) },
        else_branch = e () => (float q) { q = Neg(x) }> }"""
    proto = model(text, ir=ir, opsets='"": 8')
    assert (errors(proto), onnx_accepts(proto)) == (expected, not expected)


def test_a_dtype_needs_its_ir_version():
    proto = model("g (seq(int4[2]) x) => (seq(int4[2]) y) { y = a.B(x) }", ir=9, opsets='"a": 1')
    assert errors(proto) == ["dtype-too-new@x"]
    assert fix(proto).model.ir_version == 10


def test_functions_need_their_ir_version():
    assert "feature-too-new" in warnings(model(RICH["functions"], ir=8))
    assert warnings(model(RICH["functions"], ir=10)) == []


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        (TensorProto.FLOAT16, {"int32_data": [-17408]}, ["malformed-tensor"]),
        (TensorProto.FLOAT16, {"int32_data": [48128]}, []),
        (TensorProto.BOOL, {"raw_data": b"\2"}, ["irregular-encoding"]),
        (TensorProto.BOOL, {"raw_data": b"\1"}, []),
        (TensorProto.INT8, {"int32_data": [200]}, ["irregular-encoding"]),
        (TensorProto.INT8, {"int32_data": [-128]}, []),
        (TensorProto.STRING, {"string_data": [b"\xff"]}, ["irregular-encoding"]),
        (TensorProto.STRING, {"string_data": ["é".encode()]}, []),
    ],
)
def test_entries_must_be_values_of_their_dtype(dtype, fields, expected):
    proto = model("g () => (int64 y) { y = Size(w) }")
    proto.graph.initializer.add(name="w", data_type=dtype, dims=[1], **fields)
    assert [finding.rule for finding in validate(proto).findings] == expected


@pytest.mark.parametrize(
    ("configuration", "tensor", "axis", "count"),
    [("pair", "x", 0, 0), ("other", "x", 0, 1), ("pair", "z", 0, 1), ("pair", "y", 1, 1)],
)
def test_a_device_annotation_must_name_what_is_there(configuration, tensor, axis, count):
    proto = model(RELU, ir=11)
    proto.configuration.add(name="pair", num_devices=2)
    annotation = proto.graph.node[0].device_configurations.add(configuration_id=configuration)
    annotation.sharding_spec.add(tensor_name=tensor).sharded_dim.add(axis=axis)
    assert warnings(proto) == ["bad-device-configuration@act"] * count


def saved(path, offsets=(0, 8), checksum=None):
    proto = model("g () => (float[2] y) { y = Add(a, b) }")
    for name, offset in zip("ab", offsets, strict=True):
        tensor = proto.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=[2])
        point_to(tensor, "m.data", offset, 8)
        if checksum:
            tensor.external_data.add(key="checksum", value=hashlib.sha1(checksum).hexdigest())
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"checksum": DATA}, []),
        ({"checksum": b"other"}, ["wrong-checksum@a"]),
        ({"offsets": (0, 0)}, []),
        ({"offsets": (0, 4)}, ["overlapping-external-data@b"]),
    ],
)
def test_a_data_file_that_may_hold_other_values(tmp_path, options, expected):
    (tmp_path / "m.data").write_bytes(DATA)
    assert warnings(saved(tmp_path / "m.onnx", **options)) == expected


def test_an_lfs_pointer_is_never_taken_for_small_weights(tmp_path):
    (tmp_path / "m.data").write_text("version https://git-lfs.github.com/spec/v1\nsize 16\n")
    (error,) = validate(saved(tmp_path / "m.onnx")).errors
    assert "LFS" in error.message


def cached(cache, repository, name, blob):
    """Link a file of a snapshot as huggingface_hub does, and return it with its real path."""
    own = cache / repository / "blobs" / blob
    real = cache / "blobs" / blob[:2] / blob if len(blob) == 64 else own
    link = cache / repository / "snapshots/main" / name
    for path in (own, real, link):
        path.parent.mkdir(parents=True, exist_ok=True)
    (cache / "blobs").mkdir(exist_ok=True)
    (cache / "blobs/.huggingface-shared-blobs").write_text("1")
    if real != own:
        own.symlink_to(f"../../blobs/{blob[:2]}/{blob}")
    link.symlink_to(f"../../blobs/{blob}")
    return link, real


@pytest.mark.parametrize("sizes", [(64, 64), (40, 64), (64, 40)])
def test_the_shared_blobs_of_the_hugging_face_cache_are_read(tmp_path, sizes):
    link, real = cached(tmp_path, "models--a", "m.onnx", "a" * sizes[0])
    saved(real)
    cached(tmp_path, "models--a", "m.data", "b" * sizes[1])[1].write_bytes(DATA)
    report = validate(link, run=sizes == (64, 64))
    assert report.findings == ()


@pytest.mark.parametrize("target", ["another repository", "the store", "a blob that leads out"])
def test_the_cache_opens_no_other_file(tmp_path, target):
    link, real = cached(tmp_path, "models--a", "m.onnx", "a" * 64)
    saved(real)
    other, shared = cached(tmp_path, "models--b", "m.data", "aa" + "b" * 62)
    shared.write_bytes(DATA)
    (tmp_path / "private").write_bytes(DATA)
    (leak := tmp_path / "models--a/blobs/leak").symlink_to(tmp_path / "private")
    targets = {"another repository": other, "the store": shared, "a blob that leads out": leak}
    link.with_name("m.data").symlink_to(targets[target])
    assert errors(link) == ["external-data-outside-folder@a"]

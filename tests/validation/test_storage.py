import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxforge.validation import validate
from tests.validation.helpers import errors, model, onnx_accepts, warnings


def with_weight(size=4):
    proto = model(f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    proto.graph.initializer.append(numpy_helper.from_array(np.ones(size, "f"), "w"))
    return proto, proto.graph.initializer[0]


def make_external(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def save(proto, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize("size", [4, 4000])
@pytest.mark.parametrize("field", ["raw_data", "float_data"])
@pytest.mark.parametrize(("extra", "expected"), [(-1, "short"), (0, None), (1, "long")])
def test_a_payload_holds_what_its_dims_call_for(size, field, extra, expected):
    proto, tensor = with_weight(size)
    tensor.ClearField("raw_data")
    values = np.ones(size + extra, "f")
    tensor.MergeFrom(TensorProto(**{field: values.tobytes() if field == "raw_data" else values}))
    assert errors(proto) == ([f"payload-too-{expected}@w"] if expected else [])


@pytest.mark.parametrize("number", sorted(set(TensorProto.DataType.values()) - {0}))
def test_what_onnx_writes_for_each_dtype_is_the_right_size(number):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    values = np.array(list("abcde"), object) if number == TensorProto.STRING else np.ones(5, dtype)
    proto = model("g () => () {}", ir=onnx.IR_VERSION)
    proto.graph.initializer.append(numpy_helper.from_array(values, "raw"))
    proto.graph.initializer.append(helper.make_tensor("typed", number, [5], values))
    assert errors(proto) == []
    for tensor in proto.graph.initializer:
        tensor.dims[0] = 9
    assert errors(proto) == ["payload-too-short@raw", "payload-too-short@typed"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"dims": [-1]}, "negative-dimension"),
        ({"dims": [2**62, 2**62]}, "payload-too-short"),
        ({"data_type": 99}, "malformed-tensor"),
        ({"data_type": TensorProto.STRING}, "malformed-tensor"),
        ({"float_data": [1, 2, 3, 4]}, "malformed-tensor"),
        ({"raw_data": b"", "int64_data": [1, 2, 3, 4]}, "malformed-tensor"),
        ({"data_type": TensorProto.DOUBLE}, "payload-too-short"),
    ],
)
def test_a_damaged_tensor_is_blamed_and_its_reader_is_not(change, expected):
    proto, tensor = with_weight()
    tensor.MergeFrom(TensorProto(**change))
    assert not onnx_accepts(proto)
    assert errors(proto) == [f"{expected}@w"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"location": "w.bin"}, None),
        ({"location": "w.bin", "offset": 4, "length": 16}, None),
        ({"location": "other.bin"}, "missing-external-data"),
        ({"location": "w.bin", "offset": 8}, "truncated-external-data"),
        ({"location": "w.bin", "length": 12}, "payload-too-short"),
        ({"location": "w.bin", "length": 20}, "payload-too-long"),
        ({"location": "../w.bin"}, "external-data-outside-folder"),
        ({"location": "w.bin", "offset": "-4"}, "malformed-external-data"),
        ({}, "malformed-external-data"),
    ],
)
def test_external_data_is_all_there(tmp_path, entries, expected):
    proto, tensor = with_weight()
    make_external(tensor, **entries)
    path = save(proto, tmp_path / "model" / "m.onnx")
    for folder in (tmp_path, path.parent):
        (folder / "w.bin").write_bytes(bytes(20))
    assert errors(path) == ([f"{expected}@w"] if expected else [])


def test_a_missing_file_is_one_fault_and_hides_no_other(tmp_path):
    proto = model(
        "g () => (float[2] y) <float[2] a = {1,2}, float[3] b = {1,2,3}> { [n] y = Add(a, b) }"
    )
    for tensor in proto.graph.initializer:
        tensor.ClearField("float_data")
        make_external(tensor, location="gone.bin")
    assert errors(save(proto, tmp_path / "m.onnx")) == [
        "missing-external-data@a",
        "shape-mismatch@n",
    ]


def test_data_may_be_linked_as_in_a_cache_or_lie_in_a_named_folder(tmp_path):
    proto, tensor = with_weight()
    make_external(tensor, location="w.bin")
    blob = save(proto, tmp_path / "blobs" / "1")
    (blob.parent / "2").write_bytes(bytes(16))
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to(blob)
    (snapshot / "w.bin").symlink_to(blob.parent / "2")
    assert errors(snapshot / "m.onnx") == []
    (tmp_path / "w.bin").write_bytes(bytes(16))
    assert errors(proto) == ["missing-external-data@w"]
    assert errors(proto, external_data_dir=tmp_path) == []


@pytest.mark.parametrize(("target", "expected"), [([3, 2], []), ([4, 2], ["shape-mismatch@fold"])])
def test_a_shape_operand_may_be_external(tmp_path, target, expected):
    proto = model("g (float[6] x) => (float[?,?] y) { [fold] y = Reshape(x, s) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.array(target), "s"))
    (tmp_path / "s.bin").write_bytes(proto.graph.initializer[0].raw_data)
    make_external(proto.graph.initializer[0], location="s.bin")
    assert errors(save(proto, tmp_path / "m.onnx")) == expected


def test_a_long_operand_in_a_constant_is_no_false_alarm():
    parts = ", ".join(f"p{i}" for i in range(200))
    proto = model(f"""g (float[200] x) => (float[1] p0) {{
        s = Constant <value = int64 {{1}}> ()  {parts} = Split(x, s) }}""")
    proto.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.ones(200, np.int64)))
    assert onnx_accepts(proto)
    assert errors(proto) == []


@pytest.mark.parametrize(
    ("indices", "sound"),
    [
        ([0, 3], True),
        ([[0, 1], [1, 0]], True),
        ([0, 4], False),
        ([3, 0], False),
        ([[1, 0], [1, 0]], False),
        ([[0, 2], [1, 0]], False),
        ([0, 1, 2], False),
    ],
)
def test_a_sparse_initializer_is_read_as_dense_and_its_indices_are_checked(indices, sound):
    proto = model("g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, w) }")
    values = numpy_helper.from_array(np.ones(2, "f"), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 2])
    proto.graph.sparse_initializer.append(sparse)
    assert errors(proto) == ([] if sound else ["malformed-tensor@w"])


def test_stripped_weights_are_one_warning_and_the_rest_is_checked():
    proto = model(
        "g () => (float[2] y) <float[2] a = {1,2}, float[2] b = {1,2}> { [n] y = Add(a, b) }"
    )
    for tensor in proto.graph.initializer:
        tensor.ClearField("float_data")
        tensor.raw_data, tensor.doc_string = b"", "TRT_WEIGHTLESS/"
    assert (errors(proto), warnings(proto)) == ([], ["stripped-weights"])
    proto.graph.initializer[1].dims[0] = 3
    assert errors(proto) == ["shape-mismatch@n"]


@pytest.mark.parametrize(("value", "expected"), [(np.nan, ["nan-constant@w"]), (np.inf, [])])
def test_nan_in_a_small_constant_is_a_warning(value, expected):
    proto, tensor = with_weight()
    tensor.raw_data = np.array([1, value, 2, 3], "f").tobytes()
    assert warnings(proto) == expected


@pytest.mark.parametrize(
    ("dtype", "bits", "is_nan"),
    [
        ("f4", 0x7F800001, True),
        ("f4", 0xFFFFFFFF, True),
        ("f4", 0x7F7FFFFF, False),
        ("f2", 0x7C01, True),
        ("f2", 0xFD00, True),
        ("f2", 0xFE00, True),
        ("f2", 0xFC00, False),
    ],
)
def test_every_bit_pattern_of_nan_is_found(dtype, bits, is_nan):
    proto = model("g () => (float y) { y = Cast <to = 1> (w) }")
    value = np.array(bits, f"u{dtype[1]}").view(dtype)
    proto.graph.initializer.append(numpy_helper.from_array(value, "w"))
    assert warnings(proto) == ["nan-constant@w"] * is_nan


def test_nan_in_a_constant_node_is_a_warning():
    proto = model("g () => (float y) { [k] y = Constant <value_float = 1.0> () }")
    proto.graph.node[0].attribute[0].f = np.nan
    assert warnings(proto) == ["nan-constant@k"]


@pytest.mark.parametrize("data", [b"", b"<html></html>", b"\x08\x07\x3a\x7f\x00"])
def test_junk_is_an_invalid_model(data):
    report = validate(data)
    assert not report.valid
    assert [finding.rule for finding in report.findings] == ["not-a-model"]


def test_a_damaged_attribute_is_blamed_and_the_readers_of_its_node_are_not():
    text = """g (float[2] x) => (float[2] y) { s = Shape(x)
        [fill] t = ConstantOfShape <value = int64[1] {1, 2}> (s)  y = Add(x, t) }"""
    assert errors(text) == ["payload-too-long@fill"]

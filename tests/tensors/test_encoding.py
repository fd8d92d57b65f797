import numpy as np
import pytest
from onnx import ModelProto, TensorProto, helper, numpy_helper

from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.system.payloads import MemoryPayload
from onnxforge.tensors.dtypes import DTYPES, dtype_of, known_to_onnx
from onnxforge.tensors.encoding import encode, make_tensor

KNOWN = [dtype for dtype in DTYPES.values() if known_to_onnx(dtype)]
NUMERIC = [dtype for dtype in KNOWN if dtype.kind != "string"]


def any_bits(dtype, count):
    top = 2 if dtype.kind == "bool" else 2 ** min(dtype.bits, 8)
    octets = np.random.default_rng(count).integers(0, top, count * dtype.numpy.itemsize, np.uint8)
    values = octets.view(dtype.numpy)
    if dtype.field in ("float_data", "double_data"):  # Python floats do not keep a NaN's bits.
        return np.nan_to_num(values)
    return values


def test_the_table_agrees_with_onnx_on_every_dtype():
    assert {dtype.number for dtype in KNOWN} == set(TensorProto.DataType.values()) - {0}
    for dtype in KNOWN:
        assert dtype.onnx_name.upper() == TensorProto.DataType.Name(dtype.number)
        assert dtype.numpy == helper.tensor_dtype_to_np_dtype(dtype.number)
        assert dtype.field == helper.tensor_dtype_to_field(dtype.number)


@pytest.mark.parametrize("typed_field", [False, True])
@pytest.mark.parametrize("dtype", NUMERIC, ids=lambda dtype: dtype.name)
def test_onnx_and_we_read_back_what_we_store(dtype, typed_field):
    for count in (1, 2, 3, 4, 5, 7, 300):
        array = any_bits(dtype, count)
        tensor = make_tensor("t", array, typed_field=typed_field)
        assert tensor.HasField("raw_data") != typed_field
        assert len(getattr(tensor, dtype.field)) == typed_field * dtype.field_size(count)
        assert numpy_helper.to_array(tensor).tobytes() == array.tobytes()
        assert Model(ModelProto()).array(tensor).tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", NUMERIC, ids=lambda dtype: dtype.name)
def test_raw_data_is_what_onnx_writes(dtype):
    array = any_bits(dtype, 15).reshape(3, 5)
    assert make_tensor("t", array) == numpy_helper.from_array(array, "t")


def test_six_bit_values_pack_across_bytes_as_the_spec_says():
    codes = np.array([0b000001, 0b000010, 0b000011, 0b111111, 0b101010], np.uint8)
    packed = encode(codes.view(dtype_of("float6e2m3").numpy))
    assert bytes(packed) == bytes([0b10000001, 0b00110000, 0b11111100, 0b00101010])


def test_any_layout_and_byte_order_is_stored_little_endian_by_rows():
    array = np.arange(6, dtype=">i2").reshape(2, 3).T
    assert make_tensor("t", array).raw_data == bytes([0, 0, 3, 0, 1, 0, 4, 0, 2, 0, 5, 0])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors_keep_their_shape(shape):
    assert Model(ModelProto()).array(make_tensor("t", np.ones(shape))).shape == shape


def test_strings_keep_bytes_that_are_not_utf8():
    tensor = TensorProto(data_type=TensorProto.STRING, dims=[2], string_data=[b"\xff", b"a\0"])
    assert make_tensor("", Model(ModelProto()).array(tensor)) == tensor


@pytest.mark.parametrize("name", ["float", "double", "float16", "int64"])
def test_new_values_stay_in_the_typed_field(name):
    model = Model(ModelProto())
    dtype = dtype_of(name)
    model.proto.graph.initializer.append(
        make_tensor("t", np.zeros(600, dtype.numpy), typed_field=True)
    )
    new = np.arange(600).astype(dtype.numpy)
    model.set_payload(model.proto.graph.initializer[0], MemoryPayload(encode(new)))
    (written,) = model.to_proto().graph.initializer
    assert not written.HasField("raw_data")
    assert numpy_helper.to_array(written).tolist() == new.tolist()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2**40], "raw_data": b"1234"}, "takes 4.0 TiB, but it holds 4 B"),
        ({"dims": [-1]}, "negative size"),
        ({"dims": [1] * 65, "raw_data": b"1234"}, "more than 64 axes"),
        ({"dims": [1], "data_type": 99}, "no known type"),
    ],
)
def test_a_tensor_that_lies_about_itself_is_refused(fields, cause):
    with pytest.raises(ForgeError, match=cause):
        Model(ModelProto()).array(TensorProto(**{"name": "t", "data_type": 1, **fields}))


def test_an_unknown_dtype_name_suggests_the_nearest():
    with pytest.raises(ForgeError, match="Did you mean 'bfloat16'"):
        dtype_of("bflaot16")

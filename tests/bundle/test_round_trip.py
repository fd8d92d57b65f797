import subprocess
import sys
import tracemalloc
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from onnxforge.bundle import pack, register_container, unpack
from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData
from tests.bundle.helpers import NUMPY_DTYPES, as_onnx_reads, assert_same, run_in_onnxruntime

SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
PLAIN_DTYPES = st.sampled_from("? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()).map(np.dtype)  # noqa: SIM905
TRICKY_KEYS = st.sampled_from(["1", "01", "", "a_", "a___b", "a", "((a,1))", "True", "a___dict_b"])
KEYS = st.recursive(
    TRICKY_KEYS | st.text(max_size=4) | st.integers(-2, 2) | st.booleans(),
    lambda keys: st.lists(keys, max_size=2).map(tuple),
    max_leaves=3,
)
LEAVES = st.one_of(
    hnp.arrays(PLAIN_DTYPES, SHAPES),
    hnp.arrays(np.dtype(object), SHAPES, elements=st.text(max_size=3)),
    PLAIN_DTYPES.flatmap(hnp.from_dtype),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
)
VALUES = st.recursive(
    LEAVES,
    lambda items: st.one_of(
        st.lists(items, max_size=4),
        st.lists(items, max_size=4).map(tuple),
        st.dictionaries(KEYS, items, max_size=4),
    ),
    max_leaves=12,
)


def expected_outputs(value):
    """Return the arrays that the format prescribes for a value, in depth-first order."""
    if isinstance(value, dict | list | tuple) and value:
        items = value.values() if isinstance(value, dict) else value
        return [array for item in items for array in expected_outputs(item)]
    if value is None or isinstance(value, dict | list | tuple):
        return [np.empty(0)]
    if isinstance(value, np.ndarray | np.generic):
        return [np.asarray(value)]
    if isinstance(value, str):
        return [np.array(value, object)]
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return [np.array([str(value)], object)]
    return [np.array([value])]


@settings(max_examples=300)
@given(VALUES)
def test_any_nested_value_comes_back_exactly_and_onnxruntime_gives_its_leaves(value):
    model = pack(value)
    onnx.checker.check_model(model, full_check=True)
    assert_same(unpack(model.SerializeToString()), value)
    assert_same(run_in_onnxruntime(model), expected_outputs(value))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_every_dtype_is_stored_as_onnx_reads_it(dtype):
    array = np.array([[1, 0, 1], [1, 1, 2], [0, 1, 1]]).astype(dtype)
    value = [array, array.T, array[:0], array[1, 2], np.asarray(array[1, 2])]
    model = pack(value)
    onnx.checker.check_model(model, full_check=True)
    assert_same(unpack(model), value)
    stored = [as_onnx_reads(tensor) for tensor in model.graph.initializer]
    assert_same(stored, [np.asarray(item) for item in value])


@pytest.mark.parametrize("dtype", [np.float32, ">i4", ">c8", ml_dtypes.int4], ids=str)
def test_large_arrays_of_any_layout_come_back_in_row_order_and_native_bytes(dtype, tmp_path):
    array = (np.arange(3 * 601 * 503) % 7).astype(dtype).reshape(3, 601, 503)
    views = [array, array.T, array[:, ::-1, 1:], np.broadcast_to(array[0, 0], (700, 503))]
    pack(views, tmp_path / "b.onnx")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    assert_same(unpack(tmp_path / "b.onnx"), [view.astype(native) for view in views])


@pytest.mark.parametrize(
    "value",
    [
        np.array(["a", "héllo"], "U9"),
        np.array([b"\xff", b"bc"]),
        np.array([b"\xff\0", b""], object),
        np.array(["a\0", ""], np.dtypes.StringDType()),
        np.empty((0, 2), "U3"),
        np.str_("a\0"),
        np.bytes_(b"\xfe\0"),
        OrderedDict(b=1, a=2),
        {None: 1, 2**70: -(2**200)},
    ],
    ids=repr,
)
def test_strings_and_rarer_types_keep_their_type(value):
    assert_same(unpack(pack(value)), value)


def test_unpacked_arrays_can_be_written_to_and_the_model_is_left_alone():
    model = pack(np.zeros(2000))
    before = model.SerializeToString()
    unpack(model)[:] = 1
    assert model.SerializeToString() == before


def test_a_path_gets_the_bytes_of_the_proto(tmp_path):
    value = {"a": np.arange(5000.0), "b": ["text", None]}
    assert pack(value, path=tmp_path / "b.onnx") == (tmp_path / "b.onnx",)
    assert (tmp_path / "b.onnx").read_bytes() == pack(value).SerializeToString()


def test_a_bundle_with_a_data_file_is_read_by_onnxruntime_and_from_another_folder(tmp_path):
    array = np.arange(5000.0)
    files = pack([array], tmp_path / "b.onnx", external_data=ExternalData())
    assert [file.name for file in files] == ["b.onnx.data", "b.onnx"]
    assert_same(run_in_onnxruntime(str(tmp_path / "b.onnx")), [array])
    content = (tmp_path / "b.onnx").read_bytes()
    assert len(content) < 1000
    assert_same(unpack(content, external_data_dir=tmp_path), [array])


def test_packing_to_a_path_copies_no_array_as_a_whole(tmp_path):
    array = np.ones((2048, 4096), np.float32)
    tracemalloc.start()
    pack([array, array.T], tmp_path / "b.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 4


def test_a_bundle_of_format_1_still_opens():
    value = unpack(Path(__file__).with_name("format_1.onnx"), as_numpy=True)
    keys = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    noise = value.pop("noise")
    assert (noise.dtype, noise.shape) == (np.float16, (8, 8))
    assert 2 <= noise.min() < noise.max() <= 3
    assert_same(
        value,
        {
            "ids": np.array([[1, 2, 3]]),
            "half": np.array([1.5, -2], ml_dtypes.bfloat16),
            "past": {"key_cache": [keys], "value_cache": [-keys]},
            1: (True, 7, 0.5, "text", None, 2**70),
            "1": [[], (), {}],
            ("a", 1): OrderedDict(scalar=np.uint8(3), words=np.array(["a", "bc"])),
        },
    )


@register_container
@dataclass
class Batch:
    ids: object
    note: str = ""


@register_container
class Pair(NamedTuple):
    first: object
    second: object


class Box:
    def __init__(self, content):
        self.content = content


def test_dataclasses_and_named_tuples_need_only_be_registered():
    model = pack(Batch(Pair(1, [2.0]), "n"))
    assert model.graph.output[0].name == "Batch_ids___Pair_first___int"
    result = unpack(model)
    assert result == Batch(Pair(1, [2.0]), "n")
    assert type(result.ids) is Pair


def test_a_field_that_the_constructor_does_not_take_comes_back():
    @register_container
    @dataclass(frozen=True)
    class Counter:
        seen: list = field(init=False, default_factory=list)

    counter = Counter()
    counter.seen.append(3)
    assert unpack(pack(counter)).seen == [3]


def test_any_class_can_be_registered_with_two_functions():
    register_container(
        Box, to_fields=lambda box: {"c": box.content}, from_fields=lambda fields: Box(fields["c"])
    )
    assert unpack(pack([Box((1, "a"))]))[0].content == (1, "a")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "pass to_fields="),
        ({"name": "a_b"}, "letters and digits"),
        ({"name": "dict"}, "taken"),
        ({"name": "Batch"}, "taken"),
    ],
)
def test_a_registration_that_cannot_work_is_refused(arguments, words):
    with pytest.raises(ForgeError, match=words):
        register_container(Box, **arguments)


def test_neither_torch_nor_a_runtime_is_looked_for():
    code = (
        "import sys, onnxforge\n"
        "class Refuse:\n"
        "    def find_spec(self, name, *rest):\n"
        "        assert name not in ('torch', 'transformers', 'onnxruntime'), name\n"
        "sys.meta_path.insert(0, Refuse())\n"
        "assert onnxforge.unpack(onnxforge.pack({'a': [1]})) == {'a': [1]}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

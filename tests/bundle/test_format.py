import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxforge.bundle import pack, unpack
from onnxforge.errors import ForgeError
from onnxforge.graph import Graph
from tests.bundle.helpers import assert_same, output_names, run_in_onnxruntime, without_metadata

A = np.arange(3, dtype=np.float32)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        (
            {"x": A, "y": [A, True]},
            ["dict_x___array", "dict._y___list_0___array", "dict._y___list_1.___bool"],
        ),
        (A, ["array"]),
        (None, ["empty"]),
        ((1, 2.0), ["tuple_0___int", "tuple_1.___float"]),
        ({("a", 1): A}, ["dict._((a,1))___array"]),
        ([[], {}], ["list_0___list.___empty", "list_1.___dict.___empty"]),
        ([A, None], ["list_0___array", "list_1.___empty"]),
        ({"a_": A, "a___b": A, "": A}, ["dict_a____array", "dict_a___b___array", "dict.____array"]),
        ({"01": A, -1: A}, ["dict_01___array", "dict._-1___array"]),
    ],
)
def test_a_name_is_its_path_and_kind_and_is_enough_to_read_the_value(value, names):
    model = pack(value)
    assert output_names(model) == names
    assert_same(unpack(without_metadata(model)), value)


def test_each_leaf_is_an_initializer_behind_an_identity():
    model = pack([7, []])
    assert (model.ir_version, model.opset_import[0].version, len(model.graph.input)) == (10, 18, 0)
    assert [(node.op_type, *node.input) for node in model.graph.node] == [
        ("Identity", f"t_{name}") for name in output_names(model)
    ]
    stored = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    assert_same(stored, [np.array([7], np.int64), np.empty(0, np.float64)])


def test_keys_that_spell_the_same_name_get_outputs_of_their_own():
    value = {1: A, "1": A + 1, "z": A + 2}
    model = pack(value)
    assert len(set(output_names(model))) == 3
    assert_same(unpack(model), value)


def test_the_separator_is_a_parameter():
    model = pack({"a": [A]}, separator="/")
    assert output_names(model) == ["dict._a/list_0./array"]
    assert_same(unpack(model), {"a": [A]})
    assert_same(unpack(without_metadata(model), separator="/"), {"a": [A]})


def test_a_skipped_index_and_a_missing_end_stand_for_none():
    model = without_metadata(pack([None, A, None]))
    del model.graph.output[::2]
    assert_same(unpack(model), [None, A, None])


@pytest.mark.parametrize(
    ("dtype", "arguments", "versions"),
    [
        (ml_dtypes.float8_e4m3fn, {}, (19, 10)),
        (ml_dtypes.int4, {}, (21, 10)),
        (ml_dtypes.float4_e2m1fn, {}, (23, 11)),
        (np.float32, {"opset": 11, "ir_version": 6}, (11, 6)),
        (np.float32, {"ir_version": 7}, (14, 7)),
        (np.float32, {"opset": 23}, (23, 11)),
    ],
)
def test_versions_follow_the_dtypes_and_the_caller(dtype, arguments, versions):
    model = pack(A.astype(dtype), **arguments)
    assert (model.opset_import[0].version, model.ir_version) == versions
    onnx.checker.check_model(model, full_check=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"opset": 18}, r"inputs\[0\]: int4 needs opset 21, not 18"),
        ({"ir_version": 9}, r"inputs\[0\]: int4 needs IR version 10, not 9"),
        ({"opset": 23, "ir_version": 10}, "opset 23 needs IR version 11"),
        ({"opset": 999}, "the opset must be from"),
        ({"ir_version": 3}, "the IR version must be from"),
        ({"separator": ""}, "separator"),
    ],
)
def test_settings_that_cannot_give_a_valid_model_are_refused(arguments, words):
    with pytest.raises(ForgeError, match=words):
        pack([A.astype(ml_dtypes.int4)], **arguments)


def test_the_builders_stored_outputs_unpack_to_a_dict():
    g = Graph(opset=18)
    g.output("one", A)
    g.output_sequence("many", [A, A + 1])
    g.output_sequence("none", [])
    g.output_dict("named", {"a": A, "b": A[:1]})
    model = g.to_proto()
    assert len(run_in_onnxruntime(model)) == 5
    expected = {"one": A, "many": [A, A + 1], "none": [], "named": {"a": A, "b": A[:1]}}
    assert_same(unpack(model), expected)


def test_a_tensor_in_its_typed_field_is_read():
    model = pack(A)
    model.graph.initializer[0].CopyFrom(helper.make_tensor("t_array", 1, [3], [0, 1, 2]))
    assert_same(unpack(model), A)

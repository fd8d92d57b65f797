import enum
import json
import re
import sys
from collections import defaultdict

import numpy as np
import onnx
import pytest

from onnxforge.bundle import pack, register_container, unpack
from onnxforge.errors import ForgeError
from tests.bundle.helpers import assert_same, without_metadata


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def with_structure(model, structure, version=1):
    model.metadata_props[0].value = json.dumps({"format": version, "value": structure})
    return model


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "type object cannot be packed"),
        (1j, "type complex"),
        (defaultdict(list), "collections.defaultdict"),
        (enum.IntEnum("Colour", "red").red, "Colour"),
        (np.ma.array([1]), "MaskedArray"),
        (np.array(["2020"], "datetime64[Y]"), "no dtype for datetime64"),
        (np.array(["a", None], object), "only str or only bytes, not NoneType"),
        ({1.5: 1}, "a key must be"),
        ("\ud800", "UTF-8"),
        ({"\ud800": 1}, "UTF-8"),
        pytest.param(2**20000, "bits", id="huge int"),
    ],
)
def test_an_unsupported_value_is_refused_with_its_path(value, words, tmp_path):
    with pytest.raises(ForgeError, match=re.escape('inputs["past"][2]: ') + f".*{words}"):
        pack({"past": [0, 1, value]}, tmp_path / "b.onnx")
    assert not list(tmp_path.iterdir())


def test_a_container_may_appear_twice_but_not_in_itself():
    shared = [1]
    assert unpack(pack([shared, shared])) == [[1], [1]]
    shared.append({"again": shared})
    with pytest.raises(ForgeError, match=re.escape('inputs[0][1]["again"]: it is inputs[0]')):
        pack([shared])


def test_nesting_ends_at_the_stated_limit():
    assert unpack(pack(nested(64))) == unpack(without_metadata(pack(nested(64)))) == nested(64)
    with pytest.raises(ForgeError, match="at most 64 deep"):
        pack(nested(65))


def test_a_bundle_is_not_written_over_a_file_of_arrays(tmp_path):
    with pytest.raises(ForgeError, match=r"ends in \.onnx"):
        pack([1], tmp_path / "inputs.npz")


def test_past_2_gb_a_path_is_needed():
    with pytest.raises(ForgeError, match="pass path="):
        pack(np.broadcast_to(np.uint8(0), 2**31))


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(float[1] x) => (float[1] array) { array = Relu(x) }", "it has the input 'x'"),
        ("() => (float[1] y) <float[1] w = {1}> { y = Identity(w) }", "its output 'y'"),
        ("() => (float[1] array) <float[1] w = {1}> { array = Neg(w) }", "computed by Neg"),
        ("() => (int64[2] int) <int64[2] w = {1, 2}> { int = Identity(w) }", "should hold one int"),
        ("() => () {}", "no outputs"),
    ],
)
def test_a_model_that_is_no_bundle_is_refused(graph, words):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {graph}')
    with pytest.raises(ForgeError, match=f"not a bundle: .*{words}"):
        unpack(model)


@pytest.mark.parametrize(
    ("structure", "words"),
    [
        (None, "damaged"),
        ({"kind": "pickle"}, "unknown kind"),
        ({"kind": "dict", "keys": [], "items": [{"kind": "none"}]}, "one key for each"),
        ({"kind": "dict", "keys": [{}], "items": [{"kind": "none"}]}, "a key is not"),
        ({"kind": "array", "name": "other"}, "lacks the tensor 'other'"),
        ({"kind": "str", "name": "int"}, "should hold one str"),
        ({"kind": "list", "items": [{"kind": "int", "name": "int"}] * 2}, "twice"),
    ],
)
def test_damaged_metadata_is_refused(structure, words):
    with pytest.raises(ForgeError, match=words):
        unpack(with_structure(pack(1), structure))


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ForgeError, match=r"format 2.*upgrade"):
        unpack(with_structure(pack(1), {"kind": "none"}, version=2))


def test_a_container_that_a_file_names_is_never_imported():
    item = {"kind": "int", "name": "int"}
    structure = {"kind": "container", "name": "this", "keys": ["a"], "items": [item]}
    model = with_structure(pack(1), structure)
    with pytest.raises(ForgeError, match="no container 'this' is registered"):
        unpack(model)
    assert unpack(model, as_numpy=True) == {"a": 1}
    assert "this" not in sys.modules


def test_without_torch_its_tensors_come_back_only_as_numpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    model = with_structure(pack(np.ones(2)), {"kind": "tensor", "name": "array"})
    with pytest.raises(ForgeError, match="pip install torch, or pass as_numpy=True"):
        unpack(model)
    assert_same(unpack(model, as_numpy=True), np.ones(2))


def test_a_short_tensor_is_refused():
    model = pack(np.ones(4))
    model.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ForgeError, match="takes 32 B, but it holds 4 B"):
        unpack(model)


def test_a_random_tensor_larger_than_memory_is_refused_before_it_is_drawn():
    model = pack(np.arange(100.0), randomize=True)
    next(a for a in model.graph.node[0].attribute if a.name == "shape").ints[:] = [2**25, 2**25]
    with pytest.raises(ForgeError, match="of memory"):
        unpack(model)


def test_a_defaultdict_is_registered_only_with_a_way_back():
    class Tally(defaultdict):
        pass

    with pytest.raises(ForgeError, match="pass from_fields="):
        register_container(Tally)
    register_container(Tally, from_fields=lambda fields: Tally(int, fields))
    assert unpack(pack(Tally(int, a=1)))["b"] == 0


def test_a_path_in_place_of_the_value_is_refused():
    with pytest.raises(ForgeError, match="the value and then a path"):
        pack("inputs.onnx", {"x": 1})


@pytest.mark.parametrize("number", sorted(onnx.helper.get_all_tensor_dtypes() - {8}))
def test_onnxtxt_holds_a_dtype_or_names_the_tensor(number, tmp_path):
    value = {"x": np.ones(3, onnx.helper.tensor_dtype_to_np_dtype(number))}
    path = tmp_path / "b.onnxtxt"
    try:
        pack(value, path)
    except ForgeError as error:
        assert re.search(r"cannot hold tensor .*x___array., which is \w+; write", str(error))
        assert number != onnx.TensorProto.FLOAT and not path.exists()
    else:
        assert_same(unpack(path), value)

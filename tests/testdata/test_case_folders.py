import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from onnxforge.errors import ForgeError
from onnxforge.model import load_model, write_model
from onnxforge.model.index import Case, Entry, Index, read_index, write_index
from onnxforge.system.atomic_files import write_file
from onnxforge.testdata.case_folders import (
    data_set_names,
    described,
    read_case,
    read_data_set,
    tolerances_file,
)
from onnxforge.testdata.runtime_values import DataSet, data_files

TEXT = """<ir_version: 9, opset_import: ["": 18]>
g (float[1] w, seq(float[1]) s, int64 i) => (float[1] y) <float[1] w = {2}> {
  x = SequenceAt(s, i)
  y = Mul(x, w)
}"""
ONE = np.ones(1, np.float32)
FED = {"s": [ONE], "i": np.array(0)}


@pytest.fixture
def model():
    return load_model(onnx.parser.parse_model(TEXT))


@pytest.fixture
def folder(tmp_path, model):
    sets = [DataSet(FED, {"y": 2 * ONE})] * 10 + [DataSet({"w": 3 * ONE, **FED}, {"y": 3 * ONE})]
    case = described(Case("model.onnx", data_set_names(len(sets)), rtol=0.5, atol=0.25), model)
    for name, content in {**data_files(model, sets), "data.json": tolerances_file(case)}.items():
        write_file(tmp_path / "cases/test_a" / name, content)
    write_model(model, tmp_path / "cases/test_a/model.onnx")
    assert (case.operators, case.dtypes) == (("Mul", "SequenceAt"), ("float32", "int64"))
    write_index(tmp_path, Index({"a": Entry({"model.onnx": "0"}, cases=(case,))}))
    assert read_index(tmp_path).models["a"].cases == (case,)
    return tmp_path / "cases/test_a"


def test_a_case_reads_back_here_and_in_onnx(folder, model):
    case = read_case(folder)
    (theirs,) = load_model_tests(str(folder.parent.parent), "cases")
    assert (case.rtol, case.atol) == (theirs.rtol, theirs.atol) == (0.5, 0.25)
    assert case.data[-2:] == ("test_data_set_9", "test_data_set_10")
    assert list(read_data_set(model, folder / case.data[0]).inputs) == ["s", "i"]
    last = read_data_set(model, folder / case.data[-1])
    assert (last.inputs["w"], last.inputs["s"], last.outputs["y"]) == (3, [1], 3)


def test_a_file_without_a_name_counts_by_position(folder, model):
    data = folder / "test_data_set_0"
    (data / "input_1.pb").write_bytes(numpy_helper.from_array(np.array(7)).SerializeToString())
    assert read_data_set(model, data).inputs["i"] == 7
    (data / "input_1.pb").unlink()
    with pytest.raises(ForgeError, match="no file for the input 'i'"):
        read_data_set(model, data)


@pytest.mark.parametrize("stored", [{"rtol": "1"}, {"atol": -1}, {"random": 1}, []])
def test_bad_tolerances_are_refused(folder, stored):
    (folder / "data.json").write_text(json.dumps(stored))
    with pytest.raises(ForgeError, match=r"data\.json is not valid: .* must be"):
        read_case(folder)

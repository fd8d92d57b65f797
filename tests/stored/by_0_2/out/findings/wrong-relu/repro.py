"""Runs model.onnx on test_data_set_0. It exits with 0 only if the failure is gone."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).absolute().parent
MODEL = str(HERE / "model.onnx")
FAILURE = "wrong: output 't2': 1 of 1 values differ: largest error 53 at [0,0,0] (53.0, not 0.0); rtol 0.0001, atol 0"
INPUTS = []
OPTIONS = {}
RUNTIME = 'runtime.py::load'
FOLDER = '/tmp/project'
OUTPUTS = [('t2', 'tensor_type')]
HAS_EXPECTED = True
RTOL = 0.0001
ATOL = 0.0
RANDOM = False


def read(side, infos):
    """Return the stored inputs or outputs, by name."""
    values = {}
    for position, (name, kind) in enumerate(infos):
        values[name] = read_file(HERE / "test_data_set_0" / f"{side}_{position}.pb", kind)
    return values


def read_file(path, kind):
    message, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "map_type": (onnx.MapProto, numpy_helper.to_dict),
    }.get(kind, (onnx.TensorProto, numpy_helper.to_array))
    value = convert(message.FromString(path.read_bytes()))
    return np.array(value) if isinstance(value, np.ndarray) else value


def run(inputs):
    import functools, importlib, inspect, pkgutil, runpy, types

    if os.path.isdir(FOLDER):
        os.chdir(FOLDER)
    place, _, name = RUNTIME.rpartition("::")
    if place.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
        module = types.SimpleNamespace(**runpy.run_path(place))
        runtime = functools.reduce(getattr, filter(None, name.split(".")), module)
    else:
        sys.path.append(os.getcwd())
        module = importlib.import_module(place)
        separator = ":" if hasattr(module, name.partition(".")[0]) else "."
        runtime = pkgutil.resolve_name(place + separator + name) if name else module
    if not hasattr(runtime, "prepare"):
        return runtime(MODEL, **OPTIONS)(inputs)
    if inspect.isclass(runtime) and inspect.isfunction(inspect.getattr_static(runtime, "prepare")):
        runtime = runtime()
    return runtime.prepare(onnx.load(MODEL), **OPTIONS).run(list(inputs.values()))


def compare(name, actual, expected):
    if isinstance(expected, (list, dict)):
        assert len(actual) == len(expected), f"{name}: {len(actual)} items, not {len(expected)}"
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            item = np.float32(actual[key]) if type(actual[key]) is float else actual[key]
            compare(f"{name}[{key!r}]", item, expected[key])
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{name}: shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind not in "OU":
        assert actual.dtype == expected.dtype, f"{name}: {actual.dtype}, not {expected.dtype}"
    if RANDOM:
        return
    if "float" in expected.dtype.name or expected.dtype.kind == "c":
        wide = complex if expected.dtype.kind == "c" else float
        actual, expected = actual.astype(wide), expected.astype(wide)
        np.testing.assert_allclose(actual, expected, RTOL, ATOL, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)


expected = read("output", OUTPUTS) if HAS_EXPECTED else {}
outputs = run(read("input", INPUTS))
if isinstance(outputs, dict):
    outputs = [outputs[name] for name, _ in OUTPUTS]
if expected:
    assert len(outputs) == len(OUTPUTS), f"{len(outputs)} outputs, not {len(OUTPUTS)}"
    for (name, _), value in zip(OUTPUTS, outputs):
        compare(name, value, expected[name])
print("It does not fail.")

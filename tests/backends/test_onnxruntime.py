"""onnxruntime in its worker: each way in which a model can fail there is a result."""

import os
import signal
import sys
import threading

import numpy as np
import onnx
import pytest

from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.runner import MissingRuntimeError, Runner
from onnxforge.backends.smoke_run import try_model
from onnxforge.model import load_model
from tests.testdata.helpers import branches, graph
from tests.validation.helpers import model

SOUND = ("float[2] x", "y = Neg(x)")
ENDLESS = (
    "float x",
    """y = Loop("", yes, x) <body = b (int64 i, bool go, float a) => (bool on, float c) {
        on = Identity(go)  c = Neg(a) }>""",
    "bool yes = {1}",
)


def test_a_type_that_numpy_lacks_travels_both_ways(runtime):
    text = (
        "g (bfloat16[2] x) => (bfloat16[2] y, float[2] z) { y = Identity(x) z = Cast <to=1> (x) }"
    )
    (run,) = try_model(load_model(model(text)), runtime, fetch=True).data_sets
    assert run.outputs["y"].tobytes() == run.inputs["x"].tobytes()
    assert np.array_equal(run.outputs["z"], run.inputs["x"].astype(np.float32))


@pytest.mark.parametrize(
    ("nodes", "status", "node"),
    [
        ("[bad] y = MatMul(x, x)", "load-failed", "bad"),
        ("[bad] y = Reshape(x, five)", "run-failed", "bad"),
        ("y = local.Magic(x)", "unsupported", None),
        (branches("c", "Neg(x)  [ok] t = Abs(x)", "Reshape(x, five)"), "run-failed", None),
    ],
)
def test_a_refusal_has_its_kind_and_its_node(runtime, nodes, status, node):
    trial = try_model(graph("float[2,3] x, bool c", nodes, "int64[1] five = {5}"), runtime)
    assert (trial.status, trial.node) == (status, node)
    assert ".cc:" not in trial.message and "ONNXRuntimeError" not in trial.message


@pytest.mark.parametrize(
    ("header", "start"),
    [({"opsets": '"": 99'}, "opset 99 is too new"), ({"ir": 99}, "IR version 99 is too new")],
)
def test_a_version_that_is_too_new_is_said_to_be_that(runtime, header, start):
    trial = try_model(graph(*SOUND, **header), runtime)
    assert trial.status == "too-new" and trial.message.startswith(start)


def test_a_file_is_run_with_its_external_data(runtime, tmp_path):
    proto = model("g () => (float[300] y) { y = Neg(w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(300, np.float32), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True)
    for from_file in (True, False):
        trial = try_model(load_model(tmp_path / "m.onnx"), runtime, from_file=from_file, fetch=True)
        assert trial.data_sets[0].outputs["y"].tolist() == [-1] * 300


def test_a_run_past_the_limit_is_stopped_and_the_next_model_runs():
    with Runner(OnnxRuntimeBackend(), time_limit=0.5) as runtime:
        assert try_model(graph(*ENDLESS), runtime).status == "timeout"
        runtime.time_limit = 60
        assert try_model(graph(*SOUND), runtime).status == "ok"


def test_a_crash_is_a_result_and_the_next_model_runs(runtime):
    endless = graph(*ENDLESS)
    with runtime.loaded(endless):
        threading.Timer(0.1, os.kill, (runtime._worker.process.pid, signal.SIGSEGV)).start()
        result = runtime.run({"x": np.ones((), np.float32)})
    assert runtime.describe(result).endswith("crashed while running it (SIGSEGV)")
    assert try_model(graph(*SOUND), runtime).status == "ok"


def test_an_onnxruntime_that_cannot_be_imported_is_no_fault_of_the_model(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libfoo is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    with (
        Runner(OnnxRuntimeBackend()) as runtime,
        pytest.raises(MissingRuntimeError, match="libfoo is missing"),
    ):
        try_model(graph(*SOUND), runtime)


def test_run_without_onnxruntime_says_how_to_install_it(forge, tmp_path, monkeypatch):
    onnx.save(graph(*SOUND).proto, tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = forge("validate", tmp_path / "m.onnx", "--run")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "pip install onnxruntime" in outcome.stderr
    assert forge("validate", tmp_path / "m.onnx").status == 0

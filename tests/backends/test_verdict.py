"""Every status, from runtimes with planted faults. Each fault costs one case."""

import os
import select
import shlex
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxforge import ForgeError
from onnxforge.backends.choice import choose_runtime, choose_runtimes
from onnxforge.backends.verdict import judge
from onnxforge.model import Model
from onnxforge.system.memory import held_by_process
from onnxforge.testdata.runtime_values import DataSet

PLANTED = Path(__file__).with_name("planted.py")
LOAD = f"{PLANTED}::load"
X = np.float32([1, -2])
NEGATED, ZEROS = DataSet({"x": X}, {"y": -X}), DataSet({"x": 0 * X}, {"y": 0 * X})
SAME = DataSet({"x": X}, {"y": X})
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def model(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "a $b; {inputs}.onnx")
    return path


def planted(fault, **limits):
    return choose_runtime(LOAD, None, [f"fault={fault}"], **limits).runner()


@pytest.mark.parametrize(
    ("fault", "status", "stage", "words"),
    [
        ("flood", "pass", "compare", ""),
        ("dict", "pass", "compare", ""),
        ("wrong", "wrong", "compare", "data set 1: output 'y': 2 of 2 values differ"),
        ("double", "wrong", "compare", "it is float64[2], not float32[2]"),
        ("lack", "unsupported", "run", "Neg"),
        ("bare", "error", "run", "not a list of outputs"),
        ("object", "error", "run", "run returned function"),
        ("crash", "crash", "run", "it crashed while running (SIGSEGV)"),
        pytest.param("eat", "crash", "run", "out of memory: over", marks=linux_only),
    ],
)
def test_a_fault_costs_one_case(model, fault, status, stage, words):
    limit = held_by_process(os.getpid()) + 2**28 if fault == "eat" else None
    with planted(fault, memory_limit=limit) as runner:
        verdict = judge(runner, model, [ZEROS, NEGATED])
        assert (verdict.status, verdict.stage) == (status, stage)
        assert words in verdict.message
        assert verdict.max_error == {"wrong": 4, "flood": 0, "dict": 0}.get(fault)
        assert judge(runner, model, [ZEROS]).status == "pass"


def test_a_hang_is_a_timeout(model):
    with planted("hang", time_limit=0.3) as runner:
        assert judge(runner, model, [NEGATED]).status == "timeout"


@pytest.mark.parametrize(
    ("fault", "stage"), [("crash early", "load"), ("crash", "run"), ("free", "run")]
)
def test_a_crash_names_its_own_model_and_stage(model, fault, stage):
    with planted(fault) as runner:
        verdicts = [judge(runner, model, [NEGATED]) for _ in range(2)]
    assert {(verdict.status, verdict.stage) for verdict in verdicts} == {("crash", stage)}


@pytest.mark.parametrize(
    ("fault", "status"),
    [("refuse", "pass"), ("lack", "pass"), ("", "accepted"), ("crash", "crash")],
)
def test_an_invalid_model_must_be_refused(model, fault, status):
    with planted(fault) as runner:
        verdict = judge(runner, model, [], invalid=True)
    assert verdict.status == status
    assert (verdict.fails(), verdict.fails(strict=True)) == (status == "crash", status != "pass")


def test_a_case_without_data_is_skipped_and_a_refusal_is_one_line(model):
    with planted("refuse") as runner:
        assert judge(runner, model, []).status == "skipped"
        verdict = judge(runner, model, [NEGATED])
    assert (verdict.status, verdict.stage) == ("error", "load")
    assert verdict.message == "ValueError: bad model"


def test_a_dtype_that_numpy_lacks_is_unsupported(model):
    with planted("") as runner:
        case = DataSet({"x": X}, {"y": (-X).astype(ml_dtypes.bfloat16)})
        assert judge(runner, model, [case]).status == "unsupported"


def test_each_way_to_name_a_runtime(model, tmp_path, monkeypatch):
    info = tmp_path / "mine-2.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text("[onnxforge.runtimes]\nmine = planted:load\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(PLANTED.parent)
    names = ["planted.py::Backend", "planted::load", "mine", lambda _: lambda feeds: [-feeds["x"]]]
    for chosen, version in zip(choose_runtimes(names), ["1.5", "1.5", "2.0", ""], strict=True):
        with chosen.runner() as runner:
            assert (judge(runner, model, [NEGATED]).status, runner.version) == ("pass", version)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trakt"], "Did you mean 'tract'"),
        (["mine.py"], "mine.py::load"),
        (["missing.py::load"], "no such file"),
        ([f"{PLANTED}::lod"], "Did you mean 'load'"),
        ([f"{PLANTED}::held"], "is neither a function"),
        (["no_such_module::load"], "cannot import"),
        ([LOAD, None, ["falt=1"]], "Did you mean 'fault'"),
        ([None, None, ["optimise=none"]], "the options are optimize, provider and disable"),
        ([None, None, ["optimize=off"]], "takes none, basic, extended or all"),
        ([None, None, ["optimize"]], "KEY=VALUE"),
        ([None, None, ["provider=Abacus"]], "no provider 'Abacus'"),
        ([None, "no-such-program {model}"], "was not found"),
        ([None, "sh 'a"], "no closing quotation"),
        ([None, "sh {output}"], "is none of"),
        ([None, ""], "is empty"),
        (["reference", "sh"], "name one runtime"),
    ],
)
def test_a_bad_choice_is_refused_with_its_cause(arguments, words):
    with pytest.raises(ForgeError, match=words), choose_runtime(*arguments).runner() as runner:
        runner.version  # noqa: B018


def test_a_missing_runtime_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ForgeError, match="pip install opencv-python-headless"):
        choose_runtime("opencv")


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ('test -f "$0" && cp $1/input_0.pb $2/output_0.pb', "pass", ""),
        ("yes | head -c 20000000; cp $1/input_0.npy $2/output_0.npy", "pass", ""),
        ("sleep 600 & cp $1/input_0.pb $2/output_0.pb", "pass", ""),
        ("echo no Neg >&2; exit 77", "unsupported", "no Neg"),
        ("seq 100000 >&2; exit 3", "error", "99999 100000"),
        ("kill -SEGV $$", "crash", "SIGSEGV"),
        ("sh -c 'kill -SEGV $$'; exit $?", "error", "exit status 139"),
        ("true", "error", "it wrote neither output_0.pb nor output_0.npy"),
        ("mkfifo $2/output_0.pb", "error", "it wrote neither"),
        (": > $2/output_0.pb", "error", "output_0.pb is damaged"),
        ("head -c 12 $1/input_0.pb > $2/output_0.pb", "error", "output_0.pb is damaged"),
        ("head -c 130 $1/input_0.npy > $2/output_0.npy", "error", "output_0.npy is damaged"),
        ("yes", "timeout", "still running"),
    ],
)
def test_a_program_as_the_runtime(model, script, status, words):
    command = f"sh -c {shlex.quote(script)} {{model}} {{inputs}} {{outputs}}"
    with choose_runtime(None, command).runner() as runner:
        assert runner.load(model).ok
        runner.time_limit = 0.3 if status == "timeout" else 60
        verdict = judge(runner, model, [SAME])
    assert verdict.status == status and words in verdict.message


KILLED = """
import sys, numpy
from onnxforge.backends.choice import choose_runtime
with choose_runtime(sys.argv[1], None, ["fault=spawn"]).runner() as runner:
    runner.load("any")
    runner.run({"x": numpy.ones(1)})
"""


def test_a_kill_leaves_no_program_and_no_folder(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (scratch := tmp_path / "scratch").mkdir()
    env = {**os.environ, "PIPE": str(pipe), "TMPDIR": str(scratch)}
    reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with subprocess.Popen([sys.executable, "-c", KILLED, LOAD], env=env) as top:
        started = select.select([reading], [], [], 60)[0] and os.read(reading, 1)
        had_folder = any(scratch.glob("onnxforge-*"))
        top.kill()
    assert started and had_folder
    assert select.select([reading], [], [], 30)[0] and os.read(reading, 1) == b""
    os.close(reading)
    deadline = time.monotonic() + 30
    while any(scratch.glob("onnxforge-*")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_data_set_may_lack_an_output():
    text = "g (float[2] x) => (float[2] a, float[2] y) { a = Abs(x) y = Neg(x) }"
    model = Model(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'))
    with choose_runtime("reference").runner() as runner:
        statuses = [judge(runner, model, [case]).status for case in (NEGATED, SAME)]
    assert statuses == ["pass", "wrong"]

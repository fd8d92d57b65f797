import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxforge
from onnxforge.cli import console
from onnxforge.cli.app import _COMMANDS
from onnxforge.cli.options import parse_size
from onnxforge.errors import ForgeError
from tests.model.helpers import adder, model_of

COMMANDS = [
    *("build", "list", "validate", "explain", "break", "strip-weights", "restore-weights"),
    *("sparsify", "pack", "unpack", "show", "diff"),
]
FORGE = [sys.executable, "-m", "onnxforge"]


def test_the_version_is_printed(forge):
    assert forge("--version").stdout == f"onnxforge {onnxforge.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example_and_the_shared_flags(forge, command):
    outcome = forge(command, "--help")
    assert outcome.status == 0
    for text in (f"Example: onnxforge {command}", "--json", "--quiet"):
        assert text in outcome.stdout


def test_usage_errors_exit_with_two_and_suggest(forge):
    outcome = forge("valdate")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "validate" in outcome.stderr


@pytest.mark.parametrize(
    "code", ["import onnxforge", "import onnxforge.cli.app as a; a.run(['-h'])"]
)
def test_importing_and_help_load_neither_numpy_nor_onnx(code):
    check = "; import sys; assert not {'numpy', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code + check], check=True, capture_output=True)


def test_the_shell_completes_commands():
    asked = {"_ONNXFORGE_COMPLETE": "complete_bash", "COMP_WORDS": "onnxforge s", "COMP_CWORD": "1"}
    done = subprocess.run(FORGE, env={**os.environ, **asked}, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == ["show", "sparsify", "strip-weights"]


def test_a_closed_pipe_ends_the_command_in_silence(tmp_path):
    onnx.save(model_of([helper.make_node("Relu", ["x"], ["y"])] * 20_000), tmp_path / "m.onnx")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*FORGE, "show", tmp_path / "m.onnx"], stdout=writing, stderr=-1)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_is_reported_once(tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*FORGE, "show", tmp_path / "m.onnx"], stdout=full, stderr=-1)
    assert done.returncode == 2
    assert done.stderr == b"error: standard output: cannot write: no space left on device\n"


@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_closed_stream_leaves_the_exit_status(tmp_path, descriptor):
    onnx.save(adder(), tmp_path / "m.onnx")
    command = [*FORGE, "sparsify", "m.onnx", "-o", "out.onnx"]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=lambda: os.close(descriptor))
    assert done.returncode == 0
    assert onnx.load(tmp_path / "out.onnx") == adder()


@pytest.mark.parametrize(
    "command", [["break", "m.onnx", "--fault", "empty-graph-name"], ["pack", "a.npy"]]
)
def test_a_model_on_standard_output_is_alone_there(forge, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    onnx.save(adder(), "m.onnx")
    np.save("a.npy", np.arange(3))
    forge(*command, "-o", "out.onnx")
    piped = subprocess.run([*FORGE, *command, "-o", "/dev/stdout"], capture_output=True)
    assert piped.stdout == (tmp_path / "out.onnx").read_bytes()
    assert forge(*command, "-o", "/dev/stdout", "--json").status == 2


def test_a_data_file_needs_a_name_that_a_model_can_hold(forge, tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    output = tmp_path / "caf\udce9.onnx"
    outcome = forge("sparsify", tmp_path / "m.onnx", "-o", output, "--save-external-data")
    assert outcome.status == 2
    assert "must be valid UTF-8" in outcome.stderr


def test_a_path_that_cannot_be_looked_up_is_reported(forge, tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    outcome = forge("break", tmp_path / "m.onnx", "--all", "-o", tmp_path / ("x" * 300))
    assert outcome.status == 2
    assert outcome.stderr.endswith("file name too long\n")


def test_a_defect_of_ours_is_not_taken_for_the_answer_no():
    code = "import onnxforge.cli.app as a; a.run = lambda _: 1 / 0; a.main()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2
    assert "ZeroDivisionError" in done.stderr


def test_quiet_leaves_errors(forge, tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    assert forge("diff", "-q", tmp_path / "m.onnx", tmp_path / "m.onnx").stderr == ""
    assert "no such file" in forge("show", "-q", tmp_path / "none.onnx").stderr


def test_colour_follows_the_environment(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    console.result(console.style("a\x1b[31m", "bold"))
    monkeypatch.setenv("NO_COLOR", "1")
    console.result(console.style("b", "bold"))
    assert capsys.readouterr().out == "\x1b[1ma\\x1b[31m\x1b[0m\nb\n"


def test_no_line_can_command_a_ci_runner(capsys):
    console.result("x\n  ::error::a ##[group] models.py::matmul")
    assert capsys.readouterr().out == "x\n  :\\:error::a #\\#[group] models.py::matmul\n"


@pytest.mark.parametrize(
    ("flags", "data_file"),
    [
        (["--save-external-data"], "out.onnx.data"),
        (["--save-external-data", "-q"], "out.onnx.data"),
        (["--save-external-data", "w.bin"], "w.bin"),
        (["--external-data-size-threshold", "0"], "out.onnx.data"),
    ],
)
def test_the_name_of_the_data_file_is_optional(forge, tmp_path, flags, data_file):
    onnx.save(adder(), tmp_path / "m.onnx")
    assert forge("sparsify", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", *flags).status == 0
    assert (tmp_path / data_file).stat().st_size == 4096


def test_the_optional_name_never_swallows_a_file_to_pack(forge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.npy", "b.npy"):
        np.save(name, np.arange(512))
    assert forge("pack", "--save-external-data", "a.npy", "b.npy", "-o", "out.onnx").status == 2
    assert np.load("a.npy").tolist() == list(range(512))


def test_a_format_that_loses_the_marks_of_stripped_weights_says_what_follows(forge, tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    outcome = forge("strip-weights", tmp_path / "m.onnx", "-o", tmp_path / "m.onnxtxt")
    assert outcome.status == 0
    assert "cannot be restored" in outcome.stderr


def test_sizes_take_units():
    sizes = [parse_size(text) for text in ("0", "512B", "4k", "1.5MiB", "2 GB")]
    assert sizes == [0, 512, 4096, 1572864, 2147483648]
    with pytest.raises(ForgeError, match="not a size"):
        parse_size("-1")


def test_help_lists_every_command_and_shows_no_python_type(forge):
    page = forge("--help").stdout
    for name in _COMMANDS:
        assert f"\n  {name} " in page
        assert not re.search(r"<(list|str|path|int)\b", forge(name, "--help").stdout), name


def test_standard_output_continues_the_file_that_it_is_redirected_to(forge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = adder()
    onnx.save(model, "m.onnx")
    command = ["extract", "m.onnx", "--to", model.graph.output[0].name, "-o"]
    forge(*command, "part.onnx")
    with open("log", "wb", buffering=0) as log:
        log.write(b"before")
        subprocess.run([*FORGE, *command, "-"], stdout=log, check=True)
        log.write(b"after")
    part = (tmp_path / "part.onnx").read_bytes()
    assert (tmp_path / "log").read_bytes() == b"before" + part + b"after"

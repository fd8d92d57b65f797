"""Writing one model loses no other, leaks none, and survives a power cut."""

import os
import platform
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from tests.model.helpers import adder, values_of

FORGE = [sys.executable, "-m", "onnxforge"]


@pytest.fixture(autouse=True)
def two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(adder(1), "a.onnx")
    onnx.save(adder(2), "b.onnx")


def rewrite(forge, source, target, *more):
    return forge("sparsify", source, "-o", target, *more)


@pytest.mark.parametrize(
    ("first", "first_data", "second", "second_data"),
    [
        ("out/a.onnx", "w.data", "out/b.onnx", "w.data"),
        ("out/a.onnx", "sub/w.data", "out/sub/b.onnx", "w.data"),
        ("out/sub/a.onnx", "w.data", "out/b.onnx", "sub/w.data"),
        ("out/a.onnx", "b.onnx.data", "out/b.onnx", "b.onnx.data"),
        ("out/a.textproto", "gewichte-ä", "out/b.onnx", "gewichte-ä"),
        ("out/a.textproto", "it's", "out/b.onnx", "it's"),
        ("out/a.json", "gewichte-ä", "out/b.onnx", "gewichte-ä"),
        ("out/a.onnxtxt", "w.data", "out/b.json", "w.data"),
        ("out/a.pb", "w.data", "out/b.onnx", "w.data"),
    ],
)
def test_the_data_of_another_model_is_not_replaced(forge, first, first_data, second, second_data):
    assert rewrite(forge, "a.onnx", first, "--save-external-data", first_data).status == 0
    data = Path(first).parent / first_data
    before = data.read_bytes()
    refused = rewrite(forge, "b.onnx", second, "--save-external-data", second_data)
    assert refused.status == 2
    assert f"holds the weights of {first}" in refused.stderr
    assert data.read_bytes() == before
    assert not Path(second).exists()


def test_json_that_is_no_model_does_not_hold_on_to_data(forge):
    Path("notes.json").write_text('{"location": "w"}')
    Path("deep.json").write_text("[" * 100_000 + '"location", "w"')
    Path("w").write_bytes(b"old")
    assert rewrite(forge, "a.onnx", "m.onnx", "--save-external-data", "w").status == 0


def test_data_may_be_replaced_by_its_own_model_or_once_no_model_needs_it(forge):
    for source in ("a.onnx", "b.onnx"):
        assert rewrite(forge, source, "m.onnx", "--save-external-data", "w").status == 0
    os.remove("m.onnx")
    assert rewrite(forge, "a.onnx", "n.onnx", "--save-external-data", "w").status == 0
    assert values_of(Path("n.onnx")) == values_of(adder(1))


def test_a_build_leaves_the_data_of_a_copied_model_alone(forge):
    build = ["build", "weights/matmul", "-o", "out", "--external-data-size-threshold", "1"]
    assert forge(*build).status == 0
    shutil.copy("out/weights/matmul.onnx", "out/weights/kept.onnx")
    before = values_of(Path("out/weights/kept.onnx"))
    refused = forge(*build, "--seed", 7)
    assert (refused.status, "kept.onnx" in refused.stderr) == (2, True)
    assert values_of(Path("out/weights/kept.onnx")) == before


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664])
def test_a_rewritten_model_and_its_new_data_keep_its_permissions(forge, mode):
    os.chmod("a.onnx", mode)
    assert rewrite(forge, "a.onnx", "a.onnx", "--save-external-data").status == 0
    assert (mode_of("a.onnx"), mode_of("a.onnx.data")) == (mode, mode)


def test_a_rebuilt_model_keeps_its_permissions(forge):
    forge("build", "weights/matmul", "-o", "out")
    os.chmod("out/weights/matmul.onnx", 0o600)
    assert "built" in forge("build", "weights/matmul", "-o", "out", "--seed", 7).stdout
    assert mode_of("out/weights/matmul.onnx") == 0o600


def test_a_file_reaches_the_disk_before_it_replaces_another(forge, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: (events.append("move"), replace(*paths)))
    rewrite(forge, "a.onnx", "b.onnx")
    assert events == [os.stat("b.onnx").st_ino, "move", os.stat(".").st_ino]


def test_a_dash_is_standard_output_and_a_pipe_leaves_no_file():
    os.mkdir("temporary")
    piped = subprocess.run(
        [*FORGE, "sparsify", "/dev/stdin", "-o", "-"],
        input=Path("a.onnx").read_bytes(),
        capture_output=True,
        check=True,
        env={**os.environ, "TMPDIR": os.path.abspath("temporary")},
    )
    assert onnx.load_from_string(piped.stdout) == adder(1)
    assert (sorted(os.listdir()), os.listdir("temporary")) == (
        ["a.onnx", "b.onnx", "temporary"],
        [],
    )


def test_a_dash_is_no_folder(forge):
    assert forge("build", "weights/conv", "-o", "-").status == 2
    assert forge("break", "a.onnx", "--all", "-o", "-").status == 2
    assert not Path("-").exists()


def random_bundle(shape):
    node = helper.make_node("RandomNormal", [], ["dict._a___array"], shape=shape, seed=1.0)
    output = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, shape)
    onnx.save(helper.make_model(helper.make_graph([node], "g", [], [output])), "bundle.onnx")


def test_unpack_refuses_past_its_limit_and_then_past_the_free_disk(forge):
    random_bundle([2**25, 2**25])
    assert "--max-size raises" in forge("unpack", "bundle.onnx", "-o", "t.npz").stderr
    raised = forge("unpack", "bundle.onnx", "-o", "t.npz", "--max-size", "9000000G")
    assert (raised.status, "the disk has only" in raised.stderr) == (2, True)
    assert not Path("t.npz").exists()


def test_a_newline_in_a_name_starts_no_line_of_an_error(forge):
    bundle = adder()
    bundle.graph.input[0].name = "x\nerror: forged"
    onnx.save(bundle, "bundle.onnx")
    refused = forge("unpack", "bundle.onnx", "-o", "t.npz")
    assert (refused.status, len(refused.stderr.splitlines())) == (2, 1)


@pytest.mark.parametrize("command", [["build", "-o", "out"], ["test", "--runtime", "reference"]])
@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("g.output('y', g.MatMul(x, x))", "error[shape-mismatch]: MatMul 'MatMul_0' in main"),
        ("raise ValueError('first\\nsecond')", "second"),
    ],
)
def test_a_failed_recipe_is_explained_on_several_lines(forge, command, body, line):
    Path("models.py").write_text(
        "from onnxforge import Graph, recipe\n"
        "@recipe(opset=13)\n"
        f"def m(g: Graph):\n    x = g.input('x', 'float32', [2, 3])\n    {body}\n"
    )
    assert f"  {line}" in forge(*command, "models.py").stderr.splitlines()


@pytest.mark.parametrize(
    "place", ["os._exit(0)", "@recipe(opset=13)\ndef m(g: Graph):\n    os._exit(0)"]
)
def test_a_recipe_cannot_end_the_build_with_success(place):
    Path("models.py").write_text(f"import os\nfrom onnxforge import Graph, recipe\n{place}\n")
    build = subprocess.run(
        [*FORGE, "build", "models.py", "-o", "o"], capture_output=True, text=True
    )
    assert (build.returncode, "os._exit(0)" in build.stderr) == (1, True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's exit is caught")
@pytest.mark.parametrize("lead", ["", "@recipe(opset=13)\ndef m(g: Graph):\n    "])
def test_nor_can_its_compiled_code(lead):
    imports = "import ctypes\nfrom onnxforge import Graph, recipe"
    Path("models.py").write_text(f"{imports}\n{lead}ctypes.CDLL(None).exit(0)\n")
    build = subprocess.run(
        [*FORGE, "build", "models.py", "-o", "o"], capture_output=True, text=True
    )
    assert (build.returncode, "compiled code ended the process" in build.stderr) == (1, True)


def test_validate_enters_a_linked_folder_once(forge):
    os.makedirs("top/plain")
    os.mkdir("elsewhere")
    shutil.copy("a.onnx", "top/plain")
    Path("elsewhere/bad.onnx").write_bytes(b"<html>")
    os.symlink("../elsewhere", "top/linked")
    os.symlink("../top", "elsewhere/back")
    checked = forge("validate", "top", "--json")
    assert checked.status == 1
    assert [model["path"] for model in checked.json["models"]] == [
        "top/linked/bad.onnx",
        "top/plain/a.onnx",
    ]


def test_a_file_that_protobuf_cannot_parse_is_not_valid(forge, monkeypatch):
    monkeypatch.setattr("onnxforge.validation.validator.MAX_PROTOBUF_BYTES", 100)
    checked = forge("validate", "a.onnx")
    assert (checked.status, "external data" in checked.stdout) == (1, True)

"""What `build` says about recipes that fail and targets that make no sense."""

import codecs
import json
import sys
from pathlib import Path

import pytest

import onnxforge
from tests.recipes.helpers import LINEAR, PRELUDE, RELU, index, snapshot, write_recipes

BAD_PRODUCT = """
@recipe(opset=13, expect={expect})
def product(g: Graph):
    x = g.input("x", np.float32, [4, 5])
    g.output("y", g.MatMul(x, x, name="project"), np.float32, [4, 5])
"""


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(
    ("statement", "words"),
    [("1 / 0", "ZeroDivisionError"), ("raise SystemExit(0)", "SystemExit"), ("g.Rleu", "Rleu")],
)
def test_a_recipe_that_raises_shows_its_line_and_spares_the_rest(forge, statement, words, jobs):
    forge("build", write_recipes(RELU), "-o", "out")
    before = snapshot()["relu.onnx"]

    write_recipes(RELU + f"    {statement}\n", LINEAR)
    outcome = forge("build", "models.py", "-o", "out", "--prune", "-j", jobs)

    assert outcome.status == 1
    assert words in outcome.stderr
    assert f"models.py:6    {statement}" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert snapshot()["relu.onnx"] == before
    assert set(index()) == {"relu", "linear"}


def test_a_recipe_that_kills_its_worker_fails_alone(forge):
    write_recipes("import os", RELU + "    os.kill(os.getpid(), 9)\n", LINEAR)
    outcome = forge("build", "models.py", "weights/conv", "-o", "out", "-j", 2)
    assert outcome.status == 1
    assert "relu: its process was ended by SIGKILL" in outcome.stderr
    assert set(index()) == {"linear", "weights/conv"}


def test_a_weight_that_fails_while_it_is_written_is_its_recipes_failure(forge):
    lazy = """
    @recipe(opset=13)
    def lazy(g: Graph):
        g.output("y", g.weight("w", np.float32, [512, 512], data=lambda: open("gone.bin")))
    """
    outcome = forge("build", write_recipes(lazy, RELU), "-o", "out")
    assert outcome.status == 1
    assert "models.py:5" in outcome.stderr
    assert set(snapshot()) == {"relu.onnx", "onnxforge.json"}


def test_a_syntax_error_shows_its_line_and_nothing_of_that_file_is_pruned(forge):
    forge("build", write_recipes(RELU), "-o", "out")
    write_recipes(RELU, "def (:")
    outcome = forge("build", "models.py", "weights/conv", "-o", "out", "--prune")
    assert outcome.status == 1
    assert "SyntaxError" in outcome.stderr
    assert "models.py:7    def (:" in outcome.stderr
    assert set(index()) == {"relu", "weights/conv"}


def test_an_undeclared_error_is_shown_with_the_line_that_made_the_node(forge):
    outcome = forge("build", write_recipes(BAD_PRODUCT.format(expect=[])), "-o", "out")
    assert outcome.status == 1
    assert "error[shape-mismatch]: MatMul 'project' in main\n" in outcome.stderr
    assert '  models.py:6    g.output("y", g.MatMul(x, x, name="project")' in outcome.stderr
    assert not snapshot()


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        (["shape-mismatch", "cyclic-graph"], "expected cyclic-graph, which was not found"),
        (["shape-mismatch@other"], "expected shape-mismatch@other, which was not found"),
        (["shape-mismach"], "Did you mean 'shape-mismatch'"),
    ],
)
def test_expect_is_exact(forge, expect, words):
    outcome = forge("build", write_recipes(BAD_PRODUCT.format(expect=expect)), "-o", "out")
    assert outcome.status == 1
    assert words in outcome.stderr


def test_from_python_a_failure_is_raised():
    write_recipes(BAD_PRODUCT.format(expect=[]))
    for output in (None, "out"):
        with pytest.raises(onnxforge.BuildError, match="product: its model is invalid"):
            onnxforge.build("models.py", output)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["weights/matmull"], "Did you mean 'weights/matmul'"),
        (["qdq_conv"], "Did you mean 'weights/qdq_conv'"),
        (["wieghts/*"], "Did you mean 'weights/*'"),
        (["models.py::lineer"], "Did you mean 'linear'"),
        (["models.py:linear"], "Did you mean 'models.py::linear'"),
        (["models"], "Did you mean 'models.py'"),
        (["absent.py"], "absent.py"),
        (["absent.onnxtxt"], "absent.onnxtxt"),
        (["empty.py"], "holds no recipe"),
        (["."], "is not a target"),
        (["models.py", "--opset", "999"], "no opset 999"),
        (["models.py", "--ir-version", "0"], "no IR version 0"),
    ],
)
def test_a_job_that_cannot_be_tried_exits_2_and_writes_nothing(forge, arguments, words):
    write_recipes(LINEAR)
    write_recipes(name="empty.py")
    outcome = forge("build", *arguments, "-o", "out")
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("twin = linear.case('linear', k=2)", "Two recipes are named 'linear'"),
        (LINEAR, "The second hides the first"),
        ("twin = linear.case('Linear')", "differ only in case"),
        ("up = linear.case('../up')", "leave the output folder"),
        ("up = linear.case('a/../../up')", "leave the output folder"),
        ("up = linear.case('/up')", "leave the output folder"),
        (r"up = linear.case('..\\up')", "leave the output folder"),
        ("odd = linear.case('a\\x1b[2J')", "cannot hold"),
        ("odd = linear.case('nul')", "Windows reserves"),
        ("inner = linear.case('linear.onnx/inner')", "needs a folder"),
        ("@recipe\ndef a(ctx): ctx.write('linear.onnx', ctx.model(linear, k=2))", "Both a and"),
        ("@recipe\ndef side(ctx): ctx.write('ONNXFORGE.json', 'x')", "the index"),
    ],
)
def test_names_that_clash_or_escape_are_refused(forge, source, words):
    outcome = forge("build", write_recipes(LINEAR, source), "-o", "out")
    assert outcome.status != 0
    assert words in outcome.stderr
    assert set(snapshot(".")) <= {"models.py", "out/linear.onnx", "out/onnxforge.json"}


def test_a_side_file_cannot_leave_the_folder(forge):
    write_recipes("@recipe\ndef side(ctx): ctx.write('../x', 'x')")
    assert "leave the output folder" in forge("build", "models.py", "-o", "out").stderr
    assert set(snapshot(".")) == {"models.py"}


def test_a_name_that_differs_only_in_case_from_an_earlier_one_needs_prune(forge):
    forge("build", write_recipes(RELU), "-o", "out")
    write_recipes(RELU.replace("def relu", "def Relu"))
    assert forge("build", "models.py", "-o", "out").status == 2
    assert forge("build", "models.py", "-o", "out", "--prune").status == 0
    assert set(snapshot()) == {"Relu.onnx", "onnxforge.json"}


def test_an_unsupported_recipe_is_an_error_by_name_and_skipped_otherwise(forge):
    write_recipes(LINEAR, RELU + "    raise UnsupportedError('not with this')\n")
    named = forge("build", "models.py::relu", "-o", "out")
    globbed = forge("build", "models.py::*", "-o", "out")
    assert (named.status, globbed.status) == (2, 0)
    assert "error: relu: not with this" in named.stderr
    assert "warning: skipped relu: not with this" in globbed.stderr


def test_without_the_extra_the_adapter_is_an_error_by_name_and_skipped_by_a_glob(
    forge, monkeypatch
):
    forge("build", "basic/lora_*", "-o", "out")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)

    named = forge("build", "basic/lora_adapter", "-o", "out")
    globbed = forge("build", "basic/lora_*", "-o", "out", "--prune")

    assert (named.status, globbed.status) == (2, 0)
    assert "pip install onnxruntime\n" in named.stderr
    assert "warning: skipped basic/lora_adapter" in globbed.stderr
    assert "basic/adapter.orl" in snapshot()


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no-final-newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize(
    "save", [*SAVED_AS.values(), lambda text: f"# coding: cp1252\n{text}".encode("cp1252")]
)
def test_a_recipe_file_works_however_it_was_saved(forge, save):
    Path("models.py").write_bytes(save(PRELUDE + RELU.replace("def relu", "def crème")))
    assert forge("build", "models.py", "-o", "out").status == 0
    assert set(index()) == {"crème"}

    Path("models.py").write_bytes(save(PRELUDE + RELU + "    int('é')\n"))
    assert "    int('é')" in forge("build", "models.py", "-o", "out").stderr


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_an_index_works_however_it_was_saved(forge, save):
    forge("build", write_recipes(RELU), "-o", "out")
    path = Path("out/onnxforge.json")
    path.write_bytes(save(path.read_text()))
    assert forge("build", "models.py", "-o", "out", "--check").status == 0
    forge("build", "weights/conv", "-o", "out")
    assert set(index()) == {"relu", "weights/conv"}


@pytest.mark.parametrize(
    "content",
    [
        "",
        "<<<<<<< HEAD",
        "[]",
        "[" * 100_000,
        '{"format": 2, "models": {}}',
        json.dumps({"format": 1, "models": {"m": {"files": ["m.onnx"]}}}),
        json.dumps({"format": 1, "models": {"m": {"files": {}, "expect": ["rule"]}}}),
    ],
    ids=lambda content: content[:20],
)
def test_a_damaged_or_newer_index_is_named_and_left_alone(forge, content):
    Path("out").mkdir()
    Path("out/onnxforge.json").write_text(content)
    outcome = forge("build", "weights/conv", "-o", "out")
    assert outcome.status == 2
    assert "onnxforge.json" in outcome.stderr
    assert snapshot() == {"onnxforge.json": content.encode()}


def test_paths_may_hold_spaces_brackets_and_any_script(forge):
    source = RELU.replace("opset=14", "opset=14, name='模型 один'")
    path = write_recipes(source, name="my [1] φάκελος/рецепты.py")
    assert forge("build", f"{path}::模型 один", "-o", "出力 [x]").status == 0
    assert set(snapshot("出力 [x]")) == {"模型 один.onnx", "onnxforge.json"}


def test_a_cause_comes_before_the_untyped_output_that_follows_from_it(forge):
    write_recipes(RELU.replace("g.Relu(", "g.Add(np.ones(2), "))
    message = forge("build", "models.py", "-o", "out").stderr
    assert message.index("error[type-mismatch]") < message.index("error[missing-")
    assert "expect=['type-mismatch@Add_0']" in message


def test_a_recipe_that_returns_a_value_is_told_about_outputs(forge):
    write_recipes(RELU.replace('g.output("y", ', "return ("))
    message = forge("build", "models.py", "-o", "out").stderr
    assert "g.output(name, value)" in message
    assert "models.py:3" in message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("linear.case('small', k=2)", "models.py:9: keep the result of case"),
        ("for k in (2, 4):\n    linear.derive(str(k), sparsify)", "keep the result of derive"),
        ("for k in (2, 4):\n    one = linear.case(str(k), k=k)", "loop replaces 'one'"),
        ("for k in 'ab':\n    @recipe(name=k)\n    def one(): ...", "loop replaces 'one'"),
        ("hidden = linear.case('sub/.hidden')", "would hide the model"),
    ],
)
def test_a_recipe_that_nobody_would_see_is_refused(forge, source, words):
    outcome = forge("build", write_recipes(LINEAR, source), "-o", "out")
    assert outcome.status == 2
    assert words in outcome.stderr


def test_no_package_is_guessed_from_the_name_of_a_missing_module(forge):
    write_recipes("@recipe(requires='no_such_module')\ndef needy(): ...")
    outcome = forge("build", "models.py::needy", "-o", "out")
    assert outcome.status == 2
    assert "needs no_such_module" in outcome.stderr
    assert "pip install" not in outcome.stderr

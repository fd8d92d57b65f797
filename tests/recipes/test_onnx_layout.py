"""`--layout onnx`, checked with onnx's own loader and runner."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RECIPES = """
import numpy as np
from onnxforge import Context, Graph, recipe

@recipe(opset=18, folder=True, external_data=True)
def pair(ctx: Context):
    for name in ("first", "second"):
        g = ctx.graph(name)
        x = g.input("x", np.float32, ["batch", 64])
        g.output("y", g.MatMul(x, g.weight("w", np.float32, [64, 64])))
        ctx.write(f"{name}.onnx", g)
    ctx.write("config.json", {})

@recipe(opset=18)
def noise(g: Graph):
    g.output("y", g.RandomNormalLike(g.input("x", np.float32, [8])))
"""
TARGETS = ["models.py", "basic/lora_model", "dtypes/string.input", "invalid/shape-mis*"]
BUILD = ["-o", "suite/ours", "--test-data", "--layout", "onnx"]

# In a process of its own, as it imports onnxruntime.
ONNX_RUNNER = """
import sys, unittest
import onnx.backend.test.runner, onnxruntime.backend
from onnx.backend.test.loader import load_model_tests

# Spares making onnx's own cases, which takes seconds.
onnx.backend.test.runner.load_model_tests = lambda kind: []
runner = onnx.backend.test.BackendTest(onnxruntime.backend)
for case in load_model_tests("suite", "ours"):
    runner._add_model_test(case, "Ours")
result = unittest.TextTestRunner().run(runner.test_suite)
print(result.testsRun - len(result.skipped), len(result.errors))
print(*sorted(test._testMethodName for test, _ in result.failures))
"""


@pytest.fixture(autouse=True)
def recipe_file(in_an_empty_folder):
    Path("models.py").write_text(RECIPES)


def test_the_cases_pass_in_onnxs_runner_and_a_wrong_output_fails(forge):
    built = forge("build", *TARGETS, *BUILD)
    assert built.status == 0
    assert "skipped invalid/shape-mismatch" in built.stderr
    folder = Path("suite/ours")
    assert sorted(path.name for path in folder.iterdir()) == [
        "onnxforge.json",
        "test_basic_lora_model",
        "test_dtypes_string_input",
        "test_noise",
        "test_pair_first",
        "test_pair_second",
    ]
    assert forge("build", *TARGETS, *BUILD, "--check", "--prune").status == 0
    output = Path("test_data_set_0/output_0.pb")
    (folder / "test_pair_first" / output).write_bytes(
        (folder / "test_pair_first" / output).read_bytes()[:-4] + bytes(4)
    )
    lines = subprocess.check_output([sys.executable, "-c", ONNX_RUNNER], text=True).splitlines()
    assert lines == ["5 0", "test_pair_first_cpu"]
    assert forge("build", *TARGETS, *BUILD, "--check").status == 1


def test_pruning_after_a_change_of_layout_leaves_only_tests(forge):
    forge("build", "weights/matmul", "-o", "suite/ours", "--test-data")
    assert forge("build", "weights/matmul", *BUILD, "--prune").status == 0
    index = json.loads(Path("suite/ours/onnxforge.json").read_text())
    [case] = index["models"]["weights/matmul"]["cases"]
    assert case["model"] == "test_weights_matmul/model.onnx"
    folders = [path.name for path in Path("suite/ours").iterdir() if path.is_dir()]
    assert folders == ["test_weights_matmul"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["weights/matmul", "--layout", "onnx"], "needs --test-data"),
        (["weights/matmul", "--layout", "flat"], "choose nested or onnx"),
        (["invalid/shape-mismatch", "--test-data", "--layout", "onnx"], "invalid on purpose"),
    ],
)
def test_what_the_layout_cannot_hold_is_refused(forge, arguments, message):
    outcome = forge("build", *arguments, "-o", "out")
    assert outcome.status == 2
    assert message in outcome.stderr

"""A type checker understands a user's recipe."""

import os
import re
import subprocess
import sys
from pathlib import Path

RECIPE = """\
import numpy as np
from onnxforge import Graph, Value, recipe

def double(g: Graph, x: Value) -> Value:
    return g.Mul(x, 2)

@recipe(opset=21)
def model(g: Graph) -> None:
    x = g.input("x", np.float32, ["batch", 4])
    y = g.If(True, then_branch=lambda b: double(b, x), else_branch=lambda b: b.Neg(x))
    values, _ = g.TopK(double(g, y), [2])
    g.output("y", g.Cast(g.Dropout(values), to=np.int64))
    g.cleanup().toposort()
    g.Matmul(x, x)  # attr-defined
    g.Softmax(x, axes=1)  # call-arg
    g.Softmax(x, axis="last")  # arg-type
    g.Concat(x, x)  # call-arg
"""


def test_mypy_catches_a_misspelt_operator_or_attribute_and_nothing_else(tmp_path):
    (tmp_path / "models.py").write_text(RECIPE)
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "models.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^models\.py:(\d+): error: .*\[(.+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(RECIPE.splitlines(), 1)
    expected = [(str(number), line.partition("# ")[2]) for number, line in lines if "#" in line]
    assert found == expected, done.stdout + done.stderr

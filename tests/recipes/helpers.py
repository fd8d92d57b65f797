"""Recipe files to build, and ways to look at the folders that result."""

import hashlib
import json
import textwrap
from pathlib import Path

PRELUDE = "import numpy as np\nfrom onnxforge import *\n"

LINEAR = """
@recipe(opset=13)
def linear(g: Graph, dtype=np.float32, k: int = 16):
    '''A product with one weight.'''
    a = g.input("a", dtype, ["batch", k])
    g.output("c", g.MatMul(a, g.weight("b", dtype, [k, 8])))
"""

RELU = """
@recipe(opset=14)
def relu(g: Graph):
    g.output("y", g.Relu(g.input("x", np.float32, [2])))
"""


def write_recipes(*sources, name="models.py"):
    """Write a recipe file in the working folder. The first source starts on line 3."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    body = "\n".join(textwrap.dedent(source).lstrip("\n") for source in sources)
    path.write_text(PRELUDE + body, encoding="utf-8")
    return path


def snapshot(folder="out"):
    """The content of every file in a folder, hidden ones too."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def stamps(folder="out"):
    return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in Path(folder).rglob("*.*")}


def index(folder="out"):
    return json.loads(Path(folder, "onnxforge.json").read_bytes())["models"]


def assert_index_is_true(folder="out"):
    """The index lists exactly the files in the folder, with their hashes."""
    listed = {path: sha for entry in index(folder).values() for path, sha in entry["files"].items()}
    actual = {path: hashlib.sha256(data).hexdigest() for path, data in snapshot(folder).items()}
    del actual["onnxforge.json"]
    assert listed == actual
    assert not list(Path(folder).rglob(".*"))

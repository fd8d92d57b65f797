"""Runs every command that reads a model on damaged ones. None may crash or leave a broken file.

The tests run a short slice. For a longer run: `python -m tests.cli.damage SECONDS [FIRST_SEED]`.
"""

import contextlib
import io
import itertools
import random
import sys
import tempfile
import time
import traceback
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx

import onnxforge
from onnxforge.cli.app import run
from tests.model.helpers import tensors_everywhere
from tests.validation.mutation import mutate

RECIPES = (
    "basic/lora_model",
    "basic/unbounded_dds",
    "invalid/bad_graph_conditionally_invalid",
    "weights/qdq_conv",
    "weights/transpose_matmul",
    "weights/weightless.sparse.conv",
    "weights/weightless.qdq_conv",
)
FAULTS = [fault.name for fault in onnxforge.list_faults()]


@cache
def originals():
    with tempfile.TemporaryDirectory() as folder:
        onnxforge.build(RECIPES, folder)
        built = [onnx.load(Path(folder, f"{name}.onnx")) for name in RECIPES]
    value = {"a": [np.arange(4.0), None], 2: ("text", np.linspace(-1, 1, 600))}
    return [*built, tensors_everywhere(), onnxforge.pack(value, randomize=True)]


def command_lines(model, original, folder, rng):
    out = ["-o", folder / f"out{rng.choice(['.onnx', '.onnx', '.onnxtxt', '.json'])}"]
    out += rng.choice([[], [], ["--external-data-size-threshold", "0"]])
    return [
        ["validate", model, "--format", rng.choice(["text", "json", "github", "junit"])],
        ["show", model, *rng.choice([[], ["--json"], ["--format", "mermaid"]])],
        ["show", model, "--format", "onnxtxt"],
        ["fix", model, *out, *rng.choice([[], ["--unsafe"]])],
        ["extract", model, *out, "--to", "y"],
        ["diff", original, model],
        ["strip-weights", model, *out, "--select", rng.choice(["all", "polygraphy"])],
        ["strip-weights", model, *out, "--scrub", "all"],
        ["validate", model, "--target", "onnxruntime"],
        ["restore-weights", model, *out],
        ["sparsify", model, *rng.choice([out, ["--check", "--json"]])],
        ["break", model, "--fault", rng.choice(FAULTS), *out],
        ["unpack", model, "-o", folder / f"out{rng.choice(['.npz', '.safetensors'])}"],
    ]


def check(seed, folder):
    """Return the exit statuses, having checked that a failure says why and writes nothing."""
    rng = random.Random(seed)
    original = rng.choice(originals())
    mutant = original
    for _ in range(rng.choice([1, 1, 2, 5])):
        mutant = mutate(mutant, rng) if mutant.HasField("graph") else mutant
    content = mutant.SerializeToString()
    (folder / "original.onnx").write_bytes(original.SerializeToString())
    (folder / "m.onnx").write_bytes(content)
    statuses = []
    for line in command_lines(folder / "m.onnx", folder / "original.onnx", folder, rng):
        printed = io.TextIOWrapper(io.BytesIO(), "utf-8")
        with (
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            warnings.catch_warnings(action="error", category=RuntimeWarning),
        ):
            statuses.append(run(list(map(str, line))))
        written = [path for path in folder.iterdir() if path.stem not in ("m", "original")]
        may_write = (line[0], statuses[-1]) == (
            "fix",
            1,
        )  # It writes a model that still has errors.
        assert statuses[-1] == 0 or (printed.tell() and (may_write or not written)), (seed, line)
        assert (folder / "m.onnx").read_bytes() == content, (seed, line)
        for path in written:
            path.unlink()
    return statuses


def main(seconds, first_seed=0):
    deadline = time.monotonic() + seconds
    crashes = 0
    for seed in itertools.count(first_seed):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(seed, Path(folder))
            except Exception:
                crashes += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-3)}")
        if time.monotonic() > deadline:
            break
    print(f"{seed + 1 - first_seed:,} models, {crashes} failures")
    return bool(crashes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:] or [600])))

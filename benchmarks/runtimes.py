"""Each runtime on all of `ops/`, on the CPU with its default options, by `onnxforge test`.

The cases follow the installed onnx, which may be newer than a runtime. tract, OpenVINO and OpenCV
load a model of an opset that they do not know, so the results that are wrong are also counted up
to opset 24. Three disputed cases are left out, as is tinygrad, which is slow without clang.
[How to read the scores](runtimes.md#the-scores).
"""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, forge, measure

TITLE = "The scoreboard"
RUNTIMES = ("onnxruntime", "opencv", "openvino", "tract")
STATUSES = ("pass", "unsupported", "error", "wrong", "crash", "timeout", "skipped")
OLDER_OPSET = 24
DISPUTED = (
    "ops/dynamicquantizelinear",
    "ops/dynamicquantizelinear_expanded",
    "ops/roialign_mode_max",
)


def figures(scratch: Path) -> Iterator[Figure]:
    """Score the runtimes, which `.ci/run runtimes` installs."""
    report = scratch / "scores.json"
    named = [f"--runtime={name}" for name in RUNTIMES]
    measure(forge("test", "ops/*", *named, "-o", report), repeat=1, status=1)
    return map(figure_of, json.loads(report.read_text("utf-8"))["runtimes"])


def figure_of(runtime: dict[str, Any]) -> Figure:
    """Return the row for one runtime of the JSON report."""
    cases = [case for case in runtime["cases"] if case["name"] not in DISPUTED]
    counts = Counter(case["status"] for case in cases)
    older = [case for case in cases if (case["opset"] or 0) <= OLDER_OPSET]
    wrong = sum(case["status"] == "wrong" for case in older)
    return Figure(
        f"{runtime['name']} {runtime['version']}, {len(cases):,} cases",
        ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status]),
        result=f"{wrong} wrong of the {len(older):,} up to opset {OLDER_OPSET}",
    )

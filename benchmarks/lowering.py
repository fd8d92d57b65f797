"""Counts the operator cases at opset 17, and runs them in onnxruntime without its optimiser.

A wrong answer would mean that lowering changed what a case computes, or a fault of onnxruntime.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnxforge
from benchmarks.harness import Figure

TITLE = "Operator cases at an older opset"
OPSET = 17
TARGET = 1200


def figures(scratch: Path) -> Iterator[Figure]:
    """Count the cases with and without `lower`, and score the former."""
    plain = onnxforge.build("ops/*", scratch / "plain", opset=OPSET).with_status("built")
    result = onnxforge.test(
        "ops/*", opset=OPSET, parameters={"lower": True}, options={"optimize": "none"}
    )
    statuses = Counter(case.status for case in result.runtimes[0].cases)
    count = statuses.total() - statuses["skipped"]
    yield Figure(
        f"Cases at opset {OPSET}, with `lower=true`",
        f"{count:,}",
        f"Without it: {len(plain):,}",
        ", ".join(f"{number:,} {status}" for status, number in statuses.most_common()),
        f"at least {TARGET:,}",
        count >= TARGET,
    )

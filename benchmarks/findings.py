"""`fuzz --runtime onnxruntime` in one worker, for 1,500 models or ten minutes.

Each finding below was read against the ONNX spec (model-labelled). Findings of one fault count
once, and a finding that has no label counts as false. NNSmith 0.1.0 is not run here: in an earlier
trial of 300 models it found none.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from onnxforge import FuzzFinding, fuzz_models
from onnxforge.wording import count_of

TITLE = "Faults that fuzz finds in onnxruntime"

MODELS = 1500
# By a pass or an operator of the finding, and its status.
FAULTS: dict[tuple[str, str], str] = {}


def label(finding: FuzzFinding) -> str | None:
    """Return the fault that a finding shows, if it is one that has been read."""
    names = finding.passes or finding.operators
    return next(filter(None, (FAULTS.get((name, finding.status)) for name in names)), None)


def figures(scratch: Path) -> Iterator[Figure]:
    """Fuzz, and count the faults."""
    start, before = time.monotonic(), sum(os.times()[:4])
    result = fuzz_models(scratch, "onnxruntime", count=MODELS, max_time=600)
    wall, cpu = time.monotonic() - start, sum(os.times()[:4]) - before
    labels = [label(finding) for finding in result.findings]
    faults, false = set(filter(None, labels)), labels.count(None)
    cost = f"{count_of(result.models, 'model')}, {cpu:.0f} s of CPU, {wall:.0f} s of wall time"
    yield Figure("Distinct faults", len(faults), "", cost, "10", len(faults) >= 10)
    yield Figure("False findings", false, "", f"of {len(labels)} folders", "at most 1", false <= 1)
    for finding, fault in zip(result.findings, labels, strict=True):
        passes = ", ".join(finding.passes)
        yield Figure(f"`{finding.folder}`", count_of(finding.nodes, "node"), passes, fault or "none")

"""Whether `fuzz` finds bugs that are planted in the reference, and reduces each to its operator.

Each of the bugs in `benchmarks/operator_bugs.py` makes a runtime of its own. `fuzz` runs on it with
its default seed and choices, in one job, and is stopped at its first finding. That counts if it is
one node, of the faulty operator, and took at most 30 s of CPU time in all processes together.
"""

import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from benchmarks.harness import Figure
from benchmarks.operator_bugs import BUGS
from benchmarks.runtime_bugs import Bug, Call
from onnxforge.backends.reference import Evaluator
from onnxforge.fuzz.fuzzing import fuzz_models
from onnxforge.model import load_model
from onnxforge.operators import OperatorKey

TITLE = "Planted bugs that fuzz finds"

SECONDS, TARGET = 30, 27
# About as many models as fit in that time. A count is the same on a busy machine.
_MOST_MODELS = 1200


def runtime_with(bug: Bug) -> Callable[[str], Any]:
    """Return the `load` function of the reference with one bug."""

    def hook(key: OperatorKey, node: NodeProto, inputs: Sequence[Any], outputs: Any) -> Any:
        if not key.is_standard(bug.operators):
            return None
        wrong = bug.wrong(Call(key, node, inputs, outputs[0]))
        return [np.asarray(wrong, outputs[0].dtype), *outputs[1:]]

    def load(path: str) -> Any:
        evaluator = Evaluator(load_model(path))
        evaluator.hook = hook
        return evaluator.run

    return load


def _stop(finding: object) -> None:
    raise KeyboardInterrupt


def hunt(number: int, scratch: Path) -> tuple[float, int, str | None]:
    """Return the CPU time and the models that were spent, and why the bug does not count."""
    bug, folder = BUGS[number], scratch / str(number)
    start = sum(os.times()[:4])
    result = fuzz_models(folder, runtime_with(bug), count=_MOST_MODELS, on_finding=_stop)
    seconds, miss = sum(os.times()[:4]) - start, None
    if not result.findings:
        miss = "not found"
    elif (found := result.findings[0]).nodes != 1 or found.operators != (bug.operators,):
        miss = f"reduced only to {', '.join(found.operators)}"
    elif seconds > SECONDS:
        miss = "found too late"
    print(f"{bug.name}: {miss or 'found'}, {seconds:.1f} s", file=sys.stderr, flush=True)
    return seconds, result.models, miss


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield how many bugs count, how long they took, and each that does not count."""
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(hunt, scratch=scratch), range(len(BUGS)))
        hunts = {bug.name: result for bug, result in zip(BUGS, results, strict=True)}
    times = [seconds for seconds, _, miss in hunts.values() if not miss]
    yield Figure(
        f"{len(BUGS)} bugs: found, and reduced to the one operator",
        len(times),
        result=f"median {statistics.median(times):.1f} s, longest {max(times):.0f} s",
        target=str(TARGET),
        met=len(times) >= TARGET,
    )
    for name, (seconds, models, miss) in hunts.items():
        if miss:
            yield Figure(name, miss, result=f"{models:,} models, {seconds:.0f} s")

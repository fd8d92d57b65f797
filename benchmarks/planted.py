"""Each bug of `runtime_bugs.py` is planted in the reference, which then runs every architecture.

A pair of a bug and a model file counts if the bug can move an output by more than a millionth of
its largest value: on the stored inputs, or with the float inputs 4 to 256 times as large or as
small. It is caught if some data set then fails at the case's own tolerances. Beside it stand the
first inputs alone, at rtol 1e-3 and atol 1e-5. A model wrote the bugs, knowing the data.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

import onnxforge
from benchmarks.harness import Figure
from benchmarks.runtime_bugs import BUGS, Bug, Call
from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.tolerance import assumed_tolerance
from onnxforge.model import load_model
from onnxforge.model.index import Case, read_index
from onnxforge.operators import OperatorKey
from onnxforge.testdata.case_folders import read_data_set
from onnxforge.testdata.runtime_values import DataSet

TITLE = "Planted bugs that the test data catches"

TARGET = 0.9
_LEAST_CHANGE = 1e-6
_STRESS_FACTORS = (256, 16, 4, 1 / 4, 1 / 16, 1 / 256)


@dataclass(frozen=True)
class Score:
    """What became of one bug that can change the outputs of one model."""

    bug: str
    model: str
    caught: bool
    caught_at_first: bool


def run_with(bug: Bug, evaluator: Evaluator, data: DataSet) -> list[Any] | None:
    """Return the outputs of a runtime with this bug, or None if the bug makes it fail."""
    operators = bug.operators.split()

    def hook(key: OperatorKey, node: NodeProto, inputs: Sequence[Any], outputs: Any) -> Any:
        if not key.is_standard(*operators):
            return None
        wrong = bug.wrong(Call(key, node, inputs, outputs[0]))
        return [np.asarray(wrong, outputs[0].dtype), *outputs[1:]]

    evaluator.hook = hook
    try:
        return evaluator.run(data.inputs)
    except BackendError:
        return None
    finally:
        evaluator.hook = None


def _fails(data: DataSet, outputs: list[Any] | None, rtol: float, atol: float) -> bool:
    return outputs is None or not onnxforge.compare_outputs(
        data.outputs, outputs, rtol=rtol, atol=atol
    )


def _changes(data: DataSet, outputs: list[Any] | None) -> bool:
    return _fails(data, outputs, 0, _LEAST_CHANGE * assumed_tolerance(data.outputs.values()).peak)


def _stressed(evaluator: Evaluator, first: DataSet) -> Iterator[DataSet]:
    inputs = {name: np.asarray(value) for name, value in first.inputs.items()}
    floats = {name: array for name, array in inputs.items() if array.dtype.kind == "f"}
    for factor in _STRESS_FACTORS if floats else ():
        scaled = inputs | {name: array * factor for name, array in floats.items()}
        try:
            yield DataSet(scaled, dict(zip(first.outputs, evaluator.run(scaled), strict=True)))
        except BackendError:
            continue  # These floats are indices or sizes.


def scores(folder: Path, case: Case) -> Iterator[Score]:
    """Plant each bug that concerns a case's operators."""
    model = load_model(folder / case.model)
    evaluator = Evaluator(model)
    data_sets = [read_data_set(model, folder / name) for name in case.data]
    stressed: list[DataSet] = []
    for bug in BUGS:
        if not set(bug.operators.split()) & set(case.operators):
            continue
        outputs = run_with(bug, evaluator, data_sets[0])
        at_first = _fails(data_sets[0], outputs, 1e-3, 1e-5)
        caught = changes = False
        for number, data in enumerate(data_sets):
            outputs = run_with(bug, evaluator, data) if number else outputs
            changes |= _changes(data, outputs)
            if caught := _fails(data, outputs, case.rtol, case.atol):
                break
        if not changes:
            stressed = stressed or list(_stressed(evaluator, data_sets[0]))
            changes = any(_changes(data, run_with(bug, evaluator, data)) for data in stressed)
        if changes:
            yield Score(bug.name, case.model, caught, at_first)


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield the share of all pairs, that of the average bug, and the bugs that are often missed."""
    onnxforge.build("arch/*", scratch, test_data=True)
    cases = [case for entry in read_index(scratch).models.values() for case in entry.cases]
    found = [score for case in cases for score in scores(scratch, case)]
    pairs = Counter(score.bug for score in found)
    caught = Counter(score.bug for score in found if score.caught)
    at_first = Counter(score.bug for score in found if score.caught_at_first)
    share = caught.total() / len(found)
    yield Figure(
        f"{len(found):,} pairs of {len(pairs)} bugs and {len(cases)} model files",
        f"{caught.total():,} caught",
        f"first inputs: {at_first.total():,}",
        f"{share:.1%}",
        f"{TARGET:.0%}",
        share >= TARGET,
    )
    yield Figure(
        "Bugs that some model catches",
        f"{len(caught)} of {len(pairs)}",
        f"first inputs: {len(at_first)}",
    )
    for bug, count in pairs.items():
        if caught[bug] < TARGET * count:
            yield Figure(bug, f"{caught[bug]} of {count}", f"first inputs: {at_first[bug]}")

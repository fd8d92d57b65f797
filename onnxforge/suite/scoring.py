"""Scores one case in one runtime."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace

from onnxforge.backends.runner import Runner
from onnxforge.backends.verdict import Verdict, judge
from onnxforge.errors import ForgeError
from onnxforge.model import load_model
from onnxforge.model.index import Case
from onnxforge.suite.baseline import Baseline
from onnxforge.suite.folders import SuiteCase
from onnxforge.suite.results import CaseScore, is_worse
from onnxforge.testdata.case_folders import described, read_data_set
from onnxforge.testdata.comparison import check_tolerances

UNCHECKED = "it ran, but some outputs have no expected value"
"""The message of a case that passes without a whole comparison."""


@dataclass(frozen=True)
class PassCriteria:
    """What makes a case fail."""

    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    baseline: Baseline | None = None

    def __post_init__(self) -> None:
        check_tolerances(self.rtol, self.atol)


def score_case(runner: Runner, found: SuiteCase, criteria: PassCriteria) -> CaseScore:
    """Run a case. One whose files are damaged is skipped at the stage "read"."""
    start = time.perf_counter()
    verdict, case = _verdict(runner, found, criteria)
    score = as_score(verdict, replace(found, case=case), runner.backend.name, criteria)
    return replace(score, seconds=time.perf_counter() - start)


def as_score(verdict: Verdict, found: SuiteCase, runtime: str, criteria: PassCriteria) -> CaseScore:
    """Return the verdict with the case's description, and with whether it fails the run."""
    known = None if criteria.baseline is None else criteria.baseline.status_of(runtime, found.name)
    return CaseScore(
        found.name,
        verdict.status,
        verdict.stage,
        verdict.message,
        verdict.max_error,
        operators=found.case.operators,
        dtypes=found.case.dtypes,
        opset=found.case.opset,
        arguments=found.arguments,
        model=None if found.is_temporary else found.model,
        baseline=known,
        failed=verdict.fails(criteria.strict) if known is None else is_worse(verdict.status, known),
    )


def is_unreadable(score: CaseScore) -> bool:
    """Tell whether the case's files kept it from running, which is not the runtime's fault."""
    return score.status == "skipped" and score.stage == "read"


def _verdict(runner: Runner, found: SuiteCase, criteria: PassCriteria) -> tuple[Verdict, Case]:
    case = found.case
    if found.skip_reason and not case.model:
        return Verdict("skipped", message=found.skip_reason), case
    path = found.model
    data_sets = []
    is_checked = True
    try:
        if found.obstacle:
            raise ForgeError(found.obstacle)
        if not os.path.isfile(path):  # Or else an invalid model would pass by being absent.
            raise ForgeError(f"{path}: there is no such file")
        try:
            model = load_model(path) if case.data or not case.operators else None
        except ForgeError:
            if not found.invalid:
                raise
            model = None
        if model is not None:
            case = case if case.operators else described(case, model)
            data_sets = [read_data_set(model, found.folder / name) for name in case.data]
            outputs = {output.name for output in model.proto.graph.output}
            is_checked = all(outputs <= data_set.outputs.keys() for data_set in data_sets)
        if not is_checked:
            _require_files(found)
    except ForgeError as error:
        return Verdict("skipped", "read", str(error)), case
    stated = (case.rtol, case.atol) if found.has_tolerances else (None, None)
    verdict = judge(
        runner,
        path,
        data_sets,
        invalid=found.invalid,
        rtol=stated[0] if criteria.rtol is None else criteria.rtol,
        atol=stated[1] if criteria.atol is None else criteria.atol,
        random=case.random,
    )
    if verdict.status == "skipped" and found.skip_reason:
        return replace(verdict, message=found.skip_reason), case
    if verdict.status == "pass" and not is_checked:
        if any(data_set.outputs for data_set in data_sets):
            return replace(verdict, message=UNCHECKED), case
        return Verdict("skipped", "run", "it ran, but has no expected outputs"), case
    if verdict.status not in ("pass", "unsupported", "skipped") and not found.invalid:
        try:
            _require_files(found)  # Such as its external data.
        except ForgeError as error:
            return Verdict("skipped", "read", str(error)), case
    return verdict, case


def _require_files(found: SuiteCase) -> None:
    for path in found.files:
        if not os.path.isfile(found.folder / path):
            raise ForgeError(f"{found.folder / path} is in its folder's index, but is not there")

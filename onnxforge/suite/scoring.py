"""Scores one case in one runtime."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from google.protobuf.message import DecodeError
from onnx import ModelProto

from onnxforge.backends.randomness import is_random
from onnxforge.backends.runner import Runner
from onnxforge.backends.verdict import FAILING, Verdict, judge
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import Model, load_model
from onnxforge.model.index import Case
from onnxforge.model.reader import NotAModelError
from onnxforge.suite.baseline import Baseline
from onnxforge.suite.folders import SuiteCase
from onnxforge.suite.results import CaseScore, is_worse
from onnxforge.testdata.case_folders import described, read_data_set
from onnxforge.testdata.comparison import check_tolerances
from onnxforge.testdata.runtime_values import DataSet

UNCHECKED = "it ran, but some outputs have no expected value"
"""The message of a case that passes without a whole comparison."""

_SMALL_FILE_BYTES = 2**20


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
    found = found if case is found.case else replace(found, case=case)
    score = as_score(verdict, found, runner.backend.name, criteria)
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
    if not case.model:
        return Verdict("skipped", message=found.skip_reason), case
    try:
        model = _read_model(found)
        data_sets = []
        if model is not None:
            data_sets = [read_data_set(model, found.folder / name) for name in case.data]
            if not case.operators:  # No index describes it.
                random = case.random or any(is_random(model, each.inputs) for each in data_sets)
                case = replace(described(case, model), random=random)
    except ForgeError as error:
        return Verdict("skipped", "read", str(error)), case
    rtol, atol = (case.rtol, case.atol) if found.has_tolerances else (None, None)
    verdict = judge(
        runner,
        found.model,
        data_sets,
        invalid=found.invalid,
        rtol=rtol if criteria.rtol is None else criteria.rtol,
        atol=atol if criteria.atol is None else criteria.atol,
        random=case.random,
    )
    if model is not None and not found.invalid:
        verdict = _qualified(verdict, found, model, data_sets)
    return verdict, case


def _read_model(found: SuiteCase) -> Model | None:
    """Return the model, for its inputs, outputs and operators. An invalid one may not parse."""
    if found.obstacle:
        raise ForgeError(found.obstacle)
    try:
        os.path.abspath(found.model).encode()
    except UnicodeEncodeError:  # A runtime's refusal of the path would pass for one of the model.
        raise ForgeError(f"{found.model}: runtimes need a path in UTF-8; rename it") from None
    with file_errors("read", found.model):  # An invalid model must not pass by being absent.
        status = os.stat(found.model)
    if not stat.S_ISREG(status.st_mode):
        raise ForgeError(f"{found.model}: it is not a regular file")
    if status.st_size < _SMALL_FILE_BYTES:
        # Most cases are tiny, and keeping their tensors on disk would cost more than running them.
        with file_errors("read", found.model), suppress(DecodeError):
            if (proto := ModelProto.FromString(found.model.read_bytes())).graph.output:
                return Model(proto)
    try:
        return load_model(found.model)
    except NotAModelError:
        if found.invalid:
            return None
        raise


def _qualified(
    verdict: Verdict, found: SuiteCase, model: Model, data_sets: Sequence[DataSet]
) -> Verdict:
    """Neither blame nor credit the runtime for what the case's folder lacks."""
    outputs = {output.name for output in model.proto.graph.output}
    is_checked = all(outputs <= data_set.outputs.keys() for data_set in data_sets)
    if verdict.status in FAILING or not is_checked:
        for path in (found.folder / name for name in found.files):
            if not os.path.isfile(path):
                return Verdict("skipped", "read", f"{path} is in the index, but is not there")
    if verdict.status == "skipped":
        return replace(verdict, message=found.skip_reason or verdict.message)
    if verdict.status != "pass" or is_checked:
        return verdict
    if any(data_set.outputs for data_set in data_sets):
        return replace(verdict, message=UNCHECKED)
    return Verdict("skipped", "run", "it ran, but has no expected outputs")

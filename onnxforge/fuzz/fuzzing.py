"""`fuzz`: write random cases, or try them in a runtime and keep what fails."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from onnxforge import progress
from onnxforge.backends.choice import choose_runtime
from onnxforge.backends.deadline import Deadline, check_max_time
from onnxforge.errors import ForgeError
from onnxforge.fuzz.causes import FaultCause
from onnxforge.fuzz.corpus import CorpusFolder, corpus_case
from onnxforge.fuzz.finding_folders import FindingFolders
from onnxforge.fuzz.mixing import chosen_settings, mixed_draft
from onnxforge.fuzz.results import FuzzFinding, FuzzResult
from onnxforge.fuzz.settings import GeneratorSettings
from onnxforge.fuzz.trials import TrialOutcome, TrialPlan, Trials
from onnxforge.system.atomic_files import folder_lock
from onnxforge.system.guard import temporary_folder
from onnxforge.system.pool import run_tasks
from onnxforge.system.worker import WorkerLostError
from onnxforge.tensors.seeded import DEFAULT_SEED
from onnxforge.testdata.comparison import check_tolerances
from onnxforge.wording import count_of

DEFAULT_COUNT = 100
DEFAULT_SECONDS = 60.0
DEFAULT_MODEL_SECONDS = 10.0

# No model is started in the last part of the time, which is left for reducing.
_RESERVED_SHARE, _MOST_RESERVED_SECONDS = 0.1, 3.0
_PROGRESS_STEPS = 1000
_MOST_WARNINGS = 5

_NumberAndCauses = tuple[int, tuple[FaultCause, ...]]
"""A model's number, and the causes that are known as it starts."""


def fuzz_models(
    output: str | os.PathLike[str],
    runtime: Any = None,
    *,
    command: str | None = None,
    options: Mapping[str, str] | Iterable[str] | None = None,
    count: int | None = None,
    max_time: float | None = None,
    seed: int = DEFAULT_SEED,
    nodes: int | None = None,
    operators: str | Iterable[str] = (),
    opset: int | None = None,
    dtypes: str | Iterable[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = DEFAULT_MODEL_SECONDS,
    memory_limit: int | None = None,
    jobs: int = 1,
    on_finding: Callable[[FuzzFinding], None] | None = None,
) -> FuzzResult:
    """Write random cases into `output` or, given a `runtime` or a `command`, the faults they find.

    It ends after `count` models or `max_time` seconds, whichever comes first. With neither, it
    writes 100 cases, or tries a runtime for a minute. Ctrl-C ends it too, with `interrupted` set.
    `on_finding` is called as each cause is first met.

    Raises:
        ForgeError: No model fits the choices, the runtime runs none, or a file is in the way.
    """
    if count is not None and count < 1:
        raise ForgeError(f"--count must be at least 1, not {count}")
    check_max_time(max_time)
    check_tolerances(rtol, atol)
    settings = chosen_settings(nodes, operators, opset, dtypes)
    has_runtime = runtime is not None or command is not None
    if count is None and max_time is None:
        count, max_time = (None, DEFAULT_SECONDS) if has_runtime else (DEFAULT_COUNT, None)
    budget = _Budget(count, max_time or math.inf)
    mixed_draft(seed, 0, settings)  # Choices that allow no model are refused before any folder.
    if not has_runtime:
        if options or any(one is not None for one in (rtol, atol, memory_limit)):
            raise ForgeError("--option, --rtol, --atol and --memory-limit need --runtime or --exec")
        return _write_cases(Path(output), seed, settings, budget, jobs)
    chosen = choose_runtime(runtime, command, options, time_limit, memory_limit)
    plan = TrialPlan(chosen, settings, seed, budget.deadline, rtol, atol)
    return _find_faults(Path(output), plan, budget, jobs, on_finding)


class _Budget:
    """How many models a run may start, and until when."""

    def __init__(self, count: int | None, seconds: float) -> None:
        self._count = count
        self._seconds = seconds
        self._start = time.monotonic()
        self.deadline = Deadline(seconds)

    def numbers(self, *, reserve: bool = False) -> Iterator[int]:
        """Yield the number of each model. The first starts however short the time is."""
        reserved = min(_RESERVED_SHARE * self._seconds, _MOST_RESERVED_SECONDS) if reserve else 0
        for number in itertools.islice(itertools.count(), self._count):
            if number and self.deadline.left <= reserved:
                return
            yield number

    @contextmanager
    def shown(self) -> Iterator[Callable[[int], None]]:
        """Announce the work, and yield a function that takes the number of finished models."""
        steps = 0

        def show(models: int) -> None:
            nonlocal steps
            elapsed = time.monotonic() - self._start
            share = max(models / (self._count or math.inf), elapsed / self._seconds)
            before, steps = steps, int(min(share, 1) * _PROGRESS_STEPS)
            advance(steps - before)

        with progress.task("Fuzzing", _PROGRESS_STEPS) as advance:
            yield show


def _write_cases(
    output: Path, seed: int, settings: GeneratorSettings, budget: _Budget, jobs: int
) -> FuzzResult:
    def session() -> Any:
        return nullcontext(lambda number: corpus_case(seed, number, settings))

    written = 0
    with folder_lock(output), closing(CorpusFolder(output)) as folder, budget.shown() as show:
        try:
            with closing(run_tasks(session, budget.numbers(), jobs, _lost)) as answers:
                for number, drawn in answers:
                    folder.add(number, drawn)
                    show(written := written + 1)
        except KeyboardInterrupt:
            return FuzzResult(written, interrupted=True)
    return FuzzResult(written)


def _lost(_task: object, error: WorkerLostError) -> NoReturn:
    raise ForgeError(f"a process that draws models was lost ({error})")


def _find_faults(
    output: Path,
    plan: TrialPlan,
    budget: _Budget,
    jobs: int,
    on_finding: Callable[[FuzzFinding], None] | None,
) -> FuzzResult:
    @contextmanager
    def session() -> Iterator[Callable[[_NumberAndCauses], tuple[str, TrialOutcome | None]]]:
        with plan.runtime.runner() as runner, temporary_folder() as scratch:
            trials = Trials(plan, runner, scratch)
            yield lambda trial: (runner.version, trials.run(*trial))

    folders = FindingFolders(output, plan.runtime, plan.seed)
    tasks = ((number, folders.causes) for number in budget.numbers(reserve=True))
    tally = _Tally(folders, on_finding)
    version, interrupted = "", False
    try:
        with budget.shown() as show, closing(run_tasks(session, tasks, jobs, _lost)) as answers:
            for _, answer in answers:
                version, outcome = answer
                if outcome is not None:
                    tally.add(outcome)
                    show(tally.counts.total())
    except KeyboardInterrupt:
        interrupted = True
    name, models = plan.runtime.name, tally.counts.total()
    warnings = [*folders.warnings, *tally.warnings]
    if not (interrupted or tally.counts["pass"]):
        if not folders.findings:
            raise ForgeError(_why_nothing_ran(name, models, tally.refusal))
        warnings.append(f"no model passed, so check that {name} is set up as it should be")
    counts = dict(sorted(tally.counts.items()))
    return FuzzResult(models, folders.findings, name, version, counts, tuple(warnings), interrupted)


class _Tally:
    """Takes in what the workers answer."""

    def __init__(
        self, folders: FindingFolders, on_finding: Callable[[FuzzFinding], None] | None
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.warnings: dict[str, None] = {}
        self.refusal = ""
        """The runtime's words on the first model that it did not support."""
        self._folders = folders
        self._on_finding = on_finding

    def add(self, outcome: TrialOutcome) -> None:
        """Count a model, and write its finding if that is new."""
        self.counts[outcome.status] += 1
        if outcome.status == "unsupported":
            self.refusal = self.refusal or outcome.message
        elif outcome.message and len(self.warnings) < _MOST_WARNINGS:
            self.warnings[outcome.message] = None
        if outcome.cause is None:
            return
        # Without the time to tell its cause, it is most likely one of these again.
        if outcome.is_cut_short and any(f.status == outcome.status for f in self._folders.findings):
            return
        finding = self._folders.count(outcome.cause, outcome.reduced)
        if outcome.is_cut_short:
            self.warnings[f"time ran out while reducing {finding.folder}; reduce can go on"] = None
        if self._on_finding and finding.count == 1:
            self._on_finding(finding)


def _why_nothing_ran(runtime: str, models: int, refusal: str) -> str:
    if not models:
        return f"{runtime} had not finished one model when --max-time was over"
    reason = f" ({refusal})" if refusal else ""
    return (
        f"{runtime} ran none of {count_of(models, 'model')}{reason}: try --op, --opset or --dtype"
    )

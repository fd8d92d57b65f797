"""`test`: from targets and runtimes to a result."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxforge import progress
from onnxforge.backends.choice import ChosenRuntime, choose_runtimes
from onnxforge.backends.runner import DEFAULT_TIME_LIMIT
from onnxforge.backends.verdict import Verdict
from onnxforge.errors import ForgeError
from onnxforge.recipes.jobs import DEFAULT_SEED
from onnxforge.suite.baseline import Baseline, read_baseline, write_baseline
from onnxforge.suite.folders import SuiteCase
from onnxforge.suite.gathering import CaseChoice, GatheredCases, gather_cases, is_folder
from onnxforge.suite.results import CaseScore, RuntimeScore, SuiteResult
from onnxforge.suite.scoring import UNCHECKED, PassCriteria, as_score, is_unreadable, score_case
from onnxforge.system.globs import Globs
from onnxforge.system.guard import temporary_folder
from onnxforge.system.pool import run_tasks
from onnxforge.system.worker import WorkerLostError
from onnxforge.targets import RecipeFilter, Target
from onnxforge.wording import count_of, first_few, listed


def test(
    targets: Target | Iterable[Target],
    runtime: Any = None,
    *,
    command: str | Iterable[str] | None = None,
    options: Mapping[str, str] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    update_baseline: bool = False,
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory_limit: int | None = None,
    jobs: int = 1,
    cases: str | Iterable[str] = (),
    operators: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
) -> SuiteResult:
    """Score one or more runtimes on the cases of the targets, as `onnxforge test` does.

    A `runtime` is a name, a function `load(path)` or a backend of `onnx.backend`, or a list of
    those. `command` is `--exec`. A case that fails is in the result, and is not raised.

    Raises:
        ForgeError: A runtime cannot start, a target has no case, or the baseline is damaged.
    """
    runtimes = choose_runtimes(runtime, command, options, time_limit, memory_limit)
    is_several = isinstance(targets, Iterable) and not isinstance(targets, str)
    choice = CaseChoice(
        list(targets) if is_several else [targets],  # type: ignore[arg-type,list-item]
        Globs(cases),
        RecipeFilter(operators, exclude),
        parameters or {},
        seed,
        opset,
    )
    file = None if baseline is None else Path(baseline)
    result = run_suite(
        choice, runtimes, PassCriteria(rtol, atol, strict), file, update=update_baseline, jobs=jobs
    )
    if result.interrupted:
        raise KeyboardInterrupt
    return result


vars(test)["__test__"] = False  # Or pytest would collect it from a module that imports it.


def run_suite(
    choice: CaseChoice,
    runtimes: Sequence[ChosenRuntime],
    criteria: PassCriteria,
    baseline: Path | None,
    *,
    update: bool,
    jobs: int,
) -> SuiteResult:
    """Run every case in every runtime. After Ctrl-C, the result has the cases that were done."""
    if update and baseline is None:
        raise ForgeError("--update-baseline needs the file: give --baseline FILE")
    if baseline is not None:
        baseline = baseline.absolute() if update else baseline  # A recipe may change the folder.
        criteria = replace(criteria, baseline=read_baseline(baseline, may_be_missing=update))
    if len(runtimes) > 1 or not all(map(is_folder, choice.targets)):
        for runtime in runtimes:  # One that cannot start says so before the long work.
            with runtime.runner() as runner:
                _ = runner.version
    with temporary_folder() as scratch:
        gathered = gather_cases(choice, Path(scratch, "models"), jobs)
        scores, interrupted = _score_all(gathered.cases, runtimes, criteria, scratch, jobs)
    untried = [] if interrupted else [text for each in scores for text in _untried(gathered, each)]
    problems = (*gathered.problems, *dict.fromkeys(untried))
    warnings = [*gathered.warnings, *_doubts(scores, None if update else criteria.baseline)]
    if update and (interrupted or problems):
        warnings.append("the baseline is left as it was, as not everything could be tried")
    elif update and baseline is not None:
        write_baseline(baseline, scores)
        scores = [_as_recorded(runtime) for runtime in scores]
    return SuiteResult(tuple(scores), problems, tuple(warnings), interrupted)


def _score_all(
    cases: Sequence[SuiteCase],
    runtimes: Sequence[ChosenRuntime],
    criteria: PassCriteria,
    scratch: str,
    jobs: int,
) -> tuple[list[RuntimeScore], bool]:
    """Return each runtime's scores, and whether Ctrl-C ended the run."""
    done: list[dict[int, CaseScore]] = [{} for _ in runtimes]
    versions = [""] * len(runtimes)
    interrupted = False
    try:
        with progress.task("Testing", len(cases) * len(runtimes)) as advance:
            for column, runtime in enumerate(runtimes):
                with closing(_run_cases(cases, runtime, criteria, scratch, jobs)) as answers:
                    for number, (version, score) in answers:
                        done[column][number] = score
                        versions[column] = version or versions[column]
                        advance(1)
    except KeyboardInterrupt:
        interrupted = True
    return [
        RuntimeScore(runtime.name, version, tuple(scores[number] for number in sorted(scores)))
        for runtime, version, scores in zip(runtimes, versions, done, strict=True)
    ], interrupted


def _run_cases(
    cases: Sequence[SuiteCase],
    runtime: ChosenRuntime,
    criteria: PassCriteria,
    scratch: str,
    jobs: int,
) -> Generator[tuple[int, tuple[str, CaseScore]], None, None]:
    """Yield each case's position, with the runtime's version and the score."""

    @contextmanager
    def session() -> Iterator[Callable[[int], tuple[str, CaseScore]]]:
        with runtime.runner(scratch) as runner:
            yield lambda number: (runner.version, score_case(runner, cases[number], criteria))

    def lost(number: int, error: WorkerLostError) -> tuple[str, CaseScore]:
        verdict = Verdict("skipped", "read", f"the process that read it was lost ({error})")
        return "", as_score(verdict, cases[number], runtime.name, criteria)

    return run_tasks(session, range(len(cases)), jobs if len(cases) > 1 else 1, lost)


def _untried(gathered: GatheredCases, runtime: RuntimeScore) -> Iterator[str]:
    """Say which cases are damaged, and of which targets nothing ran."""
    scores = {case.name: case for case in runtime.cases}
    yield from (f"{case.name}: {case.message}" for case in runtime.cases if is_unreadable(case))
    for target, names in gathered.by_target.items():
        own = [scores[name] for name in sorted(names)]
        if own and all(case.status == "skipped" and not is_unreadable(case) for case in own):
            hint = " Build it with --test-data." if own[0].model and not own[0].stage else ""
            yield f"{target}: every case is skipped ({own[0].name}: {own[0].message}).{hint}"


def _doubts(runtimes: Sequence[RuntimeScore], baseline: Baseline | None) -> Iterator[str]:
    """Say what a green run might hide, and what may explain a red one."""
    cases = [case for runtime in runtimes for case in runtime.cases]
    if names := sorted({case.name for case in cases if case.message == UNCHECKED}):
        yield f"expected outputs are missing in {count_of(len(names), 'case')}: {first_few(names)}"
    for runtime in runtimes:
        if runtime.counts.keys() - {"skipped"} == {"unsupported"}:
            yield f"{runtime.name} supports none of these cases"
        is_unknown = baseline and baseline.lines and runtime.name not in baseline.runtimes
        if baseline and is_unknown and any(case.failed for case in runtime.cases):
            others = listed(sorted(baseline.runtimes))
            yield f"the baseline has no line for {runtime.name}, only for {others}"


def _as_recorded(runtime: RuntimeScore) -> RuntimeScore:
    """Once the baseline has a result, that result no longer fails the run."""
    return replace(runtime, cases=tuple(replace(case, failed=False) for case in runtime.cases))

"""Builds many recipes into one folder, or checks the folder against them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onnxforge import progress
from onnxforge.errors import ForgeError
from onnxforge.model.index import INDEX_NAME, Entry, Index, read_index, write_index
from onnxforge.recipes import run_job
from onnxforge.recipes.folder import stale_files
from onnxforge.recipes.folder.portable_paths import check_no_collision
from onnxforge.recipes.folder.staging import Staging, finish_interrupted, staging_in
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.recipes.results import BuildResult, RecipeResult
from onnxforge.recipes.run_job import Finish, Outcome
from onnxforge.system.atomic_files import folder_lock
from onnxforge.system.guard import temporary_folder
from onnxforge.system.interrupts import interrupt_deferred
from onnxforge.system.pool import run_tasks
from onnxforge.system.worker import CrashError, WorkerLostError
from onnxforge.wording import count_of

if TYPE_CHECKING:
    from onnxforge.backends.witnesses import Oracles

_NEWER = "it is newer than the release that built this folder, which is no drift"


@dataclass(frozen=True)
class SelectedJobs:
    """What a list of targets stands for."""

    jobs: tuple[Job, ...]
    broken: tuple[RecipeResult, ...] = ()
    """The recipe files that could not be loaded."""


def build_folder(
    selection: SelectedJobs, folder: Path, settings: Settings, *, prune: bool, processes: int
) -> BuildResult:
    """Bring the folder and its index up to date. A recipe that fails changes nothing in it."""
    read_index(folder)  # A damaged index is refused before any work is done.
    jobs = selection.jobs
    with staging_in(folder) as staging:
        stage = functools.partial(run_job.stage, staging)
        outcomes = _run(jobs, settings, folder, stage, processes)
        with folder_lock(folder):
            finish_interrupted(folder)
            overtaken = [i for i, outcome in enumerate(outcomes) if outcome.is_overtaken(folder)]
            again = _run([jobs[i] for i in overtaken], settings, folder, stage, processes=1)
            for position, outcome in zip(overtaken, again, strict=True):
                outcomes[position] = outcome
            plan = _commit(staging, selection, outcomes, prune)
    return _result(selection, outcomes, plan, prune, checked=False)


def build_one(job: Job, folder: Path, settings: Settings) -> RecipeResult:
    """Build a single recipe into a folder."""
    return build_folder(SelectedJobs((job,)), folder, settings, prune=False, processes=1).recipes[0]


def check_folder(
    selection: SelectedJobs, folder: Path, settings: Settings, *, prune: bool, processes: int
) -> BuildResult:
    """Say how the folder differs from what `build_folder` would leave. Nothing is written."""
    if folder.is_file():
        raise ForgeError(f"{folder}: it is a file, but must be a folder")
    index = read_index(folder)
    check = functools.partial(run_job.check, folder, index)
    newer = _newer_than(index, selection.jobs)
    jobs = [job for job in selection.jobs if job.recipe.name not in newer]
    outcomes = _run(jobs, settings, folder, check, processes)
    notes = ("a new build would add it",)
    outcomes += [
        Outcome(RecipeResult(name, "skipped", messages=(_NEWER,), notes=notes))
        for name in sorted(newer)
    ]
    plan = _plan(folder, index.merged(_entries(outcomes)), outcomes, selection, prune)
    return _result(selection, outcomes, plan, prune, checked=True)


def _newer_than(index: Index, jobs: Sequence[Job]) -> set[str]:
    """The recipes that a glob matches only since the release that built the folder."""
    listed = [job for job in jobs if job.built_in and job.recipe.name in index.models]
    if not listed or any(job.is_addition for job in listed):
        return set()
    return {job.recipe.name for job in jobs if job.is_addition and not job.by_name}


def _run(
    jobs: Sequence[Job], settings: Settings, folder: Path, finish: Finish, processes: int
) -> list[Outcome]:
    @contextmanager
    def session() -> Iterator[Callable[[int], Outcome]]:
        with _oracles(settings, scratch) as oracles:
            yield lambda number: run_job.run_job(jobs[number], settings, folder, oracles, finish)

    def crashed(number: int, error: WorkerLostError) -> Outcome:
        assert isinstance(error, CrashError)  # A recipe has no time limit.
        how = (
            f"was ended by {error.signal}" if error.signal else f"exited with status {error.status}"
        )
        return run_job.failure(jobs[number].recipe.name, f"its process {how}")

    outcomes = {}
    advance: progress.Advance = progress.uncounted
    with ExitStack() as stack:
        scratch = None
        if settings.test_data:
            scratch = stack.enter_context(temporary_folder())
        if len(jobs) > 1:  # Otherwise the bar is left to the writing of a large file.
            advance = stack.enter_context(progress.task("Building", len(jobs)))
            stack.enter_context(_ticking(advance))
        finished = run_tasks(session, range(len(jobs)), processes if len(jobs) > 1 else 1, crashed)
        for number, outcome in stack.enter_context(closing(finished)):
            outcomes[number] = outcome
            advance(1)
    return [outcomes[number] for number in range(len(jobs))]


def _oracles(settings: Settings, scratch: str | None) -> AbstractContextManager[Oracles | None]:
    if not settings.test_data:
        return nullcontext()
    # Other builds are spared the import of the reference and all its operators.
    from onnxforge.backends.witnesses import open_oracles

    return open_oracles(scratch)


def _ticking(advance: progress.Advance) -> AbstractContextManager[None]:
    """Let the steps within a recipe wake the bar, so that it shows during a long first one."""
    return progress.shown_by(lambda _description, _total: nullcontext(lambda _units: advance(0)))


def _commit(
    staging: Staging, selection: SelectedJobs, outcomes: Sequence[Outcome], prune: bool
) -> stale_files.Pruning:
    """Move the staged files into place, and prune. The caller holds the folder's lock."""
    folder = staging.folder
    entries = _entries(outcomes)
    index = read_index(folder).merged(entries)
    plan = _plan(folder, index, outcomes, selection, prune)
    if plan.files:
        staging.announce_removal(plan.files)
    with interrupt_deferred():
        # The index lists a file until it is gone, so a kill in between orphans none.
        if entries:
            staging.commit(entries, index)
        if plan.index != index:
            # Planned anew: where case does not count, a move may have replaced a doomed file.
            plan = _plan(folder, index, outcomes, selection, prune)
            stale_files.remove(folder, plan.files)
            write_index(folder, plan.index)
    return plan


def _entries(outcomes: Sequence[Outcome]) -> dict[str, Entry]:
    results = [outcome.result for outcome in outcomes if outcome.result.files]
    return {
        result.name: Entry(result.files, result.expect, cases=result.cases, ignore=result.ignore)
        for result in results
    }


def _plan(
    folder: Path, index: Index, outcomes: Sequence[Outcome], selection: SelectedJobs, prune: bool
) -> stale_files.Pruning:
    """Decide what stays in the folder, and refuse if it cannot all be there together."""
    made = _entries(outcomes)
    plan = stale_files.Pruning(index)
    if prune:
        # A file that did not load may hold any of the names.
        spared = {outcome.result.name for outcome in outcomes if outcome.spared}
        spared |= index.models.keys() - made.keys() if selection.broken else set()
        plan = stale_files.plan_pruning(folder, index, made, spared)
    try:
        check_no_collision(
            (name, path, sha256)
            for name, entry in plan.index.models.items()
            for path, sha256 in entry.files.items()
        )
    except ForgeError as error:
        raise ForgeError(f"{folder}: {error} Nothing was changed.") from error
    return plan


def _result(
    selection: SelectedJobs,
    outcomes: Sequence[Outcome],
    plan: stale_files.Pruning,
    prune: bool,
    *,
    checked: bool,
) -> BuildResult:
    warnings = [
        f"{INDEX_NAME} lists {path!r}, which is not a file inside the folder; it is left alone"
        for path in plan.refused
    ]
    if prune and selection.broken:
        warnings.append("no other model is pruned while a recipe file cannot be loaded")
    entries = [plan.index.models[name] for name in _entries(outcomes)]
    if not checked and (stale := sum(len(entry.stale) for entry in entries)):
        warnings.append(
            f"{count_of(stale, 'file')} that these recipes no longer make stayed; see --prune"
        )
    if older := sum(bool(each.result.notes and each.result.files) for each in outcomes):
        warnings.append(
            f"a new build would add tolerances or data sets to {count_of(older, 'model')} "
            "of an earlier release, which is no drift"
        )
    results = (*selection.broken, *(outcome.result for outcome in outcomes))
    return BuildResult(results, plan.files, tuple(warnings), checked)

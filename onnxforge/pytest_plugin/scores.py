"""The mark `forge_suite`: a test for each case in each runtime."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxforge.backends.choice import ChosenRuntime, choose_runtimes
from onnxforge.backends.runner import DEFAULT_TIME_LIMIT, Runner
from onnxforge.errors import ForgeError
from onnxforge.model.index import Entry, read_index
from onnxforge.pytest_plugin.keys import ModelRequest
from onnxforge.pytest_plugin.store import Store
from onnxforge.recipes.folder.building import SelectedJobs
from onnxforge.recipes.jobs import DEFAULT_SEED
from onnxforge.suite.baseline import read_baseline
from onnxforge.suite.folders import SuiteCase
from onnxforge.suite.gathering import (
    CaseChoice,
    folder_cases,
    is_folder,
    jobs_to_build,
    keep_chosen,
    recipe_cases,
)
from onnxforge.suite.results import STATUSES, CaseScore
from onnxforge.suite.scoring import PassCriteria, is_unreadable, score_case
from onnxforge.system.globs import Globs
from onnxforge.targets import RecipeFilter, Target, raise_failures


@dataclass(frozen=True)
class ScoreRequest:
    """One test: a case, or a recipe that is built only when the test runs."""

    source: SuiteCase | ModelRequest
    runtime: ChosenRuntime
    criteria: PassCriteria


class Scorer:
    """Keeps one worker for all the consecutive tests of a runtime."""

    def __init__(self, store: Store, roots: Sequence[Path]) -> None:
        self._store = store
        self._roots = roots
        self._workers = ExitStack()
        self._current: tuple[ChosenRuntime, Runner] | None = None

    def close(self) -> None:
        """Stop the worker."""
        self._current = None
        self._workers.close()

    def requests(
        self,
        /,
        *targets: Target,
        runtime: Any = None,
        command: str | Iterable[str] | None = None,
        options: Mapping[str, str] | None = None,
        baseline: str | os.PathLike[str] | None = None,
        strict: bool = False,
        rtol: float | None = None,
        atol: float | None = None,
        time_limit: float = DEFAULT_TIME_LIMIT,
        memory_limit: int | None = None,
        cases: str | Iterable[str] = (),
        operators: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        parameters: Mapping[str, object] | None = None,
        seed: int = DEFAULT_SEED,
        opset: int | None = None,
    ) -> list[tuple[str, ScoreRequest]]:
        """Return each test of one mark, with its id. The arguments are those of `test`."""
        runtimes = choose_runtimes(runtime, command, options, time_limit, memory_limit)
        known = None if baseline is None else read_baseline(self._located(baseline))
        criteria = PassCriteria(rtol, atol, strict, known)
        only = RecipeFilter(operators, exclude)
        choice = CaseChoice(targets, Globs(cases), only, parameters or {}, seed, opset)
        if not (sources := list(self._sources(choice))):
            raise ForgeError(
                "the mark forge_suite selects no case. Give a target, such as 'ops/*'."
            )
        return [
            (
                f"{each.name}-{name}" if len(runtimes) > 1 else name,
                ScoreRequest(source, each, criteria),
            )
            for each in runtimes
            for name, source in sources
        ]

    def score(self, request: ScoreRequest) -> CaseScore:
        """Run a test's case. Of a recipe that turns out to have several, return the worst."""
        source = request.source
        cases = [source] if isinstance(source, SuiteCase) else self._built(source)
        runner = self._runner(request.runtime)
        scores = [score_case(runner, case, request.criteria) for case in cases]
        for score in filter(is_unreadable, scores):
            raise ForgeError(f"{score.name}: {score.message}")
        return min(scores, key=lambda score: (not score.failed, STATUSES.index(score.status)))

    def _sources(self, choice: CaseChoice) -> Iterator[tuple[str, SuiteCase | ModelRequest]]:
        recipes = []
        for target in choice.targets:
            if isinstance(target, str | os.PathLike) and is_folder(folder := self._located(target)):
                cases = folder_cases(str(folder))
                if not any(case.case.data or case.invalid for case in cases):
                    raise ForgeError(f"{target}: no case has test data. Build it with --test-data.")
                yield from ((case.name, case) for case in keep_chosen(cases, choice))
            else:
                recipes.append(target)
        if not recipes:
            return
        requests = self._store.requests(recipes, choice.parameters, choice.settings)
        selection = jobs_to_build(SelectedJobs(tuple(each.job for each in requests)), choice)
        kept = {job.recipe.name for job in selection.jobs}
        for request in (each for each in requests if each.job.recipe.name in kept):
            if request.job.recipe.folder:  # Only its build tells which models it has.
                yield from ((case.name, case) for case in keep_chosen(self._built(request), choice))
            else:
                yield request.job.recipe.name, request

    def _built(self, request: ModelRequest) -> list[SuiteCase]:
        result = self._store.get(request)
        if result.status == "failed":
            raise_failures([result])
        folder = self._store.folder_of(request)
        entry = read_index(folder).models.get(result.name, Entry({}))
        return recipe_cases(request.job, request.settings, result, entry, folder)

    def _runner(self, runtime: ChosenRuntime) -> Runner:
        if self._current is None or self._current[0] is not runtime:
            self.close()
            self._current = runtime, self._workers.enter_context(runtime.runner())
        return self._current[1]

    def _located(self, path: str | os.PathLike[str]) -> Path:
        return next((root / path for root in self._roots if (root / path).exists()), Path(path))
